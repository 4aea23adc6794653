"""A live frame with its times, and the conversions that need no torch."""

from dataclasses import dataclass, field
from fractions import Fraction
from threading import Event
from typing import NamedTuple

import av
import numpy as np

from stream_sr.media import colour
from stream_sr.media.filters import ACCURATE, Chain, kind_of

PLAIN = "plain"  # What `Picture.level` says of a frame that was not enhanced.
STALE_SECONDS = 0.5  # A picture older than this is not live, and is no use to fuse with.


class Region(NamedTuple):
    """Part of a captured frame, in its pixels."""

    left: int
    top: int
    width: int
    height: int

    def holds(self, other: "Region") -> bool:
        across = self.left <= other.left and other.left + other.width <= self.left + self.width
        return across and self.top <= other.top and other.top + other.height <= self.top + self.height


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """What a source says of its frames that `av.VideoFrame` has no place for."""

    rate: Fraction = Fraction(30)  # Nominal, in frames a second.
    pixel_aspect: Fraction = Fraction(1)
    siting: str = "left"


@dataclass(kw_only=True)
class Timing:
    """Moments in one frame's life, by `time.perf_counter`."""

    arrived: float
    captured: float = 0.0  # Decoded and in the ring.
    started: float = 0.0
    finished: float = 0.0
    stage_ms: dict[str, float] = field(default_factory=dict)
    handed: dict[str, float] = field(default_factory=dict)  # By the name of the sink.


@dataclass(kw_only=True, eq=False)
class Picture:
    """One captured frame and what became of it. Several threads read its frames, so none may write to them."""

    source: av.VideoFrame  # Planar YUV or grey, progressive and colour-tagged.
    geometry: Geometry
    seconds: float  # Its place in a recording. It rises through seeks, loops and reconnections.
    fresh: float  # When this content first arrived: earlier than `timing.arrived` for a repeated frame.
    timing: Timing
    take: int = 0  # Rises at each gap or seek, across which nothing may be fused.
    large: av.VideoFrame | None = None  # Stays None for a frame that was skipped.
    region: Region | None = None  # The part that `large` shows, if not the whole.
    level: str = PLAIN  # The preset or method that made `large`.
    contribution: np.ndarray | None = None
    settled: Event = field(default_factory=Event)  # Set once it has been upscaled or skipped.

    @property
    def whole(self) -> Region:
        return Region(0, 0, self.source.width, self.source.height)

    @property
    def shape(self) -> Fraction:
        """Width over height, as it is to be shown."""
        return self.geometry.pixel_aspect * self.source.width / self.source.height


def planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Views of a planar frame's samples, each (height, width), without the padding."""
    dtype = np.dtype(np.uint8 if colour.bits(frame.format) <= 8 else np.uint16)
    views = []
    for plane in frame.planes:
        strides = abs(plane.line_size), dtype.itemsize
        view: np.ndarray = np.ndarray((plane.height, plane.width), dtype, memoryview(plane), strides=strides)
        views.append(view[::-1] if plane.line_size < 0 else view)
    return views


class Converter:
    """Runs one frame at a time through FFmpeg filters, which are rebuilt only when something changes.

    `VideoFrame.reformat` will not do: it rewrites the tags of its input while it works. Use one converter per thread
    and purpose.
    """

    def __init__(self) -> None:
        self._built_for: object = None

    def __call__(self, frame: av.VideoFrame, *filters: str) -> av.VideoFrame:
        """A new frame, which may share the samples of the old one."""
        if (wanted := (kind_of(frame), filters)) != self._built_for:
            self._chain, self._built_for = Chain(frame, list(filters)), wanted
        (result,) = self._chain(frame)
        return result

    def planar(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The frame with its colour tagged, in the planar YUV or grey format that holds all of it."""
        colour.tag(frame)
        if colour.is_rgb(frame.format):
            format = colour.yuv("444", 8 if colour.bits(frame.format) <= 8 else 16)
            return self(
                frame,
                f"scale={ACCURATE}:out_color_matrix={colour.BT709}:out_range={colour.LIMITED}",
                f"format={format}",
            )
        format = colour.working_format(frame.format).replace("yuvj", "yuv")
        if format == frame.format.name:
            return frame
        return self(frame, f"scale=out_range={frame.color_range}", f"format={format}")

    def plain(self, frame: av.VideoFrame, scale: int) -> av.VideoFrame:
        return self(frame, f"scale=iw*{scale}:ih*{scale}:flags=bicubic")

    def crop(self, frame: av.VideoFrame, region: Region) -> av.VideoFrame:
        return self(frame, "crop={2}:{3}:{0}:{1}:exact=1".format(*region))


class Canvas:
    """Fits frames to the size, format and colour of the first, for outputs that cannot change midway."""

    def __init__(
        self, first: av.VideoFrame, shape: Fraction, *, format: str | None = None, tags: tuple[int, int] | None = None
    ) -> None:
        """`format`, and `tags` (matrix and range), take the place of the first frame's."""
        self.width, self.height, self._shape = first.width, first.height, shape
        self.format = format or first.format.name
        self.matrix, self.range = tags or (first.colorspace, first.color_range)
        self._colour = f"out_color_matrix={self.matrix}:out_range={self.range}"
        self._kind = self.width, self.height, self.format, self.matrix, self.range
        self._convert, self._strip = Converter(), Converter()

    def fit(self, frame: av.VideoFrame, shape: Fraction) -> av.VideoFrame:
        """The whole of `frame`, between black bars if it is shown at another shape."""
        if kind_of(frame)[:5] == self._kind and shape == self._shape:
            return frame
        widening = float(shape / self._shape)
        width, height = round(self.width * min(widening, 1)), round(self.height / max(widening, 1))
        filters = [f"scale={max(width, 1)}:{max(height, 1)}:{ACCURATE}:{self._colour}"]
        if (width, height) != (self.width, self.height):  # `pad` rounds odd sizes down if chroma is subsampled.
            filters += ["format=yuv444p|yuv444p16le", f"pad={self.width}:{self.height}:-1:-1", f"scale={self._colour}"]
        return self._convert(frame, *filters, f"format={self.format}")

    def own(self, frame: av.VideoFrame, shape: Fraction) -> av.VideoFrame:
        """As `fit`, but always a new frame, and without the side data in which a source may name its patient."""
        return self._strip(self.fit(frame, shape), "sidedata=mode=delete")
