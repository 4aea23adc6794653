"""Where pictures go. Each sink has a ring and a thread of its own, so a slow one holds up nothing else."""

import sys
import time
from collections.abc import Callable
from typing import IO

from stream_sr.errors import StreamSRError
from stream_sr.live import y4m
from stream_sr.live.picture import Canvas, Picture
from stream_sr.ring import Ring
from stream_sr.stream import Worker


class Sink:
    """Holds the newest picture for whoever reads `ring`."""

    takes_every_frame = False  # If so, it gets each picture when it is captured, and waits for it to be settled.

    def __init__(self, name: str) -> None:
        self.name = name
        self.ring = Ring[Picture](1, live=True)
        self.trouble: str | None = None  # What is wrong now.
        self.failure: str | None = None  # What must show in the exit status.
        self._worker: Worker | None = None

    def put(self, picture: Picture) -> None:
        self.ring.put(picture)

    def start(self, job: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                job()
            except Exception as error:  # Whatever it was, the other sinks carry on.
                reason = getattr(error, "strerror", None) or str(error).rstrip(".")
                self.trouble = self.failure = f"cannot write {self.name}: {reason}."
            finally:
                self.ring.close(discard=True)

        self._worker = Worker(self.name, guarded)

    @property
    def ended(self) -> bool:
        return self.ring.closed and not (self._worker and self._worker.is_alive())

    def close(self) -> None:
        self.ring.close()

    def finish(self, hurried: Callable[[], bool]) -> None:
        """Wait until the last picture is out, but only for a moment once the user has asked to stop."""
        while self._worker and self._worker.is_alive():
            self._worker.join(0.2)
            if hurried():
                return


class Y4mSink(Sink):
    def __init__(self, pipe: IO[bytes], name: str = "standard output") -> None:
        super().__init__(name)
        self.start(lambda: self._write(pipe))

    def _write(self, pipe: IO[bytes]) -> None:
        canvas = None
        try:
            with pipe:
                for picture in self.ring:
                    assert picture.large
                    if canvas is None:
                        y4m.begin(pipe, canvas := Canvas(picture.large, picture.shape), picture.geometry)
                    y4m.write(pipe, canvas.fit(picture.large, picture.shape))
                    picture.timing.handed[self.name] = time.perf_counter()
        except BrokenPipeError:
            self.trouble = f"the reader of {self.name} has gone."


def standard_output() -> IO[bytes]:
    if not sys.stdout or sys.stdout.isatty():
        raise StreamSRError("-o - writes Y4M, which is not for a terminal; pipe it to a program or a file.")
    return open(sys.stdout.fileno(), "wb", closefd=False)
