"""The noise estimate and fusion; see `reference.fuse`."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import CELL, NET_DTYPE, Value, cell_mean, clamp, read, read_moved, split, tiles
from stream_sr.kernels.spec import FusionWeights
from stream_sr.kernels.workspace import buffer

REGION, PATCH = tl.constexpr(spec.NOISE_REGION), tl.constexpr(spec.NOISE_PATCH)
FLOOR, OCTAVES = tl.constexpr(spec.NOISE_FLOOR * spec.LEVEL), tl.constexpr(spec.NOISE_OCTAVES)
NOISE_BINS, DISTANCE_BINS = tl.constexpr(spec.NOISE_BINS), tl.constexpr(spec.DISTANCE_BINS)
GAIN, CUES = tl.constexpr(spec.FEATURE_GAIN), tl.constexpr(spec.CUES)
CUBIC, MOVING = tl.constexpr(spec.CUBIC), tl.constexpr(spec.MOVING_PX2)
PRIOR, CUTOFF = tl.constexpr(spec.NOISE_PRIOR), tl.constexpr(spec.VISIBILITY_CUTOFF)
FUSE_CELLS, FUSE_WARPS = 2, 1


@triton.jit
def _estimate_noise(image: Value, out: Value, height: Value, width: Value) -> None:
    per_side: tl.constexpr = REGION // PATCH
    patch, pixel = tl.arange(0, per_side * per_side)[:, None], tl.arange(0, PATCH * PATCH)[None, :]
    y = tl.program_id(1) * REGION + patch // per_side * PATCH + pixel // PATCH
    x = tl.program_id(0) * REGION + patch % per_side * PATCH + pixel % PATCH
    response = tl.zeros((y + x).shape, tl.float32)
    for k in tl.static_range(9):
        weight = (1 - 3 * (k // 3 % 2)) * (1 - 3 * (k % 3 % 2))
        response += weight * read(image, y + (k // 3 - 1), x + (k % 3 - 1), height, width)
    energy = tl.sum(response * response, 1) * (1 / (36 * FLOOR * FLOOR * PATCH * PATCH))
    counts, prior = energy / (energy + 1), PRIOR * per_side * per_side
    variance = (tl.sum(counts) + prior) / (tl.sum(counts / (energy + 1)) + prior)
    tl.store(out + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), clamp(tl.log2(variance) / 2, 0.0, OCTAVES))


def estimate_noise(image: Tensor) -> Tensor:
    shape = spec.cells(image, spec.NOISE_REGION)
    out = buffer(image, 1, *shape)
    common.launch(_estimate_noise, shape[::-1], image, out, *image.shape[1:])
    return out


@triton.jit
def _cubic(t: Value) -> Value:
    s = 1 - t
    before, after, near = CUBIC * t * s * s, CUBIC * s * t * t, ((CUBIC + 2) * t - (CUBIC + 3)) * t * t + 1
    return before, near, 1 - before - near - after, after


@triton.jit
def _link(links: Value, size: Value) -> Value:
    return tl.load(links), tl.load(links + size), tl.load(links + 2 * size), tl.load(links + 3 * size)


@triton.jit
def _visibility(error: Value, variance: Value, texture: Value, weights: Value) -> Value:
    squared = error * error
    mismatch = tl.load(weights) * squared + tl.load(weights + 1) * cell_mean(squared)
    mismatch = mismatch / (variance + tl.load(weights + 2) * texture)
    return 1 / (1 + mismatch * mismatch * (1 + CUTOFF * mismatch * mismatch))


@triton.jit
def _kernel_weight(table: Value, down: Value, across: Value) -> Value:
    column = ((down * down + across * across) * (2 * (DISTANCE_BINS - 1)) + 0.5).to(tl.int32)
    return tl.load(table + tl.minimum(column, DISTANCE_BINS - 1))


@triton.jit
def _block_mean(values: Value, CELLS: tl.constexpr) -> Value:
    """(CELLS, 16, 1) to (CELLS, 4, 1): each four pixels in a row are one block."""
    return tl.sum(tl.reshape(values, (CELLS, 4, 4)), 2, keep_dims=True) * 0.25


@triton.jit
def _fuse(
    current: Value, base: Value, window: Value, last: Value, links: Value, noise: Value, table: Value,
    visibility: Value, age: Value, out: Value, height: Value, width: Value,
    SCALE: tl.constexpr, PHASES: tl.constexpr, WINDOW: tl.constexpr, CHANNELS: tl.constexpr, CELLS: tl.constexpr,
) -> None:  # fmt: skip
    """Axis 0 runs over cells, axis 1 over a cell's pixels block by block, axis 2 over a pixel's output sites."""
    columns, row = width // CELL, tl.program_id(1)
    # Programs past the last cell, and phases past the last site, repeat it and store the same values again.
    column = tl.minimum(tl.program_id(0) * CELLS + tl.arange(0, CELLS), columns - 1)[:, None, None]
    pixel, phase = tl.arange(0, 16)[None, :, None], tl.arange(0, PHASES)[None, None, :]
    site = tl.minimum(phase, SCALE * SCALE - 1)
    per_site = tl.where(phase < SCALE * SCALE, 1 / (SCALE * SCALE), 0.0)
    y, x = CELL * row + pixel // 8 * 2 + pixel // 2 % 2, CELL * column + pixel // 4 % 2 * 2 + pixel % 2
    large_y, large_x = y * SCALE + site // SCALE, x * SCALE + site % SCALE
    features = out + (y // 2 * (width // 2) + x // 2) * CHANNELS
    details = features + CUES + 4 + large_y % (2 * SCALE) * (2 * SCALE) + large_x % (2 * SCALE)

    noise_y, noise_x = (row + 0.5) * (CELL / REGION) - 0.5, (column + 0.5) * (CELL / REGION) - 0.5
    octaves = read_moved(noise, 0, 0, noise_y, noise_x, tl.cdiv(height, REGION), tl.cdiv(width, REGION))
    variance = FLOOR * FLOOR * tl.exp2(2 * octaves)
    pixels = tl.load(current + y * width + x)
    contrast = pixels
    for k in tl.static_range(9):
        contrast -= read(current, y + (k // 3 - 1), x + (k % 3 - 1), height, width) * (1 / 9)
    texture = cell_mean(contrast * contrast)
    tl.store(features + CUES + pixel % 4, contrast * GAIN)

    links, size = links + row * columns + column, height // CELL * columns
    dy, dx, brightness, valid = _link(links, size)
    speed = dy * dy + dx * dx
    moving = valid * speed / (speed + MOVING)
    whole_y, down = split(dy * SCALE)
    whole_x, across = split(dx * SCALE)
    taps_y, taps_x = _cubic(down), _cubic(across)
    enlarged = tl.load(base + large_y * (width * SCALE) + large_x)
    carried = tl.zeros_like(enlarged) + brightness
    for i in tl.static_range(4):
        line = tl.zeros_like(enlarged)
        for j in tl.static_range(4):
            line += taps_x[j] * read(
                last, large_y + whole_y + (i - 1), large_x + whole_x + (j - 1), height * SCALE, width * SCALE
            )
        carried += taps_y[i] * line
    seen = valid * _visibility(tl.sum(carried * per_site, 2, keep_dims=True) - pixels, variance, texture, visibility)
    tl.store(details, seen * GAIN * (carried - enlarged))

    earlier = tl.zeros_like(pixels)
    if WINDOW > 0:
        table += (octaves * ((NOISE_BINS - 1) / OCTAVES) + 0.5).to(tl.int32) * DISTANCE_BINS
        site_y, site_x = (site // SCALE + 0.5) / SCALE - 0.5, (site % SCALE + 0.5) / SCALE - 0.5
        own = _kernel_weight(table, site_y, site_x)
        total, weight_sum = own * pixels, own + tl.zeros_like(pixels)
        for k in tl.static_range(WINDOW):
            dy, dx, brightness, valid = _link(links + 4 * k * size, size)
            frame = window + k * height * width
            error = read_moved(frame, y, x, dy, dx, height, width) + brightness - pixels
            visible = valid * tl.load(age + k) * _visibility(error, variance, texture, visibility + 3)
            near_y, near_x = tl.floor(dy + site_y + 0.5), tl.floor(dx + site_x + 0.5)
            weight = visible * _kernel_weight(table, dy + site_y - near_y, dx + site_x - near_x)
            total += weight * (
                read(frame, y + near_y.to(tl.int32), x + near_x.to(tl.int32), height, width) + brightness
            )
            weight_sum += weight
        tl.store(details + 4 * SCALE * SCALE, (total / weight_sum - enlarged) * GAIN)
        earlier = 1 - tl.sum(own / weight_sum * per_site, 2, keep_dims=True)

    block, cue = tl.arange(0, 4)[None, :, None], tl.arange(0, CUES)[None, None, :]
    means = tl.where(cue == 2, _block_mean(earlier, CELLS), _block_mean(seen, CELLS))
    cues = tl.where(cue == 0, octaves / OCTAVES, tl.where(cue == 1, moving, means))
    tl.store(out + ((2 * row + block // 2) * (width // 2) + 2 * column + block % 2) * CHANNELS + cue, cues)


def fuse(
    current: Tensor, base: Tensor, window: Tensor, last: Tensor, links: Tensor, noise: Tensor, weights: FusionWeights
) -> Tensor:
    scale, depth = base.shape[1] // current.shape[1], window.shape[1]
    channels = spec.feature_channels(scale, window=depth > 0)
    out = buffer(current, 1, *spec.cells(current, spec.BLOCK), channels, dtype=NET_DTYPE)
    common.launch(
        _fuse,
        tiles(*spec.cells(current), 1, FUSE_CELLS),
        *(current, base, window, last, links, noise, *weights, out, *current.shape[1:]),
        SCALE=scale,
        PHASES=triton.next_power_of_2(scale * scale),
        WINDOW=depth,
        CHANNELS=channels,
        CELLS=FUSE_CELLS,
        num_warps=FUSE_WARPS if scale == 2 else 4,
    )
    return out
