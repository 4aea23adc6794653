"""Encodes frames into a tagged video file or stream."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
from av.container import OutputContainer

from stream_sr.errors import StreamSRError
from stream_sr.media import colour
from stream_sr.media.clock import TIME_BASE, ticks
from stream_sr.media.filters import ACCURATE, Chain, kind_of
from stream_sr.media.options import Encoding
from stream_sr.media.plan import Y4M, VideoPlan, codec_for, format_of


def enhanced_tags(description: str, kept: dict[str, str] | None = None) -> dict[str, str]:
    """The tags `kept`, with ours at the head of the comment, which every player shows."""
    tags = {key: value for key, value in (kept or {}).items() if key.lower() != "comment"}
    comments = [value for key, value in (kept or {}).items() if key.lower() == "comment"]
    return {**tags, "comment": "\n".join([description, *comments])}


@contextmanager
def write_errors(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, av.FFmpegError) as error:
        raise StreamSRError(f"cannot write {name}: {error.strerror}.") from error


def open_output(target: Path | str, format: str, options: dict[str, str] | None = None) -> OutputContainer:
    """A `Path` is a file, whatever its name, or "-" for standard output. A `str` is a URL."""
    url = "pipe:1" if str(target) == "-" else f"file:{target}" if isinstance(target, Path) else target
    # A timecode stays a tag: as a track it would have to fit the new frame rate.
    flags = {"movflags": "+faststart+use_metadata_tags+write_colr", "movie_timescale": "120000", "write_tmcd": "0"}
    own = flags if format in ("mp4", "mov") else {"strict": "unofficial"} if format == Y4M else {}
    return av.open(url, "w", format=format, container_options=own | (options or {}), metadata_errors="surrogateescape")


class Encoder:
    """Brings frames of any size, format and colour to a plan's, and encodes them."""

    def __init__(self, plan: VideoPlan, container: OutputContainer) -> None:
        self.plan, self.stream = plan, plan.add_stream(container)
        self._kind: tuple[object, ...] = ()
        self._count = 0

    def encode(self, frame: av.VideoFrame | None) -> list[av.Packet]:
        """None ends the video. Frames with no time follow one another at the plan's rate."""
        if frame is not None:
            time = self._count / self.plan.rate
            if frame.pts is not None and frame.time_base and self.plan.codec != "y4m":
                time = frame.pts * frame.time_base
            colour.tag(frame)
            if kind_of(frame) != self._kind:
                self._kind, self._chain = kind_of(frame), Chain(frame, self._filters(frame))
            (frame,) = self._chain(frame)  # A new frame, so the caller's is left as it was.
            frame.pts, frame.time_base = ticks(time), TIME_BASE
            frame.pict_type = av.video.frame.PictureType.NONE  # Else the input's keyframes are forced on the output.
            self._count += 1
        packets = self.stream.encode(frame)
        for packet in packets:
            packet.duration = max(1, round(1 / self.plan.rate / packet.time_base))
        return packets

    def _filters(self, frame: av.VideoFrame) -> list[str]:
        plan, filters = self.plan, []
        convert = f"scale={plan.width}:{plan.height}:{ACCURATE}:out_range={plan.range}"
        if plan.format.startswith("yuv"):
            convert += f":out_color_matrix={plan.matrix}"
        width, height = plan.coded_size
        if (width, height) != (plan.width, plan.height):
            filters += [convert, f"format={colour.yuv('444', colour.bits(av.VideoFormat(plan.format)))}"]
            filters += [f"pad={width}:{height}", f"fillborders=0:{width - plan.width}:0:{height - plan.height}"]
            convert = f"scale={ACCURATE}"
        aspect = f"setsar={plan.pixel_aspect.numerator}/{plan.pixel_aspect.denominator}:max=65535"
        return [*filters, convert, f"format={plan.format}", aspect, "setfield=prog"]


class Writer:
    """Writes frames, as they come, to a file, to a URL (give `format`), or as Y4M to "-".

    The first frame sets the size and colour; later ones are converted to match. Times must rise. Use it as a context
    manager, inside `outputs.whole_file` if the name must not appear before the file is whole.
    """

    def __init__(
        self,
        target: Path | str,
        *,
        description: str,
        rate: Fraction | int,
        encoding: Encoding | None = None,
        pixel_aspect: Fraction = Fraction(1),
        siting: str = "left",
        format: str | None = None,
        options: dict[str, str] | None = None,
    ) -> None:
        self._name = "to standard output" if str(target) == "-" else target
        self._format, self._encoding = format or format_of(Path(target)), encoding or Encoding()
        self._rate, self._pixel_aspect, self._siting = Fraction(rate), pixel_aspect, siting
        codec_for(self._format, self._encoding)
        self._container = open_output(target if format else Path(target), self._format, options)
        self._container.metadata.update(enhanced_tags(description))
        self._encoder: Encoder | None = None

    def write(self, frame: av.VideoFrame) -> None:
        with write_errors(self._name):
            if self._encoder is None:
                plan = VideoPlan.like(
                    frame,
                    container=self._format,
                    encoding=self._encoding,
                    rate=self._rate,
                    pixel_aspect=self._pixel_aspect,
                    siting=self._siting,
                )
                self._encoder = Encoder(plan, self._container)
            self._container.mux(self._encoder.encode(frame))

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        with write_errors(self._name), self._container:
            if encoder:
                self._container.mux(encoder.encode(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with suppress(*[StreamSRError] if error_type else []):  # The first error is the one that explains.
            self.close()
