"""What the papers' methods share. They work on the CPU, on float32 (H, W) arrays in 0..1, at any whole scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stream_sr.kernels import Backend, reference, select, spec
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.settings import SCALES

Plane = NDArray[np.float32]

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
    """Move `picture`, in place, so that it shrinks to `luma` again."""
    picture += enlarge(luma - shrink(picture, scale), scale)
    return picture


def blur(plane: Plane, sigma_px: float) -> Plane:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma_px))


def spatial_noise(frame: Plane) -> float:
    """The pipeline's estimate, over the whole frame. Fine texture everywhere makes it too high."""
    octaves = KERNELS.estimate_noise(as_batch(frame)).numpy()
    lively = octaves[octaves > 0]  # Black borders and burnt-out glare have none.
    return spec.NOISE_FLOOR * spec.LEVEL * 2 ** (float(np.median(lively)) if lively.size else 0)
