"""The restored picture, one block at a time; see `reference.restore`."""

from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from stream_sr.kernels.cpu.jit import kernel
from stream_sr.kernels.cpu.simd import load, load_tile, order, permute, pointer, sqrt, store_tile
from stream_sr.kernels.cpu.tiles import Array
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import BLOCK, CUES, FEATURE_GAIN
from stream_sr.kernels.workspace import buffer


@cache
def _compose_kernel(scale: int) -> Callable[..., None]:
    side = BLOCK * scale
    sites = side * side
    pixel = np.arange(4).reshape(2, 2).repeat(scale, 0).repeat(scale, 1)
    last_gates, window_gates = order(pixel), order(pixel + 4)

    @kernel
    def run(turns: Turns, base: Array, features: Array, verdict: Array, out: Array) -> None:
        width, channels, verdicts, stride = features.shape[2], features.shape[3], verdict.shape[3], base.shape[2]
        for y in share(turns, features.shape[1], 4):
            for x in range(width):
                said, detail = (y * width + x) * verdicts, (y * width + x) * channels + CUES + 4
                logits = load(pointer(verdict), said, 8)
                gates = 0.5 + 0.5 * logits / sqrt(1 + logits * logits)
                change = load(pointer(verdict), said + 8, sites)
                change = change + permute(gates, last_gates) * load(pointer(features), detail, sites)
                if channels > CUES + 4 + sites:
                    change = change + permute(gates, window_gates) * load(pointer(features), detail + sites, sites)
                at = side * (y * stride + x)
                picture = load_tile(pointer(base), at, stride, side, side) + change * (1 / FEATURE_GAIN)
                store_tile(pointer(out), at, stride, min(max(picture, 0), 1), side)

    return run


def compose(base: Tensor, features: Tensor, verdict: Tensor) -> Tensor:
    out = buffer(base, *base.shape)
    _compose_kernel(base.shape[1] // (BLOCK * features.shape[1]))(base, features, verdict, out)
    return out
