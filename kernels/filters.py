"""Small tables that the kernels read, made once on the host."""

import math

import numpy as np
import torch
from torch import Tensor

from stream_sr.kernels import spec

PROFILE_SHAPE = 1.6  # Of natural edges' generalised Gaussian profiles, at any resolution (Sun, Xu and Shum).
NARROWING = 0.6  # At full strength a profile's deviation shrinks by this share.
TOLERANCE_LEVELS = 6.0  # At full strength, how far sharpening may move a pixel at input resolution.


def interpolation_taps(scale: int, kind: str = "bicubic", shift_px: tuple[float, float] = (0, 0)) -> Tensor:
    """(2, scale, 5): for each axis and output phase, the weights of the input pixels at -2..2.

    `shift_px` moves the sampling positions, for chroma that is not sited at its pixels' centres.
    """
    positions = (np.arange(scale) + 0.5) / scale - 0.5 + np.array(shift_px)[:, None]
    d = np.abs(positions[..., None] - np.arange(-2, 3))
    a = spec.CUBIC
    cubic = np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
    taps = {"nearest": d == d.min(-1, keepdims=True), "bilinear": (1 - d).clip(0), "bicubic": cubic}[kind]
    return torch.tensor(taps / taps.sum(-1, keepdims=True), dtype=torch.float32)


def profile_ratio(strength: float) -> Tensor:
    """(6,): the sharp profile over the observed one, less 1, then the back-projection's tolerance.

    The ratio is a quartic in the distance from the edge, in observed deviations, as a power and an exponential per
    pixel would cost more than the rest of the stage.
    """
    narrower = 1 - NARROWING * strength
    alpha = math.sqrt(math.gamma(3 / PROFILE_SHAPE) / math.gamma(1 / PROFILE_SHAPE))
    sigmas = np.linspace(0, spec.PROFILE_MAX_SIGMAS, 64)
    ratio = np.exp(-((alpha * sigmas) ** PROFILE_SHAPE) * (narrower**-PROFILE_SHAPE - 1)) / narrower
    quartic = np.polynomial.polynomial.polyfit(sigmas, ratio - 1, 4)
    return torch.tensor([*quartic, strength * TOLERANCE_LEVELS * spec.LEVEL], dtype=torch.float32)
