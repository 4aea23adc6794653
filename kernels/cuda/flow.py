"""Pyramids and dense flow; see `reference.register`. Sizes are not specialised, so one build serves every level."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import CELL, Value, cell_mean, clamp, gradients, read, read_moved, tile, tiles
from stream_sr.kernels.workspace import buffer

REACH, LOYALTY = tl.constexpr(spec.FLOW_NEIGHBOUR_CELLS), tl.constexpr(spec.FLOW_LOYALTY)
DAMPING, ONES = tl.constexpr(spec.FLOW_DAMPING), tl.constexpr(1 + spec.BRIGHTNESS_DAMPING)
MAX_STEP, CUT, FLASH = tl.constexpr(spec.FLOW_MAX_STEP_PX), tl.constexpr(spec.CUT_CORRELATION), tl.constexpr(spec.FLASH)
CELLS = 8  # Per program, side by side.
sized = triton.jit(do_not_specialize=["height", "width"])


@sized
def _pyramid_level(image: Value, out: Value, height: Value, width: Value, STRIDE: tl.constexpr) -> None:
    """The binomial filter of STRIDE + 2 taps."""
    out_width = tl.cdiv(width, STRIDE)
    y, x, inside = tile(tl.cdiv(height, STRIDE), out_width, 4, 64)
    result = tl.zeros((4, 64), tl.float32)
    for i in tl.static_range(STRIDE + 2):
        for j in tl.static_range(STRIDE + 2):
            weight = (1 + STRIDE * (i % (STRIDE + 1) > 0)) * (1 + STRIDE * (j % (STRIDE + 1) > 0))
            result += weight * read(image, STRIDE * y + (i - 1), STRIDE * x + (j - 1), height, width)
    tl.store(out + y * out_width + x, result * (1 / (16 * STRIDE * STRIDE)), mask=inside)


def pyramid_level(image: Tensor, halve: bool) -> Tensor:
    shape = spec.cells(image, 1 + halve)
    out = buffer(image, 1, *shape)
    common.launch(_pyramid_level, tiles(*shape, 4, 64), image, out, *image.shape[1:], STRIDE=1 + halve, num_warps=2)
    return out


@triton.jit
def _cells(height: Value, width: Value, CELLS: tl.constexpr) -> Value:
    """This program's cells down axis 0, their pixels along axis 1, and their places in a plane of `size` cells."""
    columns, pixel = tl.cdiv(width, CELL), tl.arange(0, CELL * CELL)[None, :]
    row, column = tl.program_id(1), tl.program_id(0) * CELLS + tl.arange(0, CELLS)[:, None]
    at, size = row * columns + tl.minimum(column, columns - 1), tl.cdiv(height, CELL) * columns
    return row * CELL + pixel // CELL, column * CELL + pixel % CELL, column, at, size, column < columns


@sized
def _inherit_flow(
    current: Value,
    previous: Value,
    coarse: Value,
    out: Value,
    height: Value,
    width: Value,
    CELLS: tl.constexpr,
    CANDIDATES: tl.constexpr,
) -> None:
    y, x, column, at, size, inside = _cells(height, width, CELLS)
    rows, columns = tl.cdiv(height, 2 * CELL), tl.cdiv(width, 2 * CELL)
    wanted = read(current, y, x, height, width)
    best_y = tl.zeros((CELLS, 1), tl.float32)
    best_x, best_brightness, least = best_y, best_y, best_y + 1e30
    for k in tl.static_range(CANDIDATES):
        row = tl.program_id(1) // 2 + (REACH * (k == 2) - REACH * (k == 1))
        beside = column // 2 + (REACH * (k == 4) - REACH * (k == 3))
        dy = read(coarse, row, beside, rows, columns) * (2.0 if k < 5 else 0.0)
        dx = read(coarse + rows * columns, row, beside, rows, columns) * (2.0 if k < 5 else 0.0)
        brightness = read(coarse + 2 * rows * columns, row, beside, rows, columns) * (1.0 if k < 5 else 0.0)
        cost = tl.zeros_like(least)
        if CANDIDATES > 1:
            error = wanted - brightness - read_moved(previous, y, x, dy, dx, height, width)
            cost = cell_mean(error * error) * (LOYALTY if k == 0 else 1.0)
        best_y, best_x = tl.where(cost < least, dy, best_y), tl.where(cost < least, dx, best_x)
        best_brightness, least = tl.where(cost < least, brightness, best_brightness), tl.minimum(cost, least)
    tl.store(out + at, best_y, mask=inside)
    tl.store(out + size + at, best_x, mask=inside)
    tl.store(out + 2 * size + at, best_brightness, mask=inside)


def inherit_flow(current: Tensor, previous: Tensor, coarse: Tensor, search: bool) -> Tensor:
    shape = spec.cells(current)
    out = buffer(current, 1, 3, *shape)
    arguments = current, previous, coarse, out, *current.shape[1:]
    cells, candidates = (CELLS, 6) if search else (4 * CELLS, 1)
    common.launch(_inherit_flow, tiles(*shape, 1, cells), *arguments, CELLS=cells, CANDIDATES=candidates, num_warps=1)
    return out


@sized
def _state_equations(
    current: Value, other: Value, flow: Value, terms: Value, height: Value, width: Value,
    CELLS: tl.constexpr, SCALE: tl.constexpr, OUTLIER: tl.constexpr,
) -> None:  # fmt: skip
    """`other` is the previous frame or, with a SCALE above 1, the last output, which then gives the gradients too."""
    y, x, _, at, size, inside = _cells(height, width, CELLS)
    dy, dx, brightness = tl.load(flow + at), tl.load(flow + size + at), tl.load(flow + 2 * size + at)
    error = read(current, y, x, height, width) - brightness
    if SCALE == 1:
        gy, gx = gradients(current, y, x, height, width)
    else:
        gy, gx = tl.zeros_like(error), tl.zeros_like(error)
    for i in tl.static_range(SCALE):
        for j in tl.static_range(SCALE):
            site = read_moved(
                other, SCALE * y + i, SCALE * x + j, SCALE * dy, SCALE * dx, SCALE * height, SCALE * width
            )
            error -= site * (1 / (SCALE * SCALE))
            if SCALE > 1:
                gy += site * ((1.0 * (i == SCALE - 1) - 1.0 * (i == 0)) / (SCALE - 1))
                gx += site * ((1.0 * (j == SCALE - 1) - 1.0 * (j == 0)) / (SCALE - 1))
    yy, yx, xx = cell_mean(gy * gy) + DAMPING, cell_mean(gy * gx), cell_mean(gx * gx) + DAMPING
    y1, x1, vote = cell_mean(gy), cell_mean(gx), 1 / (cell_mean(error * error) + OUTLIER)
    ye = cell_mean(gy * error) + yy * dy + yx * dx + y1 * brightness
    xe = cell_mean(gx * error) + yx * dy + xx * dx + x1 * brightness
    e1 = cell_mean(error) + y1 * dy + x1 * dx + ONES * brightness
    stated = (yy, yx, xx, y1, x1, tl.zeros_like(yy) + ONES, ye, xe, e1)
    for k in tl.static_range(9):
        tl.store(terms + k * size + at, stated[k] * vote, mask=inside)


@triton.jit
def _around(terms: Value, K: tl.constexpr, y: Value, x: Value, height: Value, width: Value) -> Value:
    result = tl.zeros((y + x).shape, tl.float32)
    for k in tl.static_range(9):
        weight = (1 + k // 3 % 2) * (1 + k % 3 % 2)
        result += weight * read(terms + K * height * width, y + (k // 3 - 1), x + (k % 3 - 1), height, width)
    return result


@sized
def _solve_equations(terms: Value, flow: Value, out: Value, height: Value, width: Value) -> None:
    y, x, inside = tile(height, width, 4, 32)
    at, size = y * width + x, height * width
    y1, x1 = _around(terms, 3, y, x, height, width), _around(terms, 4, y, x, height, width)
    inverse = 1 / _around(terms, 5, y, x, height, width)
    e1 = _around(terms, 8, y, x, height, width) * inverse
    yy = _around(terms, 0, y, x, height, width) - y1 * y1 * inverse
    yx = _around(terms, 1, y, x, height, width) - y1 * x1 * inverse
    xx = _around(terms, 2, y, x, height, width) - x1 * x1 * inverse
    ye, xe = _around(terms, 6, y, x, height, width) - y1 * e1, _around(terms, 7, y, x, height, width) - x1 * e1
    dy, dx, determinant = tl.load(flow + at, mask=inside), tl.load(flow + size + at, mask=inside), yy * xx - yx * yx
    dy = clamp((xx * ye - yx * xe) / determinant, dy - MAX_STEP, dy + MAX_STEP)
    dx = clamp((yy * xe - yx * ye) / determinant, dx - MAX_STEP, dx + MAX_STEP)
    tl.store(out + at, dy, mask=inside)
    tl.store(out + size + at, dx, mask=inside)
    tl.store(out + 2 * size + at, e1 - (y1 * dy + x1 * dx) * inverse, mask=inside)


def _lucas_kanade(current: Tensor, other: Tensor, flow: Tensor, outlier: float) -> Tensor:
    shape, scale = spec.cells(current), other.shape[1] // current.shape[1]
    terms, out = buffer(flow, 9, *shape), buffer(flow, *flow.shape)
    arguments = current, other, flow, terms, *current.shape[1:]
    common.launch(
        _state_equations, tiles(*shape, 1, CELLS), *arguments, CELLS=CELLS, SCALE=scale, OUTLIER=outlier, num_warps=1
    )
    common.launch(_solve_equations, tiles(*shape, 4, 32), terms, flow, out, *shape)
    return out


def flow_step(current: Tensor, previous: Tensor, flow: Tensor) -> Tensor:
    return _lucas_kanade(current, previous, flow, spec.FLOW_OUTLIER)


def refine_flow(current: Tensor, last: Tensor, flow: Tensor) -> Tensor:
    return _lucas_kanade(current, last, flow, spec.REFINE_OUTLIER)


@sized
def _chain(
    flow: Value, motion: Value, warm: Value, links: Value, out: Value, height: Value, width: Value, DEPTH: tl.constexpr
) -> None:
    y, x, inside = tile(height, width, 4, 32)
    at, size = y * width + x, height * width
    dy, dx = read(flow, y, x, height, width), read(flow + size, y, x, height, width)
    row, column = tl.floor(y + dy / CELL + 0.5).to(tl.int32), tl.floor(x + dx / CELL + 0.5).to(tl.int32)
    brightness = read(flow + 2 * size, y, x, height, width)
    valid = (row >= 0) & (row < height) & (column >= 0) & (column < width) & (tl.abs(brightness) < FLASH)
    same_shot = tl.where(tl.load(motion + 8) > CUT, tl.load(warm), 0.0)
    link = (dy, dx, brightness, tl.where(valid, same_shot, 0.0))
    for c in tl.static_range(4):
        tl.store(out + c * size + at, link[c], mask=inside)
        for k in tl.static_range(1, DEPTH):
            older = read(links + (4 * k - 4 + c) * size, row, column, height, width)
            tl.store(out + (4 * k + c) * size + at, older * link[c] if c == 3 else older + link[c], mask=inside)


def chain(flow: Tensor, motion: Tensor, warm: Tensor, links: Tensor) -> Tensor:
    _, depth, _, height, width = links.shape
    out = buffer(links, *links.shape)
    common.launch(_chain, tiles(height, width, 4, 32), flow, motion, warm, links, out, height, width, DEPTH=depth)
    return out
