"""The noise estimate, and the filter that uses it; see `reference.fuse` and `reference.planes`."""

import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.cells import thread_mean
from stream_sr.kernels.cuda.common import THREADS, Value, any_size, clamp, place, read, tiles
from stream_sr.kernels.cuda.patches import filter_both, pool, read_patch, take_contrast
from stream_sr.kernels.workspace import buffer

REGION, PATCH = tl.constexpr(spec.NOISE_REGION), tl.constexpr(spec.NOISE_PATCH)
FLOOR_VARIANCE, TINY_VARIANCE = tl.constexpr(spec.FLOOR_VARIANCE), tl.constexpr(spec.TINY_VARIANCE)
OCTAVES, PRIOR = tl.constexpr(spec.NOISE_OCTAVES), tl.constexpr(spec.NOISE_PRIOR)


@any_size
def _estimate_noise(image: Value, out: Value, height: Value, width: Value) -> None:
    """A program takes a region, and each four of its threads the quarters of a patch."""
    side: tl.constexpr = PATCH // 2
    per_side: tl.constexpr = REGION // PATCH
    tl.static_assert(4 * per_side * per_side == THREADS)
    thread = tl.arange(0, THREADS)
    y = tl.program_id(1) * REGION + thread // 4 // per_side * PATCH + thread // 2 % 2 * side
    x = tl.program_id(0) * REGION + thread // 4 % per_side * PATCH + thread % 2 * side
    response = filter_both(read_patch(image, y - 1, x - 1, height, width, side + 2, side + 2), (1, -2, 1), (1, -2, 1))
    energy = thread_mean(pool([[value * value for value in line] for line in response], side)[0], 4)
    energy *= 1 / (36 * FLOOR_VARIANCE)
    counts = energy / (energy + 1)
    variance = (tl.sum(counts) + PRIOR * THREADS) / (tl.sum(counts / (energy + 1)) + PRIOR * THREADS)
    tl.store(out + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), clamp(tl.log2(variance) / 2, 0.0, OCTAVES))


def estimate_noise(image: Tensor) -> Tensor:
    shape = spec.cells(image, spec.NOISE_REGION)
    out = buffer(image, 1, *shape)
    common.launch(_estimate_noise, shape[::-1], image, out, *image.shape[1:])
    return out


@any_size
def _denoise(image: Value, octaves: Value, out: Value, height: Value, width: Value) -> None:
    y, x, inside = place(width)
    near = read_patch(image, y - 2, x - 2, height, width, 5, 5)
    detail = take_contrast(near)
    # Past an edge it is the detail that repeats, so there the middle tap takes the outer one's weight.
    up, down = tl.where(y > 0, 1.0, 0.0), tl.where(y < height - 1, 1.0, 0.0)
    left, right = tl.where(x > 0, 1.0, 0.0), tl.where(x < width - 1, 1.0, 0.0)
    squares = [[value * value for value in line] for line in detail]
    energy = filter_both(squares, (up, 3 - up - down, down), (left, 3 - left - right, right))[0][0] * (1 / 9)
    level = read(octaves, y // REGION, x // REGION, tl.cdiv(height, REGION), tl.cdiv(width, REGION))
    share = FLOOR_VARIANCE * (tl.exp2(2 * level) - 1) / (energy + TINY_VARIANCE)
    tl.store(out + y * width + x, near[2][2] - detail[1][1] * tl.minimum(share, 1.0), mask=inside)


def denoise(image: Tensor, octaves: Tensor) -> Tensor:
    out = buffer(image, *image.shape)
    common.launch(_denoise, tiles(*image.shape[1:]), image, octaves, out, *image.shape[1:])
    return out
