"""Pyramids and dense flow; see `reference.register`."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.cells import cell_grid, cell_mean, cell_place
from stream_sr.kernels.cuda.common import BLOCK, CELL, Value, any_size, clamp, place, read, tiles
from stream_sr.kernels.cuda.patches import filter_both, flatten, inner, pool, read_moved, read_patch
from stream_sr.kernels.cuda.runs import minus
from stream_sr.kernels.workspace import buffer

REACH, LOYALTY = tl.constexpr(spec.FLOW_NEIGHBOUR_CELLS), tl.constexpr(spec.FLOW_LOYALTY)
DAMPING, ONES = tl.constexpr(spec.FLOW_DAMPING), tl.constexpr(1 + spec.BRIGHTNESS_DAMPING)
MAX_STEP, CUT, FLASH = tl.constexpr(spec.FLOW_MAX_STEP_PX), tl.constexpr(spec.CUT_CORRELATION), tl.constexpr(spec.FLASH)
ROWS = tl.constexpr(4)  # Of a pyramid level, for each thread.


@any_size
def _pyramid_level(image: Value, out: Value, height: Value, width: Value, STRIDE: tl.constexpr) -> None:
    out_height, out_width = tl.cdiv(height, STRIDE), tl.cdiv(width, STRIDE)
    y, x, inside = place(out_width, ROWS)
    taps = (0.25, 0.5, 0.25) if STRIDE == 1 else (0.125, 0.375, 0.375, 0.125)
    near = read_patch(image, STRIDE * y - 1, STRIDE * x - 1, height, width, STRIDE * ROWS + 2, STRIDE + 2)
    smooth = filter_both(near, taps, taps)
    for i in tl.static_range(ROWS):
        tl.store(out + (y + i) * out_width + x, smooth[STRIDE * i][0], mask=inside & (y + i < out_height))


def pyramid_level(image: Tensor, halve: bool) -> Tensor:
    shape = spec.cells(image, 1 + halve)
    out = buffer(image, 1, *shape)
    common.launch(_pyramid_level, tiles(*shape, ROWS.value), image, out, *image.shape[1:], STRIDE=1 + halve)
    return out


@triton.jit
def _coarse_flow(coarse: Value, row: Value, column: Value, height: Value, width: Value) -> Value:
    """In the units of the finer level, whose size this is."""
    rows, columns = tl.cdiv(height, 2 * CELL), tl.cdiv(width, 2 * CELL)
    dy, dx, brightness = [read(coarse + k * rows * columns, row, column, rows, columns) for k in (0, 1, 2)]
    return 2 * dy, 2 * dx, brightness


@any_size
def _inherit_flow(
    current: Value, previous: Value, coarse: Value, out: Value, height: Value, width: Value, SEARCH: tl.constexpr
) -> None:
    """A search takes four threads for each cell."""
    rows, columns = tl.cdiv(height, CELL), tl.cdiv(width, CELL)
    if SEARCH:
        row, column, y, x = cell_place(columns)
        wanted = flatten(read_patch(current, y, x, height, width, BLOCK, BLOCK))
        zero = tl.zeros_like(wanted[0])
        best, least = (zero, zero, zero), zero + 1e30
        for k in tl.static_range(6):
            down, across = REACH * (k == 2) - REACH * (k == 1), REACH * (k == 4) - REACH * (k == 3)
            dy, dx, brightness = zero, zero, zero
            if k < 5:
                dy, dx, brightness = _coarse_flow(coarse, row // 2 + down, column // 2 + across, height, width)
            errors = minus(wanted, flatten(read_moved(previous, y, x, dy, dx, height, width, BLOCK)), brightness)
            cost = cell_mean(errors, errors) * (LOYALTY if k == 0 else 1.0)
            better, least = cost < least, tl.minimum(cost, least)
            best = tl.where(better, dy, best[0]), tl.where(better, dx, best[1]), tl.where(better, brightness, best[2])
    else:
        row, column, _ = place(columns)
        best = _coarse_flow(coarse, row // 2, column // 2, height, width)
    for k in tl.static_range(3):
        tl.store(out + (k * rows + row) * columns + column, best[k], mask=column < columns)


def inherit_flow(current: Tensor, previous: Tensor, coarse: Tensor, search: bool) -> Tensor:
    shape = spec.cells(current)
    out, grid = buffer(current, 1, 3, *shape), cell_grid(*shape) if search else tiles(*shape)
    common.launch(_inherit_flow, grid, current, previous, coarse, out, *current.shape[1:], SEARCH=search)
    return out


@any_size
def _state_equations(
    current: Value, other: Value, flow: Value, terms: Value, height: Value, width: Value,
    SCALE: tl.constexpr, OUTLIER: tl.constexpr,
) -> None:  # fmt: skip
    """`other` is the previous frame or, with a SCALE above 1, the last output, which then gives the gradients too."""
    columns = tl.cdiv(width, CELL)
    row, column, y, x = cell_place(columns)
    at, size = row * columns + column, tl.cdiv(height, CELL) * columns
    dy, dx, brightness = tl.load(flow + at), tl.load(flow + size + at), tl.load(flow + 2 * size + at)
    near = read_patch(current, y - 1, x - 1, height, width, BLOCK + 2, BLOCK + 2)
    sites = read_moved(
        other, SCALE * y, SCALE * x, SCALE * dy, SCALE * dx, SCALE * height, SCALE * width, SCALE * BLOCK
    )
    error = minus(flatten(inner(near)), pool(sites, SCALE), brightness)
    gy, gx = (), ()  # type: tuple, tuple
    for i in tl.static_range(BLOCK):
        for j in tl.static_range(BLOCK):
            if SCALE == 1:
                down, across = near[i + 2][j + 1] - near[i][j + 1], near[i + 1][j + 2] - near[i + 1][j]
            else:
                down, across = -0.0, -0.0
                for k in tl.static_range(SCALE):
                    down += sites[SCALE * i + SCALE - 1][SCALE * j + k] - sites[SCALE * i][SCALE * j + k]
                    across += sites[SCALE * i + k][SCALE * j + SCALE - 1] - sites[SCALE * i + k][SCALE * j]
            unit = 0.5 if SCALE == 1 else 1 / (SCALE - 1)
            gy += (down * unit,)
            gx += (across * unit,)
    one = 1.0, 1.0, 1.0, 1.0
    yy, yx, xx = cell_mean(gy, gy) + DAMPING, cell_mean(gy, gx), cell_mean(gx, gx) + DAMPING
    y1, x1, vote = cell_mean(gy, one), cell_mean(gx, one), 1 / (cell_mean(error, error) + OUTLIER)
    ye = cell_mean(gy, error) + yy * dy + yx * dx + y1 * brightness
    xe = cell_mean(gx, error) + yx * dy + xx * dx + x1 * brightness
    e1 = cell_mean(error, one) + y1 * dy + x1 * dx + ONES * brightness
    stated = (yy, yx, xx, y1, x1, tl.zeros_like(yy) + ONES, ye, xe, e1)
    for k in tl.static_range(9):
        tl.store(terms + k * size + at, stated[k] * vote)


@any_size
def _solve_equations(terms: Value, flow: Value, out: Value, height: Value, width: Value) -> None:
    y, x, inside = place(width)
    at, size = y * width + x, height * width
    patches = [read_patch(terms + k * size, y - 1, x - 1, height, width, 3, 3) for k in (0, 1, 2, 3, 4, 5, 6, 7, 8)]
    yy, yx, xx, y1, x1, ones, ye, xe, e1 = [filter_both(patch, (1, 2, 1), (1, 2, 1))[0][0] for patch in patches]
    inverse = 1 / ones
    e1 *= inverse
    yy, yx, xx = yy - y1 * y1 * inverse, yx - y1 * x1 * inverse, xx - x1 * x1 * inverse
    ye, xe, determinant = ye - y1 * e1, xe - x1 * e1, yy * xx - yx * yx
    dy, dx = read(flow, y, x, height, width), read(flow + size, y, x, height, width)
    dy = clamp((xx * ye - yx * xe) / determinant, dy - MAX_STEP, dy + MAX_STEP)
    dx = clamp((yy * xe - yx * ye) / determinant, dx - MAX_STEP, dx + MAX_STEP)
    tl.store(out + at, dy, mask=inside)
    tl.store(out + size + at, dx, mask=inside)
    tl.store(out + 2 * size + at, e1 - (y1 * dy + x1 * dx) * inverse, mask=inside)


def _lucas_kanade(current: Tensor, other: Tensor, flow: Tensor, outlier: float) -> Tensor:
    shape, scale = spec.cells(current), other.shape[1] // current.shape[1]
    terms, out = buffer(flow, 9, *shape), buffer(flow, *flow.shape)
    arguments = current, other, flow, terms, *current.shape[1:]
    common.launch(_state_equations, cell_grid(*shape), *arguments, SCALE=scale, OUTLIER=outlier)
    common.launch(_solve_equations, tiles(*shape), terms, flow, out, *shape)
    return out


def flow_step(current: Tensor, previous: Tensor, flow: Tensor) -> Tensor:
    return _lucas_kanade(current, previous, flow, spec.FLOW_OUTLIER)


def refine_flow(current: Tensor, last: Tensor, flow: Tensor) -> Tensor:
    return _lucas_kanade(current, last, flow, spec.REFINE_OUTLIER)


@any_size
def _chain(
    flow: Value, motion: Value, warm: Value, links: Value, out: Value, height: Value, width: Value, DEPTH: tl.constexpr
) -> None:
    y, x, inside = place(width)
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
    common.launch(_chain, tiles(height, width), flow, motion, warm, links, out, height, width, DEPTH=depth)
    return out
