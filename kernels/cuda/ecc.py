"""Global motion; see `reference.register`."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import CELL, Value, any_size, clamp, place, tiles
from stream_sr.kernels.cuda.patches import read_moved, read_patch
from stream_sr.kernels.spec import MOTION_SIZE, Grid
from stream_sr.kernels.workspace import buffer

DAMPING, FLAT = tl.constexpr(spec.ECC_DAMPING), tl.constexpr(spec.ECC_FLAT)
PIXELS, MAX_PARTS = 32, 256  # Short dot products keep the latency low on the small levels that seed the flow.


@triton.jit
def _displacement(m: Value, v: Value, u: Value, step: Value) -> Value:
    tilt = tl.load(m + 6) * v + tl.load(m + 7) * u
    unit = 1 / (tl.maximum(1 + tilt, 0.25) * step)
    dy = tl.load(m) + tl.load(m + 2) * v + tl.load(m + 3) * u - tilt * v
    dx = tl.load(m + 1) + tl.load(m + 4) * v + tl.load(m + 5) * u - tilt * u
    return dy * unit, dx * unit


@any_size
def _gram(
    current: Value, previous: Value, motion: Value, grams: Value, height: Value, width: Value,
    top: Value, left: Value, step: Value, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    k, gram = tl.arange(0, 16)[None, :], tl.zeros((16, 16), tl.float32)
    first = tl.program_id(0) * PIXELS
    while first < height * width:
        index = first + tl.arange(0, PIXELS)[:, None]
        y, x = index // width, index % width
        v, u = top + step * y, left + step * x
        dy, dx = _displacement(motion, v, u, step)
        inside = (y < height) & (y + dy >= -0.5) & (y + dy <= height - 0.5) & (x + dx >= -0.5) & (x + dx <= width - 0.5)
        near = read_patch(current, y - 1, x - 1, height, width, 3, 3)
        gy, gx = (near[2][1] - near[0][1]) * 0.5, (near[1][2] - near[1][0]) * 0.5
        slope = tl.where(k >= 6, -(gy * v + gx * u), tl.where((k == 1) | (k >= 4), gx, gy))
        basis = slope * tl.where(k < 2, 1.0, tl.where(k % 2 == 0, v, u))
        basis = tl.where(k == 8, read_moved(previous, y, x, dy, dx, height, width, 1)[0][0] - 0.5, basis)
        basis = tl.where(k == 9, near[1][1] - 0.5, tl.where(k == 10, 1.0, basis))
        basis = tl.where(inside & (k <= 10), basis, 0.0)
        gram = tl.dot(tl.trans(basis), basis, gram, input_precision="ieee")
        first += tl.num_programs(0) * PIXELS
    tl.store(grams + tl.program_id(0) * 256 + tl.arange(0, 16)[:, None] * 16 + k, gram)


@triton.jit
def _pick(matrix: Value, chosen: Value, AXIS: tl.constexpr) -> Value:
    """The row or column that `chosen` marks."""
    return tl.sum(tl.where(chosen, matrix, 0.0), AXIS, keep_dims=True)


@triton.jit(do_not_specialize=["parts", "free"])
def _update(grams: Value, motion: Value, out: Value, parts: Value, step: Value, free: Value) -> None:
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    gram, first = tl.zeros((16, 16), tl.float32), 0
    while first < parts:
        for k in tl.static_range(8):
            at = (first + k) * 256 + i * 16 + j
            gram += tl.load(grams + at, mask=at < parts * 256, other=0.0)
        first += 8
    sums = _pick(gram, j == 10, 1)
    seen = _pick(sums, i == 10, 0)
    system = (gram - sums * _pick(gram, i == 10, 0) / (seen + 1e-3)) / (seen + 1e-3)
    system = tl.where(((i < free) | (i >= 8)) & ((j < free) | (j >= 8)), system, 0.0)
    diagonal = _pick(system, i == j, 1) + FLAT
    together = _pick(_pick(system, j == 9, 1), i == 8, 0) + FLAT
    correlation = tl.where(seen > 0, together * tl.rsqrt(_pick(diagonal, i == 8, 0) * _pick(diagonal, i == 9, 0)), 0.0)
    system = tl.where(i == j, system * (1 + DAMPING) + 1e-7, system)
    for k in tl.static_range(9):
        row = _pick(system, i == k, 0)
        row = row / _pick(row, j == k, 1)
        system = tl.where(i == k, row, system - _pick(system, j == k, 1) * row)
    moved = tl.load(motion + i, mask=i < 8, other=0.0) + clamp(_pick(system, j == 9, 1), -2.0, 2.0) * step
    tl.store(out + i, tl.where(i < 8, moved, correlation), mask=i < 9)


def ecc_step(current: Tensor, previous: Tensor, motion: Tensor, grid: Grid, free: int) -> Tensor:
    parts = min(MAX_PARTS, triton.cdiv(current.numel(), PIXELS))
    grams, out = buffer(motion, parts, 16, 16), buffer(motion, 1, MOTION_SIZE)
    common.launch(
        _gram, (parts,), current, previous, motion, grams, *current.shape[1:], *grid, PIXELS=PIXELS, num_warps=1
    )
    common.launch(_update, (1,), grams, motion, out, parts, grid.step, free, num_warps=1)
    return out


@any_size
def _rigid_flow(motion: Value, out: Value, height: Value, width: Value, top: Value, left: Value, step: Value) -> None:
    y, x, inside = place(width)
    v, u = top + step * (CELL * y + (CELL - 1) / 2), left + step * (CELL * x + (CELL - 1) / 2)
    dy, dx = _displacement(motion, v, u, step)
    out += y * width + x
    tl.store(out, dy, mask=inside)
    tl.store(out + height * width, dx, mask=inside)
    tl.store(out + 2 * height * width, 0.0, mask=inside)


def rigid_flow(image: Tensor, motion: Tensor, grid: Grid) -> Tensor:
    shape = spec.cells(image)
    out = buffer(image, 1, 3, *shape)
    common.launch(_rigid_flow, tiles(*shape), motion, out, *shape, *grid)
    return out
