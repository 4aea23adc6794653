"""The restored picture, one block at a time; see `reference.restore`."""

from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from stream_sr.kernels.cpu.jit import kernel
from stream_sr.kernels.cpu.simd import load, load_tile, order, permute, pointer, pool, sqrt, store_tile
from stream_sr.kernels.cpu.tiles import Array
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import BLOCK, CUES, FEATURE_GAIN, GATES
from stream_sr.kernels.workspace import buffer


@cache
def _compose_kernel(scale: int) -> Callable[..., None]:
    side = BLOCK * scale
    sites = side * side
    pixel = np.arange(4).reshape(2, 2).repeat(scale, 0).repeat(scale, 1)
    to_sites, ones = order(pixel), order(np.ones(scale, int))
    on_last, on_window, on_mismatch, on_slope = (order(np.arange(4) + 4 * gate) for gate in range(GATES))
    gate_lanes = 4 * GATES

    @kernel
    def run(turns: Turns, base: Array, features: Array, verdict: Array, out: Array) -> None:
        width, channels, verdicts, stride = features.shape[2], features.shape[3], verdict.shape[3], base.shape[2]
        for y in share(turns, features.shape[1], 4):
            for x in range(width):
                said, detail = (y * width + x) * verdicts, (y * width + x) * channels + CUES + 4
                logits = load(pointer(verdict), said, gate_lanes)
                gates, at = logits / sqrt(1 + logits * logits), side * (y * stride + x)
                plain, last = load_tile(pointer(base), at, stride, side, side), load(pointer(features), detail, sites)
                slope = permute(gates, on_slope) * FEATURE_GAIN
                means = permute(gates, on_mismatch) * pool(last, side, ones, ones) - slope * pool(
                    plain, side, ones, ones
                )
                change = load(pointer(verdict), said + gate_lanes, sites) + permute(means * (4 / sites), to_sites)
                change = change + permute(slope, to_sites) * plain
                change = change + permute(0.5 + 0.5 * permute(gates, on_last), to_sites) * last
                if channels > CUES + 4 + sites:
                    fused = load(pointer(features), detail + sites, sites)
                    change = change + permute(0.5 + 0.5 * permute(gates, on_window), to_sites) * fused
                store_tile(pointer(out), at, stride, min(max(plain + change * (1 / FEATURE_GAIN), 0), 1), side)

    return run


def compose(base: Tensor, features: Tensor, verdict: Tensor) -> Tensor:
    out = buffer(base, *base.shape)
    _compose_kernel(base.shape[1] // (BLOCK * features.shape[1]))(base, features, verdict, out)
    return out
