"""Stage 4: the gradient profile prior (Sun, Xu and Shum), with back-projection."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.reference.geometry import extend, pool
from stream_sr.kernels.spec import PROFILE_REACH


def _gradient_change(lines: Tensor, ratio: Tensor) -> Tensor:
    """How much each gradient along the last axis grows; `lines` has PROFILE_REACH + 1 extra pixels at both ends.

    A gradient's profile is the run of gradients of its sign around it. Crossing an edge aslant stretches the profile's
    deviation and the distance from its centre alike, so their quotient is that of the true profile.
    """
    slopes = lines.diff().unfold(-1, 2 * PROFILE_REACH + 1, 1).unbind(-1)
    own = slopes[PROFILE_REACH]
    mass, first, second = own.abs(), torch.zeros_like(own), torch.zeros_like(own)
    for direction in (-1, 1):
        height = own.abs()
        for distance in range(direction, direction * (PROFILE_REACH + 1), direction):
            slope = slopes[PROFILE_REACH + distance] * own.sign()
            height = torch.minimum(slope.clamp(min=0), spec.PROFILE_FALLOFF * height)
            mass, first, second = mass + height, first + distance * height, second + distance**2 * height
    # Each sample spans a pixel, which adds a variance of 1/12.
    variance_by_mass2 = mass * (second + mass / 12) - first**2 + 1e-12
    sigmas = (first.abs() * variance_by_mass2.rsqrt()).clamp(max=spec.PROFILE_MAX_SIGMAS)
    growth = ratio[0] + sigmas * (ratio[1] + sigmas * (ratio[2] + sigmas * (ratio[3] + sigmas * ratio[4])))
    return own * growth * mass**2 / (mass**2 + spec.PROFILE_FAINT)


def back_project(change: Tensor, scale: int, tolerance: Tensor | float) -> Tensor:
    """Take out of `change` whatever would move an input pixel by more than `tolerance`."""
    seen = pool(change, scale)
    excess = seen - seen.clamp(-tolerance, tolerance)  # type: ignore[arg-type]
    return change - F.interpolate(excess[:, None], scale_factor=scale, mode="bilinear")[:, 0]


def sharpen(picture: Tensor, profile: Tensor, scale: int) -> Tensor:
    """Steepen the edges of (B, scale * H, scale * W). `profile` is from `filters.profile_ratio`."""
    margin = PROFILE_REACH + 1
    wide = extend(picture, margin, margin)
    across = _gradient_change(wide[:, margin:-margin], profile).diff()
    down = _gradient_change(wide[..., margin:-margin].mT, profile).diff().mT
    return picture + back_project(-spec.REBUILD_STEP * (across + down), scale, profile[5])
