"""Pyramids and dense flow; see `reference.register`. A cell's 16 pixels are one vector."""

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
    order,
    permute,
    pointer,
    pool,
    scratch,
    splat,
    store,
    total,
)
from stream_sr.kernels.cpu.tiles import (
    Address,
    Array,
    cell,
    cell_mean,
    clamp,
    f32,
    moved_square,
    patch,
    plane,
    store_some,
)
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import CELL
from stream_sr.kernels.workspace import buffer

EVEN, ODD = order(np.arange(0, 32, 2)), order(np.arange(1, 32, 2))
TERMS = 16  # A cell's equations have nine numbers; the rest pads them to whole vectors.


@helper
def _down_121(p: Address, x: int, stride: int) -> Vector:
    return load(p, x, 16) + 2 * load(p, stride + x, 16) + load(p, 2 * stride + x, 16)


@helper
def _down_1331(p: Address, x: int, stride: int) -> Vector:
    return load(p, x, 32) + 3 * (load(p, stride + x, 32) + load(p, 2 * stride + x, 32)) + load(p, 3 * stride + x, 32)


@kernel
def _pyramid_level(turns: Turns, image: Array, halve: bool, out: Array) -> None:
    width = out.shape[2]
    for y in share(turns, out.shape[1], 16):
        source, spare = plane(image), scratch(4 * 34)
        for x in range(0, width, 16):
            if halve:
                p, stride = patch(source, 2 * y - 1, 2 * x - 1, 4, 34, spare)
                left, right = _down_1331(p, 0, stride), _down_1331(p, 2, stride)
                value = (permute(left + 3 * right, EVEN) + permute(3 * left + right, ODD)) * (1 / 64)
            else:
                p, stride = patch(source, y - 1, x - 1, 3, 18, spare)
                value = (_down_121(p, 0, stride) + 2 * _down_121(p, 1, stride) + _down_121(p, 2, stride)) * (1 / 16)
            store_some(pointer(out), y * width + x, value, 16, width - x)


def pyramid_level(image: Tensor, halve: bool) -> Tensor:
    out = buffer(image, 1, *spec.cells(image, 1 + halve))
    _pyramid_level(image, halve, out)
    return out


@kernel
def _double_flow(turns: Turns, coarse: Array, out: Array) -> None:
    for y in share(turns, out.shape[2], 32):
        for channel in range(3):
            parents, cells, gain = (
                pointer(coarse[0, channel, y // 2]),
                pointer(out[0, channel, y]),
                f32(1 + (channel < 2)),
            )
            for x in range(out.shape[3]):
                cells[x] = gain * parents[x >> 1]


@kernel
def _search_flow(turns: Turns, current: Array, previous: Array, coarse: Array, out: Array) -> None:
    reach = spec.FLOW_NEIGHBOUR_CELLS
    for y in share(turns, out.shape[2], 2):
        ours, theirs, spare = plane(current), plane(previous), scratch(25)
        parents, height, width = plane(coarse)
        size = height * width
        for x in range(out.shape[3]):
            p, stride = patch(ours, CELL * y, CELL * x, CELL, CELL, spare)
            wanted = cell(p, 0, stride)
            least = best_y = best_x = best_brightness = f32(0)
            for candidate in range(6):
                down, across = (
                    reach * ((candidate == 2) - (candidate == 1)),
                    reach * ((candidate == 4) - (candidate == 3)),
                )
                at = clamp(y // 2 + down, 0, height - 1) * width + clamp(x // 2 + across, 0, width - 1)
                moves = f32(candidate < 5)
                dy, dx = f32(2) * moves * parents[at], f32(2) * moves * parents[size + at]
                brightness = moves * parents[2 * size + at]
                error = wanted - brightness - moved_square(theirs, CELL * y, CELL * x, dy, dx, CELL, spare)
                cost = total(error * error) * f32(spec.FLOW_LOYALTY if candidate == 0 else 1.0)
                better = (candidate == 0) | (cost < least)
                least = cost if better else least
                best_y = dy if better else best_y
                best_x = dx if better else best_x
                best_brightness = brightness if better else best_brightness
            out[0, 0, y, x], out[0, 1, y, x], out[0, 2, y, x] = best_y, best_x, best_brightness


def inherit_flow(current: Tensor, previous: Tensor, coarse: Tensor, search: bool) -> Tensor:
    out = buffer(current, 1, 3, *spec.cells(current))
    if search:
        _search_flow(current, previous, coarse, out)
    else:
        _double_flow(coarse, out)
    return out


@helper
def _state_equations(
    error: Vector, gy: Vector, gx: Vector, dy: float, dx: float, brightness: float, outlier: float, out: Address
) -> None:
    yy, xx = cell_mean(gy * gy) + f32(spec.FLOW_DAMPING), cell_mean(gx * gx) + f32(spec.FLOW_DAMPING)
    yx, y1, x1, ones = cell_mean(gy * gx), cell_mean(gy), cell_mean(gx), f32(1 + spec.BRIGHTNESS_DAMPING)
    vote = f32(1) / (cell_mean(error * error) + f32(outlier))
    store(out, 8, splat(0, 8))
    out[0], out[1], out[2], out[3], out[4], out[5] = vote * yy, vote * yx, vote * xx, vote * y1, vote * x1, vote * ones
    out[6] = vote * (cell_mean(gy * error) + yy * dy + yx * dx + y1 * brightness)
    out[7] = vote * (cell_mean(gx * error) + yx * dy + xx * dx + x1 * brightness)
    out[8] = vote * (cell_mean(error) + y1 * dy + x1 * dx + ones * brightness)


@helper
def _solve_equations(t: Vector, dy: float, dx: float) -> tuple[float, float, float]:
    inverse = f32(1) / lane(t, 5)
    y1, x1, e1 = lane(t, 3) * inverse, lane(t, 4) * inverse, lane(t, 8) * inverse
    yy, yx, xx = lane(t, 0) - lane(t, 3) * y1, lane(t, 1) - lane(t, 3) * x1, lane(t, 2) - lane(t, 4) * x1
    ye, xe = lane(t, 6) - lane(t, 3) * e1, lane(t, 7) - lane(t, 4) * e1
    inverse, limit = f32(1) / (yy * xx - yx * yx), f32(spec.FLOW_MAX_STEP_PX)
    dy = clamp((xx * ye - yx * xe) * inverse, dy - limit, dy + limit)
    dx = clamp((yy * xe - yx * ye) * inverse, dx - limit, dx + limit)
    return dy, dx, e1 - y1 * dy - x1 * dx


@kernel
def _state_all(turns: Turns, current: Array, previous: Array, flow: Array, terms: Array) -> None:
    height, width = flow.shape[2], flow.shape[3]
    for row in share(turns, height, 4):
        y, ours, theirs, spare = CELL * row, plane(current), plane(previous), scratch(36)
        for x in range(width):
            dy, dx, brightness = flow[0, 0, row, x], flow[0, 1, row, x], flow[0, 2, row, x]
            seen = moved_square(theirs, y, CELL * x, dy, dx, CELL, spare)
            p, stride = patch(ours, y - 1, CELL * x - 1, CELL + 2, CELL + 2, spare)
            error = cell(p, stride + 1, stride) - seen - brightness
            gy = (cell(p, 2 * stride + 1, stride) - cell(p, 1, stride)) * 0.5
            gx = (cell(p, stride + 2, stride) - cell(p, stride, stride)) * 0.5
            out = advance(pointer(terms), (row * width + x) * TERMS)
            _state_equations(error, gy, gx, dy, dx, brightness, spec.FLOW_OUTLIER, out)


@cache
def _refining_kernel(scale: int) -> Callable[..., None]:
    side, room = CELL * scale, (CELL * scale + 1) ** 2
    ones, ends = order(np.ones(scale, int)), order(np.array([-1, *[0] * (scale - 2), 1]))

    @kernel
    def run(turns: Turns, current: Array, last: Array, flow: Array, terms: Array) -> None:
        height, width = flow.shape[2], flow.shape[3]
        for y in share(turns, height, 4):
            theirs, spare = plane(last), scratch(room)
            for x in range(width):
                dy, dx, brightness = flow[0, 0, y, x], flow[0, 1, y, x], flow[0, 2, y, x]
                sites = moved_square(theirs, side * y, side * x, dy * f32(scale), dx * f32(scale), side, spare)
                pixels = cell(pointer(current), CELL * (CELL * y * width + x), CELL * width)
                error = pixels - pool(sites, side, ones, ones) * (1 / scale**2) - brightness
                gy, gx = pool(sites, side, ends, ones) / (scale - 1), pool(sites, side, ones, ends) / (scale - 1)
                out = advance(pointer(terms), (y * width + x) * TERMS)
                _state_equations(error, gy, gx, dy, dx, brightness, spec.REFINE_OUTLIER, out)

    return run


@kernel
def _solve_all(turns: Turns, terms: Array, flow: Array, out: Array) -> None:
    height, width = flow.shape[2], flow.shape[3]
    for y in share(turns, height, 8):
        stated = pointer(terms)
        above, level, below = max(y - 1, 0) * width, y * width, min(y + 1, height - 1) * width
        left = middle = splat(0, TERMS)
        for x in range(-2, width):
            at = clamp(x + 1, 0, width - 1)
            right = 2 * load(stated, (level + at) * TERMS, TERMS)
            right = right + load(stated, (above + at) * TERMS, TERMS) + load(stated, (below + at) * TERMS, TERMS)
            if x >= 0:
                solved = _solve_equations(left + 2 * middle + right, flow[0, 0, y, x], flow[0, 1, y, x])
                out[0, 0, y, x], out[0, 1, y, x], out[0, 2, y, x] = solved
            left, middle = middle, right


def _lucas_kanade(state: Callable[..., None], current: Tensor, other: Tensor, flow: Tensor) -> Tensor:
    terms, out = buffer(flow, *flow.shape[2:], TERMS), buffer(flow, *flow.shape)
    state(current, other, flow, terms)
    _solve_all(terms, flow, out)
    return out


def flow_step(current: Tensor, previous: Tensor, flow: Tensor) -> Tensor:
    return _lucas_kanade(_state_all, current, previous, flow)


def refine_flow(current: Tensor, last: Tensor, flow: Tensor) -> Tensor:
    return _lucas_kanade(_refining_kernel(last.shape[1] // current.shape[1]), current, last, flow)


@kernel
def _chain(turns: Turns, flow: Array, motion: Array, warm: Array, links: Array, out: Array) -> None:
    height, width = flow.shape[2], flow.shape[3]
    same_shot = warm[0] * f32(motion[0, 8] > spec.CUT_CORRELATION)
    for y in share(turns, height, 8):
        for x in range(width):
            dy, dx, brightness = flow[0, 0, y, x], flow[0, 1, y, x], flow[0, 2, y, x]
            row, column = math.floor(y + dy / CELL + 0.5), math.floor(x + dx / CELL + 0.5)
            valid = same_shot * f32(0 <= row < height and 0 <= column < width and abs(brightness) < spec.FLASH)
            out[0, 0, 0, y, x], out[0, 0, 1, y, x], out[0, 0, 2, y, x], out[0, 0, 3, y, x] = dy, dx, brightness, valid
            row, column = clamp(row, 0, height - 1), clamp(column, 0, width - 1)
            for k in range(1, links.shape[1]):
                out[0, k, 0, y, x] = links[0, k - 1, 0, row, column] + dy
                out[0, k, 1, y, x] = links[0, k - 1, 1, row, column] + dx
                out[0, k, 2, y, x] = links[0, k - 1, 2, row, column] + brightness
                out[0, k, 3, y, x] = links[0, k - 1, 3, row, column] * valid


def chain(flow: Tensor, motion: Tensor, warm: Tensor, links: Tensor) -> Tensor:
    out = buffer(links, *links.shape)
    _chain(flow, motion, warm, links, out)
    return out
