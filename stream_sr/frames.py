"""Arrays, tensors and `av.VideoFrame`s as lists of planes, without copying where that is possible."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from stream_sr.errors import FrameError
from stream_sr.settings import MAX_INPUT_PIXELS

if TYPE_CHECKING:
    import av

SITINGS = ("left", "center", "topleft")
PEAKS = {torch.uint8: 255, torch.uint16: 65535, torch.float16: 1, torch.bfloat16: 1, torch.float32: 1, torch.float64: 1}
PACKED_RGB = ("rgb24", "bgr24", "rgb48le")
FLOAT_LIMIT = 4.0  # Overshoot is clipped. A value past this means another range, such as 0..255.


class Layout(NamedTuple):
    """What a frame's planes hold. The first is luma or three colours; any others are chroma or alpha."""

    shapes: tuple[tuple[int, ...], ...]  # Each (channels, height, width).
    dtype: torch.dtype
    peak: int
    channels: str = "rgb"
    offsets: tuple[tuple[float, float], ...] = ()  # Of each further plane's samples from centred, in its own pixels.


class Planes(NamedTuple):
    layout: Layout
    inputs: list[Tensor]
    outputs: list[Tensor]  # Views of the new frame, to be filled.
    result: Callable[[], Any]


def open_frame(frame: Any, scale: int, *, channels: str, siting: str | None) -> Planes:
    if isinstance(frame, np.ndarray):
        return _open_array(frame, scale, channels)
    if isinstance(frame, Tensor):
        return _open_tensor(frame, scale, channels)
    if "av" in sys.modules and isinstance(frame, sys.modules["av"].VideoFrame):
        return _open_video(frame, scale, siting)
    raise FrameError(f"a frame is a NumPy array, a torch tensor or an av.VideoFrame, not {type(frame).__name__}.")


def _require_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_INPUT_PIXELS:
        raise FrameError(f"the frame is {width}x{height}; use 1 to {MAX_INPUT_PIXELS:,} pixels.")


def _layout(planes: Tensor, channels: str) -> Layout:
    if planes.is_floating_point() and planes.is_cpu:
        low, high = (float(value) for value in planes.aminmax())
        if not -FLOAT_LIMIT <= low <= high <= FLOAT_LIMIT:
            raise FrameError(f"the frame's values run from {low:g} to {high:g}; floats must be finite and span 0..1.")
    return Layout((tuple(planes.shape),), planes.dtype, PEAKS[planes.dtype], channels)


def _as_planes(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array[None] if array.ndim == 2 else array.transpose(2, 0, 1))


def _open_array(frame: np.ndarray, scale: int, channels: str) -> Planes:
    if frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,)):
        raise FrameError(f"the array's shape is {frame.shape}; use (height, width) or (height, width, 3).")
    if frame.dtype.name not in ("uint8", "uint16", "float16", "float32", "float64"):
        raise FrameError(f"the array's type is {frame.dtype}; use uint8, uint16 or a float.")
    height, width, *rest = frame.shape
    _require_size(height, width)
    # torch takes neither read-only memory, nor reversed axes, nor foreign byte order.
    planes = _as_planes(np.require(frame, frame.dtype.name, ["W", "A"] if min(frame.strides) > 0 else ["C", "W", "A"]))
    large = np.empty((height * scale, width * scale, *rest), frame.dtype.name)
    return Planes(_layout(planes, channels), [planes], [_as_planes(large)], lambda: large)


def _open_tensor(frame: Tensor, scale: int, channels: str) -> Planes:
    if frame.ndim != 3 or len(frame) not in (1, 3):
        raise FrameError(f"the tensor's shape is {tuple(frame.shape)}; use (1, height, width) or (3, height, width).")
    if frame.dtype not in PEAKS:
        raise FrameError(f"the tensor's type is {frame.dtype}; use uint8, uint16 or a float.")
    count, height, width = frame.shape
    _require_size(height, width)
    frame = frame.detach()
    large = frame.new_empty(count, height * scale, width * scale)
    return Planes(_layout(frame, channels), [frame], [large], lambda: large)


def _video_planes(frame: "av.VideoFrame") -> list[Tensor]:
    count = 3 if frame.format.name in PACKED_RGB else 1
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else np.uint16)
    views = []
    for plane in frame.planes:
        strides = (dtype.itemsize, abs(plane.line_size), dtype.itemsize * count)
        view = np.ndarray((count, plane.height, plane.width), dtype, cast(Any, plane), strides=strides)
        views.append(torch.from_numpy(view[:, ::-1].copy() if plane.line_size < 0 else view))
    return views


def _working_format(source: "av.VideoFormat") -> str:
    """The frame's own format if its planes can be read as they are, else the nearest one that loses nothing."""
    name, parts = source.name, source.components
    bits = max(part.bits for part in parts)
    planar = name.startswith(("yuv", "gray")) and len({part.plane for part in parts}) == len(parts)
    if name in PACKED_RGB or (planar and 8 <= bits <= 16 and not source.is_big_endian and "f" not in name):
        return name
    if source.has_palette or (source.is_rgb and len(parts) == 3):
        return "rgb24" if bits <= 8 else "rgb48le"
    alpha = "a" if len(parts) in (2, 4) else ""
    sampling = {(2, 2): "420", (2, 1): "422"}.get((4 // source.chroma_width(4), 4 // source.chroma_height(4)), "444")
    return f"yuv{alpha}{sampling}p{'16le' if bits > 8 else ''}"


def _open_video(frame: "av.VideoFrame", scale: int, siting: str | None) -> Planes:
    import av

    _require_size(frame.height, frame.width)
    name = _working_format(frame.format)
    source = frame.reformat(format=name)
    large = av.VideoFrame(frame.width * scale, frame.height * scale, name)
    for tag in ("pts", "duration", "colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(large, tag, getattr(source, tag))
    if frame.time_base:
        large.time_base = frame.time_base

    siting = siting or ("center" if name.startswith("yuvj") else "left")
    if siting not in SITINGS:
        raise FrameError(f"siting is {siting!r}; use one of {', '.join(SITINGS)}.")
    # Chroma that is co-sited with the first of its n luma pixels lies (1 - 1/n) / 2 before its pixel's centre.
    down = (source.format.chroma_height(4) / 4 - 1) / 2 if siting == "topleft" else 0.0
    across = (source.format.chroma_width(4) / 4 - 1) / 2 if siting != "center" else 0.0
    inputs = _video_planes(source)
    layout = Layout(
        tuple(tuple(plane.shape) for plane in inputs),
        inputs[0].dtype,
        2 ** source.format.components[0].bits - 1,
        "bgr" if name == "bgr24" else "rgb",
        ((down, across), (down, across), (0.0, 0.0))[: len(inputs) - 1],
    )
    own = name if (frame.format.has_palette or frame.format.is_bayer) else frame.format.name
    return Planes(layout, inputs, _video_planes(large), lambda: large.reformat(format=own))
