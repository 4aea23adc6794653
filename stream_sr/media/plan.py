"""Chooses the container, codec, pixel format and encoder options of an output."""

import gc
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Self, cast

import av
from av.container import OutputContainer

from stream_sr.errors import StreamSRError
from stream_sr.media import colour
from stream_sr.media.clock import TIME_BASE
from stream_sr.media.options import Encoding

Y4M = "yuv4mpegpipe"
FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
HOLDS = {  # The first is the default.
    "mp4": ("h264", "hevc", "vp9"),
    "mov": ("h264", "hevc", "prores"),
    "matroska": ("h264", "hevc", "vp9", "prores", "ffv1"),
    "webm": ("vp9",),
    Y4M: ("y4m",),
}
QUALITY = {"h264": 9, "hevc": 10, "vp9": 10}  # `python -m bench.throughput encoding` shows what these lose.


def format_of(path: Path) -> str:
    if str(path) == "-":
        return Y4M
    if path.suffix.lower() not in FORMATS:
        raise StreamSRError(f"cannot write {path}: end its name with one of {', '.join(FORMATS)}.")
    return FORMATS[path.suffix.lower()]


def codec_for(format: str, encoding: Encoding) -> str:
    held = HOLDS.get(format, ("h264", "hevc"))
    codec = encoding.standard or ("ffv1" if encoding.lossless and "ffv1" in held else held[0])
    if codec not in held:
        raise StreamSRError(f"{format} cannot hold {codec}; write a .mkv file.")
    return codec


@dataclass(frozen=True, kw_only=True)
class VideoPlan:
    """Everything about an encoded video. Encoders opened from one plan make packets that can follow one another."""

    codec: str
    crf: int | None  # None is lossless, for the codecs that have the choice.
    width: int
    height: int
    format: str
    matrix: int
    range: int
    primaries: int
    transfer: int
    rate: Fraction
    pixel_aspect: Fraction
    siting: str
    nvenc: bool = False

    @classmethod
    def like(
        cls,
        frame: av.VideoFrame,
        *,
        container: str,
        encoding: Encoding,
        rate: Fraction,
        scale: int = 1,
        pixel_aspect: Fraction = Fraction(1),
        siting: str = "left",
    ) -> Self:
        """The plan for frames that are `scale` times the size of `frame`."""
        colour.tag(frame)
        codec, width, height = codec_for(container, encoding), scale * frame.width, scale * frame.height
        # PyAV cannot tell these muxers the pixels' shape, and only H.264 and HEVC state it themselves.
        if pixel_aspect != 1 and codec not in ("h264", "hevc") and container not in ("mp4", "mov"):
            if encoding.lossless and codec != "y4m":
                if encoding.codec or container != "matroska":
                    raise StreamSRError(f"{codec} cannot keep pixels that are not square; use --codec h264.")
                codec = "h264"
            else:
                width, height = max(width, round(width * pixel_aspect)), max(height, round(height / pixel_aspect))
                pixel_aspect = Fraction(1)
        exact = encoding.lossless or codec in ("ffv1", "y4m")
        format = _pixel_format(frame.format, codec, exact=exact, keep_chroma=encoding.keep_chroma)
        matrix, range = frame.colorspace, frame.color_range
        if colour.is_rgb(frame.format) and format.startswith("yuv"):
            matrix, range = colour.BT2020 if frame.color_primaries == colour.BT2020 else colour.BT709, colour.LIMITED
        if codec == "y4m" and matrix != colour.BT2020:  # It has no tag for the matrix, so readers go by the size.
            matrix = colour.usual_matrix(width, height)
        if codec == "prores":
            range = colour.LIMITED
        return cls(
            codec=codec,
            crf=None if exact or codec not in QUALITY else encoding.crf or QUALITY[codec],
            width=width,
            height=height,
            format=format,
            matrix=matrix,
            range=range,
            primaries=frame.color_primaries,
            transfer=frame.color_trc,
            rate=Fraction(rate).limit_denominator(1001) or Fraction(1, 1001),
            pixel_aspect=pixel_aspect,
            siting="center" if colour.subsampling(frame.format) == "444" else siting,
            nvenc=encoding.nvenc,
        )

    @property
    def coded_size(self) -> tuple[int, int]:
        """H.264 and HEVC store whole chroma samples, so an odd size gains a copy of its last row or column."""
        if self.codec not in ("h264", "hevc"):
            return self.width, self.height
        across, down = self.format.startswith(("yuv420", "yuv422")), self.format.startswith("yuv420")
        least = 16 if self.codec == "hevc" else 1
        return max(least, self.width + across * self.width % 2), max(least, self.height + down * self.height % 2)

    def _encoder(self) -> tuple[str, dict[str, str]]:
        """No encoder looks ahead or reorders: each frame is on disk at once, and a job can carry on after any."""
        crf, lossless, keyframes = str(self.crf), self.crf is None, max(1, min(250, round(4 * self.rate)))
        if self.nvenc:  # A fixed quantiser, as NVENC's quality mode also caps the bit rate.
            options = {"preset": "p4", "rc": "constqp", "qp": crf, "bf": "0", "zerolatency": "1", "g": str(keyframes)}
            return f"{self.codec}_nvenc", options
        if self.codec == "h264":
            # At this quality, slower presets save few bits, and tuning for the eye loses true detail.
            options = {
                "preset": "superfast",
                "tune": "psnr,zerolatency",
                "x264-params": f"stitchable=1:keyint={keyframes}",
            }
            return "libx264", options | ({"qp": "0"} if lossless else {"crf": crf})
        if self.codec == "hevc":
            quality = "lossless=1" if lossless else f"crf={crf}"
            parameters = f"{quality}:keyint={keyframes}:open-gop=0:info=0:log-level=none"
            return "libx265", {"preset": "superfast", "tune": "zerolatency", "x265-params": parameters}
        if self.codec == "vp9":
            options = {
                "deadline": "realtime",
                "cpu-used": "6",
                "row-mt": "1",
                "lag-in-frames": "0",
                "g": str(keyframes),
            }
            return "libvpx-vp9", options | ({"lossless": "1"} if lossless else {"crf": crf})
        if self.codec == "ffv1":  # Version 3 has slices and checksums, but its slices must hold whole chroma samples.
            sliced = min(self.width, self.height) >= 16 and self.width % 4 == self.height % 4 == 0
            return "ffv1", {"g": "1"} | ({"level": "3", "slices": "4"} if sliced else {"level": "1"})
        if self.codec == "prores":
            return "prores_ks", {"profile": "4444" if "444" in self.format else "hq"}
        return "wrapped_avframe", {}

    def add_stream(self, container: OutputContainer) -> av.VideoStream:
        name, options = self._encoder()
        options |= {"chroma_sample_location": self.siting, "field_order": "progressive"}
        stream = cast(av.VideoStream, container.add_stream(name, self.rate, options))
        context = stream.codec_context
        context.width, context.height = self.coded_size
        context.pix_fmt, context.sample_aspect_ratio = self.format, self.pixel_aspect
        context.time_base = stream.time_base = 1 / self.rate if self.codec == "y4m" else TIME_BASE
        context.colorspace, context.color_range = self.matrix, self.range
        context.color_primaries, context.color_trc = self.primaries, self.transfer
        if self.codec == "hevc" and container.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # The only kind that Apple's players take.
        if self.nvenc:
            context.pix_fmt = "p010le" if self.format == "yuv420p10le" else self.format  # PyAV repacks each frame.
            gc.collect()  # A card allows few sessions at once, and PyAV holds finished encoders in a cycle.
        try:
            context.open()
        except av.FFmpegError as error:
            fault = f"cannot encode {self.format} at {self.width}x{self.height}"
            if self.nvenc:
                raise StreamSRError(
                    f"{name} {fault}: no NVIDIA card here has an NVENC that takes it; use --codec {self.codec}."
                ) from error
            raise StreamSRError(f"{self.codec} {fault}; try another --codec.") from error
        return stream


def _pixel_format(source: av.VideoFormat, codec: str, *, exact: bool, keep_chroma: bool) -> str:
    depth, chroma, grey = colour.bits(source), colour.subsampling(source), colour.is_grey(source)
    if codec == "ffv1" or (codec == "y4m" and not colour.is_rgb(source)):
        name = colour.working_format(source).replace("yuvj", "yuv")
        return {"rgb24": "bgr0", "rgb48le": "gbrp16le"}.get(name, name)
    if codec == "y4m":
        return colour.yuv("444", 8 if depth <= 8 else 16)
    if codec == "prores":
        return colour.yuv("444" if chroma == "444" and not grey else "422", 10)
    if exact and (depth > 10 or colour.is_rgb(source)):
        raise StreamSRError(f"{codec} cannot hold {source.name} without loss; write FFV1 to a .mkv file.")
    whole = not grey and (exact or keep_chroma or depth > 8)
    return colour.yuv(chroma if whole else "420", 8 if depth <= 8 else 10)
