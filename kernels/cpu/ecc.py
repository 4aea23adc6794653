"""Global motion; see `reference.register`."""

import math

import numpy as np
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cpu.jit import helper, kernel, serial
from stream_sr.kernels.cpu.simd import load, pointer, scratch, store
from stream_sr.kernels.cpu.tiles import Address, Array, patch, plane, split
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import CELL, MOTION_SIZE, Grid
from stream_sr.kernels.workspace import buffer

BANDS = 16  # Fixed, so that the sums do not depend on the number of threads.


@helper
def _displacement(m: Address, v: float, u: float, step: float) -> tuple[float, float]:
    tilt = m[6] * v + m[7] * u
    unit = 1 / (max(1 + tilt, 0.25) * step)
    return (m[0] + m[2] * v + m[3] * u - tilt * v) * unit, (m[1] + m[4] * v + m[5] * u - tilt * u) * unit


@serial
def _update(grams: Array, motion: Array, step: float, free: int, out: Array) -> None:
    gram, system = np.zeros((11, 11)), np.zeros((10, 10))
    for band in range(BANDS):
        for i in range(11):
            for j in range(11):
                gram[i, j] += grams[band, i, j]
    count = gram[10, 10] + 1e-3
    for i in range(10):
        for j in range(10):
            if (i < free or i >= 8) and (j < free or j >= 8):
                system[i, j] = (gram[i, j] - gram[i, 10] * gram[10, j] / count) / count
    spread = (system[8, 8] + spec.ECC_FLAT) * (system[9, 9] + spec.ECC_FLAT)
    out[8] = (system[8, 9] + spec.ECC_FLAT) / math.sqrt(spread) if gram[10, 10] > 0 else 0.0
    for i in range(9):
        system[i, i] = system[i, i] * (1 + spec.ECC_DAMPING) + 1e-7
    for k in range(9):
        for i in range(9):
            factor = system[i, k] / system[k, k] if i != k else 0.0
            for j in range(10):
                system[i, j] -= factor * system[k, j]
    for i in range(8):
        out[i] = motion[i] + min(max(system[i, 9] / system[i, i], -2.0), 2.0) * step


@kernel
def _gram(
    turns: Turns, current: Array, previous: Array, motion: Array, top: float, left: float, step: float, grams: Array
) -> None:
    for band in share(turns, BANDS, 1):
        ours, theirs, gram = plane(current), plane(previous), pointer(grams[band])
        _, height, width = ours
        spare, basis = scratch(16), scratch(16)
        for i in range(16):
            basis[i] = 0
        for i in range(11 * 16):
            gram[i] = 0
        for y in range(band * height // BANDS, (band + 1) * height // BANDS):
            for x in range(width):
                v, u = top + step * y, left + step * x
                dy, dx = _displacement(pointer(motion), v, u, step)
                if not (-0.5 <= y + dy <= height - 0.5 and -0.5 <= x + dx <= width - 0.5):
                    continue
                (row, down), (column, across) = split(y + dy), split(x + dx)
                p, stride = patch(theirs, row, column, 2, 2, spare)
                upper, lower = p[0] + across * (p[1] - p[0]), p[stride] + across * (p[stride + 1] - p[stride])
                p, stride = patch(ours, y - 1, x - 1, 3, 3, spare)
                gy, gx = (p[2 * stride + 1] - p[1]) * 0.5, (p[stride + 2] - p[stride]) * 0.5
                radial = -(gy * v + gx * u)
                basis[0], basis[1], basis[2], basis[3], basis[4], basis[5] = gy, gx, gy * v, gy * u, gx * v, gx * u
                basis[6], basis[7] = radial * v, radial * u
                basis[8], basis[9], basis[10] = upper + down * (lower - upper) - 0.5, p[stride + 1] - 0.5, 1
                columns = load(basis, 0, 16)
                for i in range(11):
                    store(gram, 16 * i, load(gram, 16 * i, 16) + basis[i] * columns)


def ecc_step(current: Tensor, previous: Tensor, motion: Tensor, grid: Grid, free: int) -> Tensor:
    grams, out = buffer(motion, BANDS, 11, 16), buffer(motion, 1, MOTION_SIZE)
    _gram(current, previous, motion, *grid, grams)
    _update(grams, motion[0], grid.step, free, out[0])
    return out


@kernel
def _rigid_flow(turns: Turns, motion: Array, top: float, left: float, step: float, out: Array) -> None:
    for y in share(turns, out.shape[2], 8):
        for x in range(out.shape[3]):
            v, u = top + step * (CELL * y + (CELL - 1) / 2), left + step * (CELL * x + (CELL - 1) / 2)
            out[0, 0, y, x], out[0, 1, y, x] = _displacement(pointer(motion), v, u, step)
            out[0, 2, y, x] = 0


def rigid_flow(image: Tensor, motion: Tensor, grid: Grid) -> Tensor:
    out = buffer(image, 1, 3, *spec.cells(image))
    _rigid_flow(motion, *grid, out)
    return out
