"""Measures a session from inside, for `stream-sr bench`."""

import time
from typing import Any

import numpy as np
import psutil

from stream_sr.errors import StreamSRError
from stream_sr.live import counter
from stream_sr.live.picture import PLAIN, Picture, Timing, planes
from stream_sr.live.session import Session
from stream_sr.live.sinks import Sink
from stream_sr.media import colour

WARM_UP_FRAMES = 10
COUNTED_FRAMES = 300  # The counter is read after the run, from small copies of this many frames.
COPY_WIDTH = 320
TOTAL, LOOP = "arrival to hand-off", "whole loop, by the counter"


class Probe(Sink):
    """Notes the times of the enhanced pictures for `seconds`, once the enhancer has warmed up."""

    def __init__(self, session: Session, seconds: float, stamps: list[float] | None, *, in_corner: bool) -> None:
        super().__init__("probe")
        self._session, self._seconds, self._stamps, self._in_corner = session, seconds, stamps, in_corner
        self._timings: list[Timing] = []
        self._copies: list[np.ndarray] = []
        self._warming = WARM_UP_FRAMES
        self._dropped: list[int] = []
        self._memory_mib: list[float] = []
        self._size = (0, 0)

    def put(self, picture: Picture) -> None:
        if picture.level == PLAIN or picture.large is None or self._full:
            return
        if self._warming:
            self._warming -= 1
            return
        self._timings.append(picture.timing)
        self._dropped.append(self._session.dropped)
        self._size = picture.source.width, picture.source.height
        if self._stamps is not None and len(self._copies) < COUNTED_FRAMES:
            luma = counter.corner(planes(picture.large)[0]) if self._in_corner else planes(picture.large)[0]
            step = max(1, luma.shape[1] // COPY_WIDTH)
            self._copies.append((luma[::step, ::step] >> colour.bits(picture.large.format) - 8).astype(np.uint8))

    @property
    def _full(self) -> bool:
        return bool(self._timings) and self._timings[-1].arrived - self._timings[0].arrived >= self._seconds

    def done(self) -> bool:
        """Call this now and then. A source that goes silent, or an enhancer that fails, ends the run too."""
        newest, now = self._session.newest, time.perf_counter()
        if self._timings:
            self._memory_mib.append(psutil.Process().memory_info().rss / 2**20)
        silent = newest is not None and now - newest.timing.arrived > 5
        return self._full or silent or self._session.enhancer.trouble is not None

    def series_ms(self) -> dict[str, list[float]]:
        """Each part of the latency, frame by frame."""
        series: dict[str, list[float]] = {}
        for timing in self._timings:
            parts = {"capture": timing.captured - timing.arrived, "queue": timing.started - timing.captured}
            parts |= {f"stage: {stage}": ms / 1000 for stage, ms in timing.stage_ms.items()}
            parts["around the stages"] = timing.finished - timing.started - sum(timing.stage_ms.values()) / 1000
            parts |= {f"sink: {name}": at - timing.finished for name, at in timing.handed.items()}
            parts[TOTAL] = _handed(timing) - timing.arrived
            for name, seconds in parts.items():
                series.setdefault(name, []).append(1000 * seconds)
        series[TOTAL], previous = series.pop(TOTAL), None
        for timing, copy in zip(self._timings, self._copies, strict=False):
            if (counted := counter.read(copy)) is not None:
                # Only a number's first appearance tells how long it took to come round.
                age = counter.age_seconds(counted, self._stamps or [], _handed(timing))
                if previous not in (None, counted) and age is not None:
                    series.setdefault(LOOP, []).append(1000 * age)
                previous = counted
        return series

    def report(self) -> dict[str, Any]:
        if len(self._timings) < 2:
            raise StreamSRError("there is nothing to measure: the run ended before any frames were enhanced.")
        session, span = self._session, self._timings[-1].finished - self._timings[0].finished
        memory = self._memory_mib or [psutil.Process().memory_info().rss / 2**20]
        return {
            "source": session.source.name,
            "size": "{}x{}".format(*self._size),
            "settings": session.enhancer.description,
            "path": session.enhancer.path,
            "cores": psutil.cpu_count(),
            "frames": len(self._timings),
            "frames_per_second": (len(self._timings) - 1) / span,
            "dropped": self._dropped[-1] - self._dropped[0],
            "memory_mib": {"start": memory[0], "end": memory[-1], "peak": max(memory)},
            "latency_ms": {name: spread(values) for name, values in self.series_ms().items()},
        }


def _handed(timing: Timing) -> float:
    """When the last sink had it."""
    return max([timing.finished, *timing.handed.values()])


def spread(values: list[float]) -> dict[str, float]:
    return dict(zip(("p50", "p95", "p99", "worst"), np.percentile(values, (50, 95, 99, 100)).tolist(), strict=True))
