"""Records every captured frame, whole and at its time."""

import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import av

from stream_sr.errors import StreamSRError
from stream_sr.live.encoding import live_plan
from stream_sr.live.picture import Canvas, Converter, Picture
from stream_sr.live.sinks import Sink
from stream_sr.media.clock import TIME_BASE, ticks
from stream_sr.media.writer import Encoder, enhanced_tags
from stream_sr.ring import Ring

CRF = 17
MOST_BACKLOG_BYTES = 1 << 30  # Half a minute of 640x480 at x2.
BEHIND_SECONDS, STALLED_SECONDS = 1.0, 5.0
# Both are written in pieces of 0.4 s that stand alone, so a file that is never closed still plays.
FRAGMENTED = {"movflags": "empty_moov+default_base_moof+use_metadata_tags+write_colr", "frag_duration": "400000"}
CONTAINERS = {
    ".mkv": ("matroska", {"cluster_time_limit": "400"}),
    ".mp4": ("mp4", FRAGMENTED),
    ".mov": ("mov", FRAGMENTED),
}


class Recorder(Sink):
    takes_every_frame = True

    def __init__(self, path: Path, *, scale: int, description: Callable[[], str], overwrite: bool = False) -> None:
        super().__init__(str(path))
        if path.suffix.lower() not in CONTAINERS:
            raise StreamSRError(f"cannot record to {path}: end its name with one of {', '.join(CONTAINERS)}.")
        self.ring = Ring(1 << 30, live=True)  # `put` bounds it, in bytes.
        self.lost = 0
        self._path, self._scale, self._description, self._overwrite = path, scale, description, overwrite
        self._plain = Converter()
        self._progress = time.perf_counter()
        self.start(self._record)

    def put(self, picture: Picture) -> None:
        if self.ring.closed:
            return
        frame_bytes = sum(plane.buffer_size for plane in picture.source.planes) * (1 + self._scale**2)
        if len(self.ring) * frame_bytes > MOST_BACKLOG_BYTES:
            self.lost += 1
            self.trouble = f"{self.name} is LOSING FRAMES: the disk or the encoder cannot keep up."
            self.failure = f"{self.name} lacks {self.lost} frames: the disk or the encoder could not keep up."
            return
        if not self.lost:  # With a margin, so that the notice does not flicker.
            behind = len(self.ring) / picture.geometry.rate > BEHIND_SECONDS * (0.5 if self.trouble else 1)
            self.trouble = f"{self.name} is falling behind: the disk or the encoder is too slow." if behind else None
        self.ring.put(picture)

    def finish(self, hurried: Callable[[], bool]) -> None:
        """Write out the backlog, however hurried, for as long as the disk takes any of it."""
        self._progress = time.perf_counter()
        super().finish(lambda: time.perf_counter() - self._progress > STALLED_SECONDS)
        if not self.ended:
            lost = self.lost + len(self.ring) + 1
            self.failure = f"{self.name} lacks about {lost} frames: the disk stopped taking them."

    def _whole(self, picture: Picture) -> av.VideoFrame:
        picture.settled.wait(max(0.0, picture.timing.captured + 0.5 - time.perf_counter()))
        large = picture.large
        return self._plain.plain(picture.source, self._scale) if large is None or picture.region else large

    def _record(self) -> None:
        if (first := self.ring.get()) is None:  # So a source that never opens leaves no file, and replaces none.
            return
        format, options = CONTAINERS[self._path.suffix.lower()]
        # Through a Python file, because PyAV holds the GIL while FFmpeg itself opens or closes one.
        with (
            self._path.open("wb" if self._overwrite else "xb") as file,
            av.open(file, "w", format=format, container_options=options | {"flush_packets": "1"}) as container,
        ):
            container.metadata.update(
                enhanced_tags(f"{self._description()}, live: some frames may be at a lower level")
            )
            canvas = Canvas(large := self._whole(first), first.shape)
            encoder = Encoder(live_plan(large, first.geometry, crf=CRF), container)
            for picture in chain([first], self.ring):
                frame = canvas.own(self._whole(picture), picture.shape)
                frame.pts, frame.time_base = ticks(picture.seconds - first.seconds), TIME_BASE
                container.mux(encoder.encode(frame))
                file.flush()
                self._progress = picture.timing.handed[self.name] = time.perf_counter()
            container.mux(encoder.encode(None))
        self.trouble = self.failure  # It is behind no longer.
