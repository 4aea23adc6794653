"""One input to one output: a picture, a pipe, or a video that can be resumed."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Protocol

import av

from stream_sr.errors import StreamSRError
from stream_sr.jobs import journal, segments, state
from stream_sr.jobs.job import KEY_TAG, Job
from stream_sr.jobs.join import join, rehearse
from stream_sr.jobs.segments import Enlarger, Work, upscale_span
from stream_sr.media import png
from stream_sr.media.clock import TICKS_PER_SECOND, clock_time, ticks
from stream_sr.media.container import PIPE
from stream_sr.media.plan import VideoPlan, format_of
from stream_sr.media.reader import Reader
from stream_sr.media.writer import Writer
from stream_sr.outputs import require_writable, whole_file
from stream_sr.stream import Worker, stream

if TYPE_CHECKING:
    from stream_sr.jobs.cluster import Cluster


class Report(Protocol):
    def note(self, text: str) -> None:
        """Tell the user something, in one line."""

    def progress(self, job: Job, stage: str, done_seconds: float, total_seconds: float | None) -> None:
        """Called often, from any thread."""

    def end(self, job: Job) -> None:
        """The job is over, one way or another."""


class Runner:
    """Runs jobs that differ only in their input and output, so that the model is loaded once."""

    def __init__(self, like: Job, report: Report, *, overwrite: bool = False, cluster: "Cluster | None" = None) -> None:
        self.like, self.report, self.overwrite, self.cluster = like, report, overwrite, cluster
        self._one_picture = Lock()  # With a cluster, several jobs run at once, and pictures are still made here.

    @cached_property
    def enlarge(self) -> Enlarger:
        return Enlarger(self.like)

    def run(self, job: Job) -> bool:
        """Make the output. False means that the input is damaged, and that the output holds what could be read."""
        if not job.makes_picture:
            format_of(job.output)
        if job.output != PIPE:
            require_writable(job.output, inputs=[job.input], overwrite=self.overwrite)
            if job.input.is_dir() and job.makes_picture:
                raise StreamSRError(f"{job.input} is a folder; give a video file or a folder as output.")
        make_video = self._piped if PIPE in (job.input, job.output) else self._resumable
        try:
            reader = self._picture(job) if job.makes_picture else make_video(job)
        finally:
            self.report.end(job)
        if reader.damage:
            self.report.note(f"warning: {reader.damage}")
        return not reader.damage

    def _open(self, job: Job) -> Reader:
        reader = Reader(job.input, job.reading)
        for note in reader.notes:
            self.report.note(note)
        return reader

    def _progress(self, job: Job, reader: Reader, stage: str) -> Callable[[int], None]:
        start, total = job.reading.start_seconds, reader.duration_seconds

        def progress(time: int) -> None:
            if self.cluster and self.cluster.stopped:  # Ctrl-C reaches only the main thread.
                raise KeyboardInterrupt
            self.report.progress(job, stage, time / TICKS_PER_SECOND - start, total)

        return progress

    def _picture(self, job: Job) -> Reader:
        reader = self._open(job)
        frames = list(islice(reader, 2))
        if len(frames) != 1:
            raise StreamSRError(f"{job.input} is not a single picture; write a video, or use `stream-sr still`.")
        tags = {"Comment": job.settings.description} | ({} if job.input == PIPE else {KEY_TAG: job.key()})
        with self._one_picture:
            self.enlarge.reset()
            large = self.enlarge(frames[0], reader.siting)
        with whole_file(job.output) as partial:
            partial.write_bytes(png.encode(png.pixels_of(large), tags, frames[0], reader.pixel_aspect))
        return reader

    def _piped(self, job: Job) -> Reader:
        """A pipe cannot be read or written twice, so there is nothing to resume."""
        readers: list[Reader] = []

        def write(target: Path) -> None:
            readers.append(reader := self._open(job))
            progress, frames = self._progress(job, reader, "upscaling"), iter(reader)
            if (first := next(frames, None)) is None:
                raise _no_frames(job)
            zero = first.pts or 0
            self.enlarge.reset()

            def save(frame: av.VideoFrame) -> None:
                progress(frame.pts or 0)
                frame.pts = (frame.pts or 0) - zero
                writer.write(frame)

            with Writer(
                target,
                description=job.settings.description,
                rate=reader.rate,
                encoding=job.encoding,
                pixel_aspect=reader.pixel_aspect,
                siting=reader.siting,
            ) as writer:
                stream(chain([first], frames), lambda frame: self.enlarge(frame, reader.siting), save)

        # FFmpeg's wait on a pipe cannot be interrupted, so it must not be this thread that waits.
        if job.output == PIPE:
            Worker("pipe", lambda: write(PIPE)).finish()
        else:
            with whole_file(job.output) as partial:
                Worker("pipe", lambda: write(partial)).finish()
        return readers[0]

    def _resumable(self, job: Job) -> Reader:
        reader, note = self._open(job), self.report.note
        plan = VideoPlan.like(
            reader.first,
            container=format_of(job.output),
            encoding=job.encoding,
            rate=reader.rate,
            scale=job.settings.scale,
            pixel_aspect=reader.pixel_aspect,
            siting=reader.siting,
        )
        header, key, description = rehearse(job, plan, reader, note), job.key(), job.settings.description
        with state.claim(job, key, plan, header, note) as folder:
            work = Work(
                job, plan, folder, ticks(job.reading.start_seconds), ticks(segments.SEGMENT_FRAMES / reader.rate)
            )
            spans, progress = work.remaining(), self._progress(job, reader, "upscaling")
            if journal.segments(folder):
                end_seconds = job.reading.start_seconds + (reader.duration_seconds or math.inf)
                place = clock_time(min(spans[0].start / TICKS_PER_SECOND, end_seconds))
                note(f"{job.output}: carrying on from {place}.")
            if others := state.add_maker(folder, description):
                note(
                    f"{job.output}: the saved part was made by another version of stream-sr or of its weights, as the "
                    f"file's comment will say. To redo that part, stop and delete {folder.parent}."
                )
            if self.cluster:
                self.cluster.upscale(work, spans, key, reader.duration_seconds, progress)
            else:
                for span in spans:
                    upscale_span(work, span, reader, self.enlarge, progress)
            reader.source.damage |= journal.noted_damage(folder)
            self._finish(work, reader, "\nin part ".join([description, *others]), key)
        return reader

    def _finish(self, work: Work, reader: Reader, description: str, key: str) -> None:
        job, partial = work.job, work.folder / f"joined{work.job.output.suffix}"
        if not journal.segments(work.folder):
            raise _no_frames(job)
        packets = journal.packets(work.folder, self._progress(job, reader, "joining"))
        try:
            join(partial, job, work.plan, reader, packets, description=description, key=key)
            if job.key() != key:
                raise StreamSRError(f"{job.input} changed while it was being read; run again when it is complete.")
            require_writable(job.output, inputs=[job.input], overwrite=self.overwrite)  # Hours may have passed.
            partial.replace(job.output)
        finally:
            partial.unlink(missing_ok=True)


def _no_frames(job: Job) -> StreamSRError:
    return StreamSRError(f"{job.input} has no frame in the chosen part, from {clock_time(job.reading.start_seconds)}.")
