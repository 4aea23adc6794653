"""Upscales stretches of a recording into the journal.

Segments are fixed by the recording alone, and each starts from a fresh history warmed on the frames before it. So a
segment comes out the same whichever machine makes it, and in whatever order.
"""

import gc
import io
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import av

from stream_sr.jobs import journal
from stream_sr.jobs.job import Job
from stream_sr.media import stereo
from stream_sr.media.clock import ticks
from stream_sr.media.plan import VideoPlan, format_of
from stream_sr.media.reader import Reader
from stream_sr.media.writer import Encoder, write_errors
from stream_sr.stream import stream

SEGMENT_FRAMES = 600  # At the nominal rate. Warming up then adds 2% to the work of `fusion`.
FUSION_WARM_UP_FRAMES = 12
OTHER_WARM_UP_FRAMES = 24  # The longest window of any other method, less the frame itself.


class Enlarger:
    """An upscaler for each eye."""

    def __init__(self, job: Job) -> None:
        from stream_sr.upscaler import Upscaler  # Slow, so a bad input is refused first.

        self._eyes = [Upscaler(**asdict(job.settings)) for _ in range(2 if job.reading.stereo else 1)]

    def __call__(self, frame: av.VideoFrame, siting: str) -> av.VideoFrame:
        if len(self._eyes) == 1:
            return self._eyes[0](frame, siting=siting)
        halves = zip(self._eyes, stereo.split(frame), strict=True)
        return stereo.interleave(*(upscaler(half, siting=siting) for upscaler, half in halves))

    def reset(self) -> None:
        for upscaler in self._eyes:
            upscaler.reset()


class Span(NamedTuple):
    """Frames yet to be made, in ticks. It ends where a segment does, or with the chosen part (None)."""

    start: int
    end: int | None
    keep_bytes: int = 0  # Of the segment that it starts in.


@dataclass(frozen=True)
class Work:
    """A job as every machine that shares it must see it."""

    job: Job
    plan: VideoPlan
    folder: Path
    start: int
    segment_ticks: int

    def segment_of(self, time: int) -> int:
        return (time - self.start) // self.segment_ticks

    def first_segment(self, span: Span) -> int:
        return self.segment_of(span.start - bool(span.keep_bytes))

    def start_of(self, segment: int) -> int:
        return self.start + segment * self.segment_ticks

    def remaining(self) -> list[Span]:
        spans, next_span = [], Span(self.start, None)
        for segment, path in journal.segments(self.folder).items():
            if self.first_segment(next_span) < segment:
                spans.append(next_span._replace(end=self.start_of(segment)))
            next_span = Span(self.start_of(segment + (path.suffix == ".done")), None)
            if path.suffix == ".part":
                for record in journal.read(path):
                    next_span = Span(record.time + 1, None, record.end)
        return [*spans, next_span]


def upscale_span(work: Work, span: Span, reader: Reader, enlarge: Enlarger, on_frame: Callable[[int], object]) -> None:
    """Decode, upscale and encode at once, on three threads. `on_frame` hears the time of each frame that is safe."""
    warm_up = FUSION_WARM_UP_FRAMES if work.job.settings.method == "fusion" else OTHER_WARM_UP_FRAMES
    look_back = ticks((warm_up + 0.5) / reader.rate)
    recent: deque[av.VideoFrame] = deque(maxlen=warm_up)
    warmed_for: int | None = None

    def process(frame: av.VideoFrame) -> av.VideoFrame | None:
        nonlocal warmed_for
        time, large = frame.pts or 0, None
        if time >= span.start:
            if warmed_for != (segment := work.segment_of(time)):
                warmed_for = segment
                enlarge.reset()
                for earlier in recent:
                    if (earlier.pts or 0) >= max(span.start, work.start_of(segment)) - look_back:
                        enlarge(earlier, reader.siting)
            large = enlarge(frame, reader.siting)
        recent.append(frame)
        return large

    def save(frame: av.VideoFrame) -> None:
        journal.note_damage(work.folder, (damage := reader.source.damage.copy()) - noted)
        noted.update(damage)
        sink.write(frame)
        on_frame(frame.pts or 0)

    chosen_end = reader.reading.end_seconds
    ends = [end for end in (span.end, None if chosen_end is None else ticks(chosen_end)) if end is not None]
    noted: set[int] = set()
    with write_errors(work.job.output):
        sink = _SegmentSink(work, span)
        try:
            stream(reader.between(max(0, span.start - look_back), min(ends, default=None)), process, save)
            journal.note_damage(work.folder, reader.source.damage)
            sink.finish()
        finally:
            sink.close()


class _SegmentSink:
    """Gives each segment an encoder of its own, so that it starts with a keyframe."""

    def __init__(self, work: Work, span: Span) -> None:
        self._work, self._segment = work, work.first_segment(span)
        # A begun segment is reopened at once: it must be marked done even if no frame is left for it.
        self._file = journal.Appender(work.folder, self._segment, span.keep_bytes) if span.keep_bytes else None
        self._encoder: Encoder | None = None

    def write(self, frame: av.VideoFrame) -> None:
        if (segment := self._work.segment_of(frame.pts or 0)) != self._segment:
            self.finish()
            gc.collect()  # PyAV holds the old encoder in a cycle, and Python does not know how large it is.
            self._segment = segment
        self._file = self._file or journal.Appender(self._work.folder, segment, 0)
        if self._encoder is None:  # Its container is never written; it tells the encoder where headers go.
            self._encoder = Encoder(self._work.plan, av.open(io.BytesIO(), "w", format_of(self._work.job.output)))
        self._file.append(self._encoder.encode(frame))

    def finish(self) -> None:
        if self._file:
            self._file.append(self._encoder.encode(None) if self._encoder else [])
            self._file.finish()
        self._file = self._encoder = None

    def close(self) -> None:
        if self._file:
            self._file.close()
