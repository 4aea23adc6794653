"""A live frame's path: source -> capture -> ring -> enhancer -> sinks."""

import sys
import time
from collections.abc import Iterator

import av
import numpy as np

from stream_sr.errors import StreamSRError
from stream_sr.live.deinterlace import Deinterlacer
from stream_sr.live.enhancer import Enhancer
from stream_sr.live.picture import PLAIN, STALE_SECONDS, Converter, Picture, Timing, planes
from stream_sr.live.sinks import Sink
from stream_sr.live.sources import Arrival, Source
from stream_sr.media.filters import kind_of
from stream_sr.ring import Ring
from stream_sr.stream import Worker, stream


class Session:
    """Runs on threads of its own, and leaves the main thread to the window. That thread must call `attend` often."""

    def __init__(self, source: Source, enhancer: Enhancer, *, field_order: str = "auto") -> None:
        self.source, self.enhancer = source, enhancer
        self.sinks: tuple[Sink, ...] = ()  # Replaced whole, never changed, since three threads walk through it.
        self.newest: Picture | None = None  # The last one captured.
        self.captured = self.enhanced = 0
        self.stopping = False  # A signal handler may set this.
        self.exit_status = 0
        self._field_order = field_order
        self._ring = Ring[Picture](1, live=True, on_drop=lambda picture: picture.settled.set())
        self._pipeline: Worker | None = None
        self._said: list[str] = []
        self._lines = Ring[str](100, live=True)
        self._speaker: Worker | None = None

    def start(self) -> None:
        self._speaker = Worker("messages", self._speak)
        self.enhancer.start()  # Before any frame, which would start a second trial.
        self._pipeline = Worker("pipeline", lambda: stream(self._capture(), self.enhancer, self._hand, ring=self._ring))

    def add(self, sink: Sink) -> None:
        self.sinks = (*self.sinks, sink)

    def tell(self, line: str) -> None:
        """`say` without waiting: a terminal that is held up must not freeze the window."""
        self._lines.put(line)

    def _speak(self) -> None:
        for line in self._lines:
            say(line)

    def _capture(self) -> Iterator[Picture]:
        convert, deinterlace = Converter(), Deinterlacer()
        before: tuple[Arrival, av.VideoFrame, Picture] | None = None
        for arrival in self.source.arrivals():
            frame = source = convert.planar(arrival.frame)
            seconds, fresh, take = 0.0, arrival.at, 0
            if before:
                seconds = before[2].seconds + _step_seconds(before[0], arrival)
                take = before[2].take + (not self._follows(before[0], arrival))
            if before and _same(frame, before[1]):
                source, fresh = before[2].source, before[2].fresh
            else:
                order = arrival.field_order if self._field_order == "auto" else self._field_order
                if order in ("tff", "bff") and self.source.live:  # A recording's reader has done it already.
                    source = deinterlace(frame, order)
                if before:
                    self.enhancer.note(fresh - before[2].fresh)
            timing = Timing(arrived=arrival.at, captured=time.perf_counter())
            picture = Picture(
                source=source, geometry=arrival.geometry, seconds=seconds, fresh=fresh, take=take, timing=timing
            )
            before, self.newest = (arrival, frame, picture), picture
            self.captured += 1
            for sink in self.sinks:
                if sink.takes_every_frame:
                    sink.put(picture)
            yield picture
            if self.captured == 1 and not self.source.live:  # A recording can wait, so that it plays enhanced.
                while self.enhancer.preparing and not self.source.stopped.wait(0.02):
                    pass
                before = arrival._replace(at=time.perf_counter()), frame, picture

    def _follows(self, before: Arrival, arrival: Arrival) -> bool:
        """Whether the two are close enough in time to be fused. A pause in a replay does not part them."""
        if self.source.live:
            return arrival.at - before.at < STALE_SECONDS
        return 0 <= (arrival.seconds or 0) - (before.seconds or 0) < STALE_SECONDS + 1 / arrival.geometry.rate

    def _hand(self, picture: Picture) -> None:
        self.enhanced += picture.level != PLAIN
        for sink in self.sinks:
            if not sink.takes_every_frame:
                sink.put(picture)
        picture.settled.set()

    @property
    def dropped(self) -> int:
        """Frames that never reached the enhancer."""
        return self._ring.dropped + self.source.dropped

    @property
    def busy(self) -> bool:
        """Whether an upscaler may be at work."""
        return self.enhancer.preparing or (self._pipeline is not None and self._pipeline.is_alive())

    def alarm(self, shown: Picture | None) -> str | None:
        """The words to cover `shown` with, if it would look live when it is not."""
        now, newest = time.perf_counter(), self.newest
        if shown is None or newest is None:
            return "NO SIGNAL"
        if not self.source.live or now - shown.fresh <= STALE_SECONDS:
            return None
        if now - newest.timing.arrived > 0.8 * STALE_SECONDS:
            return "NO SIGNAL"
        return "PICTURE FROZEN" if newest.fresh == shown.fresh else "PICTURE DELAYED"

    def notices(self) -> list[str]:
        """Whatever is wrong just now."""
        troubles = [self.source.trouble, self.enhancer.notice, *(sink.trouble for sink in self.sinks)]
        return [trouble for trouble in troubles if trouble]

    def attend(self) -> bool:
        """Say what has gone wrong since the last call. False means that the session is over."""
        unwatched = bool(self.sinks) and all(sink.ended for sink in self.sinks)
        running = self._pipeline is not None and self._pipeline.is_alive()
        notices = self.notices()
        if not running or self.stopping or unwatched or self.enhancer.fatal:
            return False  # What is left to say, `close` raises.
        for notice in notices:
            if notice not in self._said:
                self.tell(notice)
        self._said = notices
        return True

    def close(self) -> None:
        """Stop the source, let the sinks finish, and raise whatever must show in the exit status."""
        self.source.stop()
        self.enhancer.close()
        self._ring.close()
        if self._pipeline:
            self._pipeline.join(1.0)
        for sink in self.sinks:
            sink.close()
        for sink in self.sinks:
            sink.finish(lambda: self.stopping)
        self._lines.close()
        if self._speaker:
            self._speaker.join(1.0)
        if self._pipeline:
            self._pipeline.finish(0)
        if self.enhancer.fatal:
            raise self.enhancer.fatal
        if failures := [sink.failure for sink in self.sinks if sink.failure]:
            raise StreamSRError(" ".join(failures))


def say(text: str) -> None:
    try:
        if sys.stderr:  # With none, `print` would write into the Y4M.
            print(f"stream-sr: {text}", file=sys.stderr, flush=True)
    except OSError:  # Nobody reads it any more. Kept, it would fail again at exit, and change the status.
        sys.stderr = None


def _same(frame: av.VideoFrame, other: av.VideoFrame) -> bool:
    if kind_of(frame) != kind_of(other):
        return False
    pairs = list(zip(planes(frame), planes(other), strict=True))
    # Noise gives a living camera away within a few lines.
    return all(np.array_equal(a[::step], b[::step]) for step in (64, 1) for a, b in pairs)


def _step_seconds(before: Arrival, arrival: Arrival) -> float:
    """The time between two frames: by the source's clock, which is steadier, unless that has jumped or stopped."""
    elapsed = arrival.at - before.at
    stated = None if arrival.seconds is None or before.seconds is None else arrival.seconds - before.seconds
    return max(stated if stated and stated > 0 and abs(stated - elapsed) < STALE_SECONDS else elapsed, 0.001)
