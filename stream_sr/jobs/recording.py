"""One input to one output: resume, upscale, then join the video to the other tracks."""

import hashlib
import io
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Protocol

import av
from filelock import FileLock, Timeout

from stream_sr.errors import StreamSRError
from stream_sr.jobs import journal, segments
from stream_sr.jobs.job import KEY_TAG, Job
from stream_sr.jobs.segments import Enlarger, Work, upscale_span
from stream_sr.media import png
from stream_sr.media.clock import TICKS_PER_SECOND, clock_time, ticks
from stream_sr.media.container import PIPE, open_container
from stream_sr.media.reader import Reader
from stream_sr.media.tracks import Tracks
from stream_sr.media.writer import VideoPlan, Writer, enhanced_tags, format_of, open_output, write_errors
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


def state_folder(output: Path) -> Path:
    """Where unfinished work for `output` is kept."""
    digest = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:8]
    return output.with_name(f".{output.name[:48]}.{digest}.stream-sr")


class Runner:
    """Runs jobs that differ only in their input and output, so that the model is loaded once."""

    def __init__(self, like: Job, report: Report, *, overwrite: bool = False, cluster: "Cluster | None" = None) -> None:
        self.like, self.report, self.overwrite, self.cluster = like, report, overwrite, cluster
        self._one_picture = Lock()  # With a cluster, several jobs run at once, and pictures are still made here.

    @cached_property
    def enlarge(self) -> Enlarger:
        return Enlarger(self.like)

    def is_finished(self, job: Job) -> bool:
        """Whether the output exists, and was made from this input with these settings."""
        if not job.output.is_file():
            return False
        key = job.key()
        with suppress(StreamSRError, OSError):
            if _is_picture(job):
                return png.read_tags(job.output).get(KEY_TAG) == key
            with open_container(job.output) as container:
                return key in container.metadata.values()
        return False

    def run(self, job: Job) -> bool:
        """Make the output. False means that the input is damaged, and that the output holds what could be read."""
        if not _is_picture(job):
            format_of(job.output)
        if job.output != PIPE:
            require_writable(job.output, inputs=[job.input], overwrite=self.overwrite)
            if job.input.is_dir() and _is_picture(job):
                raise StreamSRError(f"{job.input} is a folder; give a video file or a folder as output.")
        make = (
            self._picture if _is_picture(job) else self._piped if PIPE in (job.input, job.output) else self._resumable
        )
        try:
            reader = make(job)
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
        reader, format = self._open(job), format_of(job.output)
        plan = VideoPlan.like(
            reader.first,
            container=format,
            encoding=job.encoding,
            rate=reader.rate,
            scale=job.settings.scale,
            pixel_aspect=reader.pixel_aspect,
            siting=reader.siting,
        )
        with write_errors(job.output), av.open(io.BytesIO(), "w", format, metadata_errors="surrogateescape") as trial:
            plan.add_stream(trial)  # What the output cannot hold is refused now, not after hours.
            with closing(Tracks(reader, trial, first=0, strip_metadata=job.strip_metadata)) as tracks:
                trial.start_encoding()
        for note in tracks.notes:
            self.report.note(note)

        key = job.key()
        with self._state(job, key) as folder:
            work = Work(
                job, plan, folder, ticks(job.reading.start_seconds), ticks(segments.SEGMENT_FRAMES / reader.rate)
            )
            spans, progress = work.remaining(), self._progress(job, reader, "upscaling")
            if journal.segments(folder):
                end_seconds = job.reading.start_seconds + (reader.duration_seconds or math.inf)
                place = clock_time(min(spans[0].start / TICKS_PER_SECOND, end_seconds))
                self.report.note(f"{job.output}: carrying on from {place}.")
            if self.cluster:
                self.cluster.upscale(work, spans, key, reader.duration_seconds, progress)
            else:
                for span in spans:
                    upscale_span(work, span, reader, self.enlarge, progress)
            reader.source.damage |= journal.noted_damage(folder)
            self._join(work, reader, key)
        return reader

    @contextmanager
    def _state(self, job: Job, key: str) -> Iterator[Path]:
        """This job's folder. Work done with other settings is kept until the output is finished one way or another."""
        root = state_folder(job.output)
        # Packets from different builds of an encoder may not be able to follow one another.
        folder = root / f"v{journal.FORMAT_VERSION}-{key}-av{av.__version__}"
        with write_errors(job.output):
            root.mkdir(exist_ok=True)
            try:
                lock = FileLock(root / "lock").acquire(blocking=False)
            except Timeout:
                raise StreamSRError(f"another stream-sr is writing {job.output}.") from None
            finished = False
            try:
                with lock:
                    if not folder.exists() and any(root.glob("v*/*")):
                        self.report.note(f"{job.output}: the input or the settings have changed, so work starts anew.")
                    folder.mkdir(exist_ok=True)
                    yield folder
                    finished = True
            finally:
                if finished or not any(path.stat().st_size for path in root.glob("v*/*")):
                    shutil.rmtree(root, ignore_errors=True)

    def _join(self, work: Work, reader: Reader, key: str) -> None:
        job, progress = work.job, self._progress(work.job, reader, "joining")
        packets = journal.packets(work.folder)
        if (first := next(packets, None)) is None:
            raise _no_frames(job)
        partial = work.folder / f"joined{job.output.suffix}"
        try:
            with open_output(partial, format_of(job.output)) as output:
                video = work.plan.add_stream(output)
                with closing(Tracks(reader, output, first=first.pts or 0, strip_metadata=job.strip_metadata)) as tracks:
                    kept = {name: value for name, value in tracks.tags.items() if name.lower() != KEY_TAG}
                    output.metadata.update(enhanced_tags(job.settings.description, kept) | {KEY_TAG: key})
                    tracks.mux(_of_stream(chain([first], packets), video, progress))
            with partial.open("rb+") as file:
                os.fsync(file)
            if job.key() != key:
                raise StreamSRError(f"{job.input} changed while it was being read; run again when it is complete.")
            require_writable(job.output, inputs=[job.input], overwrite=self.overwrite)  # Hours may have passed.
            partial.replace(job.output)
        finally:
            partial.unlink(missing_ok=True)


def _of_stream(
    packets: Iterator[av.Packet], video: av.VideoStream, progress: Callable[[int], None]
) -> Iterator[av.Packet]:
    for packet in packets:
        progress(packet.pts or 0)
        packet.stream = video
        yield packet


def _is_picture(job: Job) -> bool:
    return job.output.suffix.lower() == ".png"


def _no_frames(job: Job) -> StreamSRError:
    return StreamSRError(f"{job.input} has no frame in the chosen part, from {clock_time(job.reading.start_seconds)}.")
