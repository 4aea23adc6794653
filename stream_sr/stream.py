"""The path of every frame: source -> capture thread -> ring -> `process` -> sink."""

from collections.abc import Callable, Generator, Iterable
from threading import Thread
from typing import TypeVar

from stream_sr.ring import Ring

T = TypeVar("T")
U = TypeVar("U")

FILE_RING_FRAMES = 4  # Evens out key frames; more only costs memory.


class Worker(Thread):
    """A thread that starts at once, and keeps its error for `finish` to raise."""

    def __init__(self, name: str, job: Callable[[], object]) -> None:
        # A daemon, because nothing can interrupt a read from a silent pipe or camera.
        super().__init__(name=name, daemon=True)
        self.error: BaseException | None = None
        self._job = job
        self.start()

    def run(self) -> None:
        try:
            self._job()
        except BaseException as error:
            self.error = error

    def finish(self, timeout_seconds: float | None = None) -> None:
        self.join(timeout_seconds)
        if self.error:
            raise self.error


def stream(
    source: Iterable[T], process: Callable[[T], U | None], sink: Callable[[U], object], *, ring: Ring[T] | None = None
) -> None:
    """Pass each item of `source` through `process`, on this thread, and each result but None to `sink`, in order.

    By default nothing is dropped, and the source and the sink each run on a thread of their own. With a live `ring`
    the newest item wins, and `sink`, which must not wait, is called on this thread. Closing `ring` ends the stream.
    An error in any of the three is raised here; items read before an error of the source are still delivered.
    """
    captured = Ring[T](FILE_RING_FRAMES) if ring is None else ring
    capture = Worker("capture", lambda: _fill(captured, source))
    results = (result for item in captured if (result := process(item)) is not None)
    try:
        if captured.live:
            for result in results:
                sink(result)
        else:
            _deliver(results, sink)
    finally:
        captured.close(discard=True)
        capture.join(0.2 if captured.live else 2.0)  # Not for ever: it may be reading a silent pipe.
    capture.finish(0)


def _fill(ring: Ring[T], items: Iterable[T]) -> None:
    """Move items into the ring until either ends, then close both."""
    try:
        for item in items:
            if not ring.put(item):
                break
    finally:
        ring.close()
        if isinstance(items, Generator):
            items.close()


def _deliver(results: Iterable[U], sink: Callable[[U], object]) -> None:
    waiting = Ring[U](FILE_RING_FRAMES)

    def drain() -> None:
        try:
            for result in waiting:
                sink(result)
        finally:
            waiting.close(discard=True)

    writer = Worker("sink", drain)
    try:
        _fill(waiting, results)
        writer.finish()
    finally:
        waiting.close(discard=True)
        writer.join()
