"""One best picture from the frames round a moment."""

from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from importlib import import_module
from types import ModuleType

import av
import cv2
import numpy as np

from stream_sr.errors import StreamSRError
from stream_sr.excerpt import Excerpt, colours, luma_of, recolour
from stream_sr.media import png
from stream_sr.methods import dictionary
from stream_sr.methods.burst import MULTI_FRAME_METHODS, register_burst
from stream_sr.methods.planes import Plane, enlarge
from stream_sr.settings import Settings
from stream_sr.upscaler import Upscaler

MAX_OUTPUT_PIXELS = 64_000_000  # Solving takes about 100 bytes for each,
MAX_SAMPLES = 250_000_000  # and about 30 for each pixel of each frame.


@dataclass(frozen=True)
class Still:
    picture: Plane  # (H, W, 1 or 3) in 0..1
    frames_used: int
    frames_tried: int
    description: str


def require_size(width: int, height: int, scale: int, frames: int) -> None:
    if width * height * scale**2 > MAX_OUTPUT_PIXELS:
        raise StreamSRError(
            f"{width}x{height} at x{scale} is over {MAX_OUTPUT_PIXELS:,} pixels; use --crop or a smaller --scale."
        )
    if width * height * frames > MAX_SAMPLES:
        raise StreamSRError(f"{frames} frames of {width}x{height} are over {MAX_SAMPLES:,} pixels; crop them.")


def _module(method: str) -> ModuleType:
    return import_module(f"stream_sr.methods.{method.replace('-', '_')}")


def make_still(excerpt: Excerpt, settings: Settings, scale: int, count: int) -> Still:
    """Enlarge the chosen frame by `scale`, which may exceed that of `settings`, from up to `count` frames."""
    require_size(excerpt.chosen.width, excerpt.chosen.height, scale, count)
    small = colours(excerpt.chosen)
    luma, name = luma_of(small), settings.method
    description = settings.description.replace(f" scale={settings.scale} ", f" scale={scale} ")
    used = tried = 1
    if name == "fusion":  # It looks only back.
        upscaler = Upscaler(**asdict(replace(settings, scale=scale)))
        for frame in reversed(excerpt.before):
            upscaler(luma_of(colours(frame)))
        large, description = upscaler(luma), upscaler.description
        used = tried = 1 + len(excerpt.before)
    elif name in ("nearest", "bilinear", "bicubic"):
        large = enlarge(luma, scale, name)
    elif name in MULTI_FRAME_METHODS:
        # As many from each side, unless one side ends first.
        later = min(len(excerpt.after), max((count - 1) // 2, count - 1 - len(excerpt.before)))
        sides = excerpt.before[: count - 1 - later], excerpt.after[:later]
        burst = register_burst(luma, [[luma_of(colours(frame)) for frame in side] for side in sides], settings.motion)
        large, used, tried = _module(name).fuse(burst, scale), len(burst.frames), 1 + sum(map(len, sides))
        description += f" frames={used}"
    elif settings.model:
        large = _module(name).upscale(luma, scale, dictionary.load(settings.model, scale))
    else:
        large = _module(name).upscale(luma, scale)
    return Still(recolour(large, small), used, tried, description)


def square_pixels(picture: Plane, pixel_aspect: Fraction) -> Plane:
    """Stretch the shorter side of anamorphic pixels, since picture viewers take all pixels as square."""
    across, down = max(float(pixel_aspect), 1), max(float(1 / pixel_aspect), 1)
    return np.atleast_3d(cv2.resize(picture, None, fx=across, fy=down, interpolation=cv2.INTER_CUBIC))


def encode_png(picture: Plane, bits: int, description: str, source: av.VideoFrame | None = None) -> bytes:
    """A PNG with our tag. Of `source` it keeps only how the colours are to be shown."""
    levels = np.rint(picture.clip(0, 1) * (2**bits - 1)).astype(f"uint{bits}")
    return png.encode(levels, {"Comment": description}, source)
