"""Fusion, one cell at a time; see `reference.fuse`."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import (
    Vector,
    advance,
    lane,
    load,
    load_tile,
    order,
    permute,
    pointer,
    scratch,
    splat,
    store,
    store_tile,
)
from stream_sr.kernels.cpu.tiles import Address, Array, Plane, bilinear_cell, cell, cell_mean, f32, patch, plane, split
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import BLOCK, CELL, CUES, FEATURE_GAIN, FusionWeights
from stream_sr.kernels.workspace import buffer

PIXELS = CELL * CELL


def _block_halves(lanes: np.ndarray) -> tuple[str, str]:
    """For a square of lane numbers: the orders that give its upper two blocks, and its lower two."""
    half = len(lanes) // 2
    upper, lower = lanes.reshape(2, half, 2, half).transpose(0, 2, 1, 3)
    return order(upper), order(lower)


UPPER, LOWER = _block_halves(np.arange(PIXELS).reshape(CELL, CELL))
BESIDE, BELOW = order(np.arange(PIXELS) ^ 1), order(np.arange(PIXELS) ^ CELL)


@helper
def _cubic(t: float) -> tuple[float, float, float, float]:
    a, one = f32(spec.CUBIC), f32(1)
    s = one - t
    before, after = a * t * s * s, a * s * t * t
    near = ((a + f32(2)) * t - (a + f32(3))) * t * t + one
    return before, near, one - before - near - after, after


@helper
def _octaves(noise: Plane, y: int, x: int, spare: Address) -> float:
    per_cell = f32(CELL / spec.NOISE_REGION)
    row, down = split((f32(y) + f32(0.5)) * per_cell - f32(0.5))
    column, across = split((f32(x) + f32(0.5)) * per_cell - f32(0.5))
    p, stride = patch(noise, row, column, 2, 2, spare)
    upper, lower = p[0] + across * (p[1] - p[0]), p[stride] + across * (p[stride + 1] - p[stride])
    return upper + down * (lower - upper)


@helper
def _visibility(error: Vector, valid: float, variance: float, texture: float, weights: Address) -> Vector:
    squared = error * error
    mismatch = (weights[0] * squared + weights[1] * cell_mean(squared)) * (f32(1) / (variance + weights[2] * texture))
    return valid / (1 + mismatch * mismatch)


@helper
def _kernel_weight(table: Address, down: float, across: float) -> float:
    return table[np.intp((down * down + across * across) * f32(2 * (spec.DISTANCE_BINS - 1)) + f32(0.5))]


@helper
def _store_block_means(out: Address, row_stride: int, channels: int, values: Vector) -> None:
    values = values + permute(values, BESIDE)
    values = (values + permute(values, BELOW)) * 0.25
    out[0], out[channels] = lane(values, 0), lane(values, 2)
    out[row_stride], out[row_stride + channels] = lane(values, 8), lane(values, 10)


@cache
def _fuse_kernel(scale: int, windowed: bool) -> Callable[..., None]:
    side, phases = CELL * scale, scale * scale
    sites, block_sites, patch_room = side * side, (BLOCK * scale) ** 2, (side + 3) ** 2
    rows_room = (side + 3) * side
    channels = spec.feature_channels(scale, window=windowed)
    upper, lower = _block_halves(np.arange(sites).reshape(side, side))
    by_phase = np.arange(sites).reshape(scale, scale, CELL, CELL).transpose(2, 0, 3, 1).reshape(side, side)
    phase_upper, phase_lower = _block_halves(by_phase)
    pixel_upper, pixel_lower = _block_halves(by_phase % PIXELS)
    first, second, last_column = (order(np.arange(k, CELL * side, scale)) for k in (0, 1, scale - 1))
    third = order(np.arange(min(2, scale - 1), CELL * side, scale))

    @kernel
    def run(
        turns: Turns, current: Array, base: Array, window: Array, last: Array, links: Array, noise: Array, table: Array,
        visibility: Array, age: Array, out: Array,
    ) -> None:  # fmt: skip
        height, width = current.shape[1], current.shape[2]
        row_stride, link_size = out.shape[2] * channels, links.shape[3] * links.shape[4]
        for y in share(turns, height // CELL, 1):
            spare, rows, carried = scratch(patch_room), scratch(rows_room), scratch(sites)
            totals, weight_sums = scratch(sites), scratch(sites)
            sites_y, sites_x, per_own = scratch(phases), scratch(phases), scratch(phases)
            for k in range(phases):
                sites_y[k], sites_x[k] = (k // scale + 0.5) / scale - 0.5, (k % scale + 0.5) / scale - 0.5
            for x in range(width // CELL):
                features = advance(pointer(out), 2 * y * row_stride + 2 * x * channels)
                link = advance(pointer(links), y * (width // CELL) + x)
                octaves = _octaves(plane(noise), y, x, spare)
                variance = f32((spec.NOISE_FLOOR * spec.LEVEL) ** 2) * math.exp(octaves * f32(math.log(4)))
                p, stride = patch(plane(current), CELL * y - 1, CELL * x - 1, CELL + 2, CELL + 2, spare)
                pixels, around = cell(p, stride + 1, stride), splat(0, PIXELS)
                for k in range(3):
                    around = around + cell(p, k, stride) + cell(p, stride + k, stride) + cell(p, 2 * stride + k, stride)
                contrast = pixels - around * (1 / 9)
                texture = cell_mean(contrast * contrast)
                store_tile(features, CUES, channels, permute(contrast * FEATURE_GAIN, UPPER), 4)
                store_tile(features, row_stride + CUES, channels, permute(contrast * FEATURE_GAIN, LOWER), 4)

                dy, dx, brightness, valid = link[0], link[link_size], link[2 * link_size], link[3 * link_size]
                (whole_y, down), (whole_x, across) = split(dy * f32(scale)), split(dx * f32(scale))
                p, stride = patch(
                    plane(last), side * y + whole_y - 1, side * x + whole_x - 1, side + 3, side + 3, spare
                )
                a, b, c, d = _cubic(across)
                for k in range(side + 3):
                    at = k * stride
                    line = a * load(p, at, side) + b * load(p, at + 1, side)
                    store(rows, k * side, line + c * load(p, at + 2, side) + d * load(p, at + 3, side))
                a, b, c, d = _cubic(down)
                for k in range(side):
                    at = k * side
                    line = brightness + a * load(rows, at, side) + b * load(rows, at + side, side)
                    store(carried, at, line + c * load(rows, at + 2 * side, side) + d * load(rows, at + 3 * side, side))
                columns = load_tile(carried, 0, scale * side, CELL, side)
                for k in range(1, scale):
                    columns = columns + load_tile(carried, k * side, scale * side, CELL, side)
                pooled = permute(columns, first) + permute(columns, second)
                if scale > 2:
                    pooled = pooled + permute(columns, third)
                if scale > 3:
                    pooled = pooled + permute(columns, last_column)
                seen = _visibility(pooled * (1 / phases) - pixels, valid, variance, texture, pointer(visibility))
                enlarged = load_tile(pointer(base), side * (y * width * scale + x), width * scale, side, side)
                detail, gain, at = load(carried, 0, sites) - enlarged, seen * FEATURE_GAIN, CUES + 4
                store_tile(features, at, channels, permute(detail, upper) * permute(gain, pixel_upper), block_sites)
                at += row_stride
                store_tile(features, at, channels, permute(detail, lower) * permute(gain, pixel_lower), block_sites)

                speed = dy * dy + dx * dx
                for at in (0, channels, row_stride, row_stride + channels):
                    features[at] = octaves * f32(1 / spec.NOISE_OCTAVES)
                    features[at + 1], features[at + 2] = valid * speed / (speed + f32(spec.MOVING_PX2)), 0
                _store_block_means(advance(features, 3), row_stride, channels, seen)
                if not windowed:
                    continue

                # The sums start from the current frame and are kept in units of its own weight.
                table_row = np.intp(octaves * f32((spec.NOISE_BINS - 1) / spec.NOISE_OCTAVES) + f32(0.5))
                by_distance = advance(pointer(table), table_row * spec.DISTANCE_BINS)
                for k in range(phases):
                    store(totals, k * PIXELS, pixels)
                    store(weight_sums, k * PIXELS, splat(1, PIXELS))
                    per_own[k] = f32(1) / _kernel_weight(by_distance, sites_y[k], sites_x[k])
                for older in range(window.shape[1]):
                    dy, dx, brightness, valid = link[0], link[link_size], link[2 * link_size], link[3 * link_size]
                    link = advance(link, 4 * link_size)
                    (whole_y, down), (whole_x, across) = split(dy), split(dx)
                    frame = advance(pointer(window), older * height * width), height, width
                    p, stride = patch(frame, CELL * y + whole_y, CELL * x + whole_x, CELL + 1, CELL + 1, spare)
                    error = bilinear_cell(p, stride, down, across) + brightness - pixels
                    seen = _visibility(error, valid * age[older], variance, texture, advance(pointer(visibility), 3))
                    for k in range(phases):
                        to_y, to_x = down + sites_y[k], across + sites_x[k]
                        next_row, next_column = np.floor(to_y + f32(0.5)), np.floor(to_x + f32(0.5))
                        weight = seen * (_kernel_weight(by_distance, to_y - next_row, to_x - next_column) * per_own[k])
                        nearest = cell(p, np.intp(next_row) * stride + np.intp(next_column), stride) + brightness
                        store(totals, k * PIXELS, load(totals, k * PIXELS, PIXELS) + weight * nearest)
                        store(weight_sums, k * PIXELS, load(weight_sums, k * PIXELS, PIXELS) + weight)
                earlier = splat(1, PIXELS)
                for k in range(phases):
                    own = 1 / load(weight_sums, k * PIXELS, PIXELS)
                    store(totals, k * PIXELS, load(totals, k * PIXELS, PIXELS) * own)
                    earlier = earlier - own * (1 / phases)
                _store_block_means(advance(features, 2), row_stride, channels, earlier)
                fused, at = load(totals, 0, sites), CUES + 4 + block_sites
                enlarged = load_tile(pointer(base), side * (y * width * scale + x), width * scale, side, side)
                half = (permute(fused, phase_upper) - permute(enlarged, upper)) * FEATURE_GAIN
                store_tile(features, at, channels, half, block_sites)
                half = (permute(fused, phase_lower) - permute(enlarged, lower)) * FEATURE_GAIN
                store_tile(features, row_stride + at, channels, half, block_sites)

    return run


def fuse(
    current: Tensor, base: Tensor, window: Tensor, last: Tensor, links: Tensor, noise: Tensor, weights: FusionWeights
) -> Tensor:
    scale, windowed = base.shape[1] // current.shape[1], window.shape[1] > 0
    out = buffer(current, 1, *spec.cells(current, BLOCK), spec.feature_channels(scale, window=windowed))
    _fuse_kernel(scale, windowed)(current, base, window, last, links, noise, *weights, out)
    return out
