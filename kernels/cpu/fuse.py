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
    pool,
    scratch,
    splat,
    store,
    store_tile,
)
from stream_sr.kernels.cpu.tiles import (
    Address,
    Array,
    Plane,
    bilinear_square,
    cell,
    cell_mean,
    f32,
    patch,
    plane,
    split,
    to_int,
)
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
    return valid / (1 + mismatch * mismatch * (1 + spec.VISIBILITY_CUTOFF * mismatch * mismatch))


@helper
def _kernel_weight(table: Address, down: float, across: float) -> float:
    return table[to_int((down * down + across * across) * f32(2 * (spec.DISTANCE_BINS - 1)) + f32(0.5))]


@helper
def _store_block_means(out: Address, row_stride: int, channels: int, values: Vector) -> None:
    values = values + permute(values, BESIDE)
    values = (values + permute(values, BELOW)) * 0.25
    out[0], out[channels] = lane(values, 0), lane(values, 2)
    out[row_stride], out[row_stride + channels] = lane(values, 8), lane(values, 10)


@helper
def _read_link(link: Address, size: int) -> tuple[float, float, float, float]:
    return link[0], link[size], link[2 * size], link[3 * size]


@helper
def _pixels_and_contrast(current: Plane, y: int, x: int, spare: Address) -> tuple[Vector, Vector]:
    p, stride = patch(current, y - 1, x - 1, CELL + 2, CELL + 2, spare)
    pixels, around = cell(p, stride + 1, stride), splat(0, PIXELS)
    for k in range(3):
        around = around + cell(p, k, stride) + cell(p, stride + k, stride) + cell(p, 2 * stride + k, stride)
    return pixels, pixels - around * (1 / 9)


@helper
def _filter_rows(source: Address, rows: int, per_row: int, per_tap: int, t: float, side: int, out: Address) -> None:
    a, b, c, d = _cubic(t)
    for k in range(rows):
        at = k * per_row
        line = a * load(source, at, side) + b * load(source, at + per_tap, side)
        line = line + c * load(source, at + 2 * per_tap, side) + d * load(source, at + 3 * per_tap, side)
        store(out, k * side, line)


@helper
def _carry(last: Plane, y: int, x: int, dy: float, dx: float, side: int, spare: Address, out: Address) -> None:
    """A square of the last output, moved by cubic interpolation. `out` has room for three more rows."""
    (whole_y, down), (whole_x, across) = split(dy), split(dx)
    p, stride = patch(last, y + whole_y - 1, x + whole_x - 1, side + 3, side + 3, spare)
    _filter_rows(p, side + 3, stride, 1, across, side, out)
    _filter_rows(out, side, side, side, down, side, out)


@helper
def _add_nearest(
    p: Address, stride: int, down: float, across: float, brightness: float, visible: Vector,
    table: Address, sites: Address, phases: int, totals: Address, weight_sums: Address,
) -> None:  # fmt: skip
    """Add to each phase's sums the nearest pixels of one earlier frame, whose 5x5 patch is `p`."""
    for k in range(phases):
        to_y, to_x = down + sites[3 * k], across + sites[3 * k + 1]
        row, column = np.floor(to_y + f32(0.5)), np.floor(to_x + f32(0.5))
        weight = visible * (_kernel_weight(table, to_y - row, to_x - column) * sites[3 * k + 2])
        nearest = cell(p, to_int(row) * stride + to_int(column), stride) + brightness
        store(totals, k * PIXELS, load(totals, k * PIXELS, PIXELS) + weight * nearest)
        store(weight_sums, k * PIXELS, load(weight_sums, k * PIXELS, PIXELS) + weight)


@helper
def _normalise(totals: Address, weight_sums: Address, phases: int) -> Vector:
    """Divide the totals in place. Returns each pixel's share of earlier frames."""
    earlier = splat(1, PIXELS)
    for k in range(phases):
        own = 1 / load(weight_sums, k * PIXELS, PIXELS)
        store(totals, k * PIXELS, load(totals, k * PIXELS, PIXELS) * own)
        earlier = earlier - own * (1 / phases)
    return earlier


@cache
def _fuse_kernel(scale: int, windowed: bool) -> Callable[..., None]:
    side, phases, channels = CELL * scale, scale * scale, spec.feature_channels(scale, window=windowed)
    area, block_area, patch_room, sites_room = side * side, (BLOCK * scale) ** 2, (side + 3) ** 2, 3 * phases
    upper, lower = _block_halves(np.arange(area).reshape(side, side))
    by_phase = np.arange(area).reshape(scale, scale, CELL, CELL).transpose(2, 0, 3, 1).reshape(side, side)
    phase_upper, phase_lower = _block_halves(by_phase)
    pixel_upper, pixel_lower = _block_halves(by_phase % PIXELS)
    ones = order(np.ones(scale, int))

    @kernel
    def run(
        turns: Turns, current: Array, base: Array, window: Array, last: Array, links: Array, noise: Array, table: Array,
        visibility: Array, age: Array, out: Array,
    ) -> None:  # fmt: skip
        height, width = current.shape[1], current.shape[2]
        row_stride, link_size = out.shape[2] * channels, links.shape[3] * links.shape[4]
        spare, carried, totals, weight_sums = scratch(patch_room), scratch(patch_room), scratch(area), scratch(area)
        sites = scratch(sites_room)  # For each phase: its y and x in the pixel, and 1 / the current frame's weight.
        for k in range(phases):
            sites[3 * k], sites[3 * k + 1] = (k // scale + 0.5) / scale - 0.5, (k % scale + 0.5) / scale - 0.5
        for y in share(turns, height // CELL, 1):
            for x in range(width // CELL):
                top = advance(pointer(out), BLOCK * (y * row_stride + x * channels))
                bottom, link = advance(top, row_stride), advance(pointer(links), y * (width // CELL) + x)
                enlarged = advance(pointer(base), side * (y * width * scale + x))
                octaves = _octaves(plane(noise), y, x, spare)
                variance = f32(spec.FLOOR_VARIANCE) * math.exp(octaves * f32(math.log(4)))
                pixels, contrast = _pixels_and_contrast(plane(current), CELL * y, CELL * x, spare)
                texture = cell_mean(contrast * contrast)
                store_tile(top, CUES, channels, permute(contrast * FEATURE_GAIN, UPPER), 4)
                store_tile(bottom, CUES, channels, permute(contrast * FEATURE_GAIN, LOWER), 4)

                dy, dx, brightness, valid = _read_link(link, link_size)
                _carry(plane(last), side * y, side * x, dy * f32(scale), dx * f32(scale), side, spare, carried)
                error = pool(load(carried, 0, area), side, ones, ones) * (1 / phases) + brightness - pixels
                seen = _visibility(error, valid, variance, texture, pointer(visibility))
                detail = load(carried, 0, area) + brightness - load_tile(enlarged, 0, width * scale, side, side)
                gain, at = seen * FEATURE_GAIN, CUES + 4
                store_tile(top, at, channels, permute(detail, upper) * permute(gain, pixel_upper), block_area)
                store_tile(bottom, at, channels, permute(detail, lower) * permute(gain, pixel_lower), block_area)
                speed = dy * dy + dx * dx
                for at in (0, channels, row_stride, row_stride + channels):
                    top[at] = octaves * f32(1 / spec.NOISE_OCTAVES)
                    top[at + 1], top[at + 2] = valid * speed / (speed + f32(spec.MOVING_PX2)), 0
                _store_block_means(advance(top, 3), row_stride, channels, seen)
                if not windowed:
                    continue

                # The sums start from the current frame, and are kept in units of its own weight.
                table_row = to_int(octaves * f32((spec.NOISE_BINS - 1) / spec.NOISE_OCTAVES) + f32(0.5))
                by_distance = advance(pointer(table), table_row * spec.DISTANCE_BINS)
                for k in range(phases):
                    store(totals, k * PIXELS, pixels)
                    store(weight_sums, k * PIXELS, splat(1, PIXELS))
                    sites[3 * k + 2] = f32(1) / _kernel_weight(by_distance, sites[3 * k], sites[3 * k + 1])
                for older in range(window.shape[1]):
                    dy, dx, brightness, valid = _read_link(advance(link, 4 * older * link_size), link_size)
                    (whole_y, down), (whole_x, across) = split(dy), split(dx)
                    frame = advance(pointer(window), older * height * width), height, width
                    p, stride = patch(frame, CELL * y + whole_y, CELL * x + whole_x, CELL + 1, CELL + 1, spare)
                    error = bilinear_square(p, stride, down, across, CELL) + brightness - pixels
                    seen = _visibility(error, valid * age[older], variance, texture, advance(pointer(visibility), 3))
                    _add_nearest(
                        p, stride, down, across, brightness, seen, by_distance, sites, phases, totals, weight_sums
                    )
                _store_block_means(advance(top, 2), row_stride, channels, _normalise(totals, weight_sums, phases))
                fused, plain = load(totals, 0, area), load_tile(enlarged, 0, width * scale, side, side)
                at = CUES + 4 + block_area
                store_tile(
                    top, at, channels, (permute(fused, phase_upper) - permute(plain, upper)) * FEATURE_GAIN, block_area
                )
                store_tile(
                    bottom,
                    at,
                    channels,
                    (permute(fused, phase_lower) - permute(plain, lower)) * FEATURE_GAIN,
                    block_area,
                )

    return run


def fuse(
    current: Tensor, base: Tensor, window: Tensor, last: Tensor, links: Tensor, noise: Tensor, weights: FusionWeights
) -> Tensor:
    scale, windowed = base.shape[1] // current.shape[1], window.shape[1] > 0
    out = buffer(current, 1, *spec.cells(current, BLOCK), spec.feature_channels(scale, window=windowed))
    _fuse_kernel(scale, windowed)(current, base, window, last, links, noise, *weights, out)
    return out
