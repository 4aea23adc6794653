"""What the papers' methods share. They work on the CPU, on float32 (H, W) arrays in 0..1, at any whole scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stream_sr.kernels import Backend, reference, select, spec
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.settings import SCALES

Plane = NDArray[Any]  # Always float32, which NumPy's type stubs lose track of in arithmetic.

KERNELS = select(torch.device("cpu"))
_taps = cache(interpolation_taps)


@dataclass(frozen=True)
class SingleFrame:
    """A method with no history."""

    upscale: Callable[[Plane], Plane]

    def __call__(self, luma: Tensor) -> Tensor:
        return torch.from_numpy(self.upscale(luma.contiguous().numpy(force=True))).to(luma.device)

    def reset(self) -> None:
        pass


def kernels_for(scale: int) -> Backend:
    """The compiled kernels know the scales of video. A still's may be larger."""
    return KERNELS if scale in SCALES else reference


def as_batch(plane: Plane) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(plane))[None]


def enlarge(plane: Plane, scale: int, kind: str = "bicubic") -> Plane:
    return kernels_for(scale).enlarge(as_batch(plane), _taps(scale, kind))[0].numpy()


def shrink(picture: Plane, scale: int) -> Plane:
    """What a sensor `scale` times coarser would record. Rows and columns that fill no whole pixel are dropped."""
    height, width = picture.shape[0] // scale, picture.shape[1] // scale
    return np.asarray(
        cv2.resize(picture[: height * scale, : width * scale], (width, height), None, 0, 0, cv2.INTER_AREA)
    )


def back_project(picture: Plane, luma: Plane, scale: int) -> Plane:
    """Move `picture`, in place, so that it shrinks to `luma` again.

    The sharpening stage's own only limits a change, and spreads its correction bilinearly, which is less exact.
    """
    picture += enlarge(luma - shrink(picture, scale), scale)
    return picture


def blur(plane: Plane, sigma_px: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma_px))


def spatial_noise(frame: Plane) -> float:
    """The pipeline's estimate, over the whole frame. Fine texture everywhere makes it too high."""
    octaves = KERNELS.estimate_noise(as_batch(frame)).numpy()
    lively = octaves[octaves > 0]  # Black borders and burnt-out glare have none.
    typical = float(np.median(lively)) if lively.size else 0
    if typical > spec.NOISE_OCTAVES - 1:  # Near the top of its range.
        return 4 * spatial_noise(frame / 4)
    return 1.15 * spec.NOISE_FLOOR * spec.LEVEL * 2**typical  # It favours the smoothest patches, and so reads low.


def typical_slope(frame: Plane, noise: float) -> float:
    """The RMS difference of neighbouring pixels, less their noise. Enlarging divides its square by about the scale."""
    squares = sum(float(np.square(np.diff(frame, axis=axis)).sum()) for axis in (0, 1)) / (2 * frame.size)
    return max(squares - 2 * noise**2, squares / 8, spec.LEVEL**2) ** 0.5
