"""A recording, replayed at its own timestamps."""

import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Protocol

import av

from stream_sr.live.picture import Geometry
from stream_sr.live.sources import Arrival, Source
from stream_sr.media.clock import ticks
from stream_sr.media.reader import Reader

SPEEDS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
MOST_LATE_SECONDS = 0.25  # Past this the clock is moved, since rushing to catch up would never end.


class Accompaniment(Protocol):
    def follow(self, seconds: float) -> None: ...
    def hush(self) -> None: ...


class Replay(Source):
    """Its controls may be called from any thread: they leave orders for the capture thread."""

    live = False

    def __init__(self, path: Path, *, loop: bool = False) -> None:
        super().__init__(path.name)
        self.reader = Reader(path.absolute())
        self.loop, self.paused, self.speed = loop, False, 1.0
        self.seconds = 0.0  # Of the frame that was sent last.
        self.sound: Accompaniment | None = None
        self._orders = SimpleQueue[Callable[[], object]]()
        self._frames: Iterator[av.VideoFrame] = iter(self.reader)
        self._next: av.VideoFrame | None = None
        self._owed = True  # Whether the next frame is to be sent at once, even in a pause.

    def toggle_pause(self) -> None:
        self._orders.put(lambda: setattr(self, "paused", not self.paused))

    def change_speed(self, steps: int) -> None:
        self.speed = SPEEDS[min(max(SPEEDS.index(self.speed) + steps, 0), len(SPEEDS) - 1)]
        self._orders.put(lambda: None)

    def seek(self, by_seconds: float) -> None:
        self._orders.put(lambda: self._jump(self.seconds + by_seconds))

    def step(self, *, back: bool = False) -> None:
        def order() -> None:
            self.paused, self._owed = True, back or self._next is not None
            if back:
                self._jump(self.seconds, before=True)

        self._orders.put(order)

    def refresh(self) -> None:
        """In a pause, send the frame again, so that a change of settings shows."""
        if self.paused:
            self._orders.put(lambda: self._jump(self.seconds))

    def stop(self) -> None:
        super().stop()
        self._orders.put(lambda: None)

    def arrivals(self) -> Iterator[Arrival]:
        reader, sent_at = self.reader, time.perf_counter()
        geometry = Geometry(rate=reader.rate, pixel_aspect=reader.pixel_aspect, siting=reader.siting)
        self._next = next(self._frames, None)
        while not self.stopped.is_set():
            upcoming = self._next.time if self._next else self.seconds + 1 / reader.rate
            due = sent_at + (upcoming - self.seconds) / self.speed
            if not self._owed and self._obey(None if self.paused else due - time.perf_counter()):
                sent_at = time.perf_counter()
            elif self._next is not None:
                frame, self.seconds, now = self._next, self._next.time, time.perf_counter()
                sent_at = now if self._owed or now - due > MOST_LATE_SECONDS else due
                self._owed = False
                yield Arrival(frame, geometry, now, self.seconds)
                late = time.perf_counter() - sent_at
                if self.sound and self.speed == 1 and not self.paused and late < MOST_LATE_SECONDS:
                    self.sound.follow(self.seconds + late)
                self._next = next(self._frames, None)
                self.trouble = reader.damage
            elif self.loop and not self._owed:
                self._jump(0)
            else:
                return

    def _obey(self, timeout_seconds: float | None) -> bool:
        """Wait for an order, and carry it out. False means that the time ran out."""
        try:
            order = self._orders.get(timeout=None if timeout_seconds is None else max(timeout_seconds, 0))
        except Empty:
            return False
        if self.sound:
            self.sound.hush()
        order()
        return True

    def _jump(self, seconds: float, *, before: bool = False) -> None:
        """Go to the frame that shows at `seconds`, or to the one before it."""
        end, reach = max(ticks(seconds) + (not before), 1), ticks(2 / self.reader.rate)
        while True:  # Frames may be far apart, and the place may lie past the last.
            start, reach = max(end - reach, 0), 8 * reach
            found, following, frames = None, None, self.reader.between(start, None)
            while (following := next(frames, None)) and (following.pts or 0) < end:
                found = following
            if found or not start:
                break
        self._frames = chain([following] if following else [], frames)
        self._next, self._owed = found or next(self._frames, None), True
