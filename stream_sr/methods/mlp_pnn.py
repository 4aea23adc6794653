"""Scattered-point interpolation by a learned kernel, then a linear restoration filter (Miravet and Rodríguez)."""

import numpy as np
import torch

from stream_sr.kernels.cpu.gather import filter_symmetric, gather, gather_shifted
from stream_sr.kernels.spec import LEVEL
from stream_sr.methods.burst import Burst, Windowed
from stream_sr.methods.planes import Plane
from stream_sr.models.mlp_pnn import FILTER_CONTRASTS, FILTER_FRAMES, NOISES, contrast, shipped
from stream_sr.settings import Settings


def _between(choices: Plane, positions: tuple[int, ...], at: float) -> Plane:
    """Interpolate along the first axis, whose entries were trained at `positions`."""
    index, share = divmod(float(np.interp(at, positions, range(len(positions)))), 1)
    return choices[int(index)] * (1 - share) + choices[min(int(index) + 1, len(positions) - 1)] * share


def fuse(burst: Burst, scale: int) -> Plane:
    noise = burst.disagreement / LEVEL
    table = _between(shipped()["tables"], NOISES, noise)
    if burst.kind == "translation":
        fused = gather_shifted(burst.frames, burst.motion[:, :, 0, 0].copy(), table, scale)
    else:
        fused = gather(burst.frames, burst.motion, table, scale, False)
    filters = _between(_between(shipped()[f"filters_x{scale}"], NOISES, noise), FILTER_FRAMES, len(burst.frames))
    return filter_symmetric(fused, _between(filters, FILTER_CONTRASTS, contrast(fused, scale) / LEVEL))


def create(settings: Settings, device: torch.device) -> Windowed:
    return Windowed(fuse, settings)
