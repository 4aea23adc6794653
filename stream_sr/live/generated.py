"""The generated scene as a live source."""

import time
from collections.abc import Iterator
from fractions import Fraction
from itertools import count

import av
import cv2
import numpy as np

from stream_sr.live import counter
from stream_sr.live.picture import Geometry, planes
from stream_sr.live.sources import Arrival, Source
from stream_sr.media import colour
from stream_sr.scene import LOOP_FRAMES, Scene


class GeneratedFeed(Source):
    """With `stamped`, each frame carries a counter, and `stamps` says when each was drawn."""

    def __init__(self, width: int, height: int, rate: float = 30, *, stamped: bool = False) -> None:
        super().__init__("a generated scene")
        self._scene, self._stamped = Scene(width + width % 2, height + height % 2), stamped
        self._size, self._geometry = (width, height), Geometry(rate=Fraction(rate).limit_denominator(1001))
        self._drawn: dict[int, list[np.ndarray]] = {}
        self.stamps: list[float] = []

    def prepare(self) -> None:
        """Draw the whole loop now, so that drawing takes no time from what is measured."""
        for number in range(LOOP_FRAMES):
            self.frame(number)

    def frame(self, number: int) -> av.VideoFrame:
        if (place := number % LOOP_FRAMES) not in self._drawn:
            height, width = self._scene.height, self._scene.width
            packed = cv2.cvtColor(self._scene.frame(place), cv2.COLOR_RGB2YUV_I420)
            self._drawn[place] = [packed[:height], *packed[height:].reshape(2, height // 2, width // 2)]
        frame = av.VideoFrame(*self._size, "yuv420p")
        frame.colorspace, frame.color_range = colour.SMPTE170M, colour.LIMITED
        for plane, drawn in zip(views := planes(frame), self._drawn[place], strict=True):
            plane[:] = drawn[: plane.shape[0], : plane.shape[1]]
        if self._stamped:
            counter.stamp(views[0], number)
        return frame

    def arrivals(self) -> Iterator[Arrival]:
        step, due = float(1 / self._geometry.rate), time.perf_counter()
        for number in count():
            frame = self.frame(number)
            if self.stopped.wait(due - time.perf_counter()):
                return
            if self._stamped:
                self.stamps.append(due)  # When a camera would have had it, however late this thread woke.
            yield Arrival(frame, self._geometry, now := time.perf_counter(), number * step)
            due = max(due + step, now - 0.25)
