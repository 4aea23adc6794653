"""The gradient profile prior and back-projection; see `reference.sharpen`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import Value, clamp, read, read_moved, tile, tiles
from stream_sr.kernels.workspace import buffer

REACH, MAX_SIGMAS = tl.constexpr(spec.PROFILE_REACH), tl.constexpr(spec.PROFILE_MAX_SIGMAS)
FAINT, FALLOFF = tl.constexpr(spec.PROFILE_FAINT), tl.constexpr(spec.PROFILE_FALLOFF)
STEP = tl.constexpr(spec.REBUILD_STEP)


@triton.jit
def _gradient_change(
    picture: Value, ratio: Value, y: Value, x: Value, height: Value, width: Value, DY: tl.constexpr, DX: tl.constexpr
) -> Value:
    """For the gradient from each pixel to its neighbour at (DY, DX)."""
    behind, ahead = read(picture, y, x, height, width), read(picture, y + DY, x + DX, height, width)
    own = ahead - behind
    sign, mass = tl.where(own < 0, -1.0, 1.0), tl.abs(own)
    back, front, first, second = mass, mass, tl.zeros_like(own), tl.zeros_like(own)
    for distance in tl.static_range(1, REACH + 1):
        before = read(picture, y - distance * DY, x - distance * DX, height, width)
        after = read(picture, y + (distance + 1) * DY, x + (distance + 1) * DX, height, width)
        back = clamp((behind - before) * sign, 0.0, FALLOFF * back)
        front = clamp((after - ahead) * sign, 0.0, FALLOFF * front)
        behind, ahead, both = before, after, front + back
        mass, first, second = mass + both, first + distance * (front - back), second + distance * distance * both
    sigmas = tl.minimum(tl.abs(first) * tl.rsqrt(mass * (second + mass * (1 / 12)) - first * first + 1e-12), MAX_SIGMAS)
    growth = tl.zeros_like(own)
    for k in tl.static_range(5):
        growth = growth * sigmas + tl.load(ratio + (4 - k))
    return own * growth * mass * mass / (mass * mass + FAINT)


@triton.jit
def _steepen(picture: Value, ratio: Value, down: Value, across: Value, height: Value, width: Value) -> None:
    y, x, inside = tile(height, width, 4, 128)
    tl.store(down + y * width + x, _gradient_change(picture, ratio, y, x, height, width, 1, 0), mask=inside)
    tl.store(across + y * width + x, _gradient_change(picture, ratio, y, x, height, width, 0, 1), mask=inside)


@triton.jit
def _change(down: Value, across: Value, y: Value, x: Value, width: Value, inside: Value) -> Value:
    at = y * width + x
    gained = tl.load(down + at - width, mask=inside & (y > 0), other=0.0).to(tl.float32)
    gained += tl.load(across + at - 1, mask=inside & (x > 0), other=0.0)
    return STEP * (gained - tl.load(down + at, mask=inside, other=0.0) - tl.load(across + at, mask=inside, other=0.0))


@triton.jit
def _excess(
    down: Value, across: Value, profile: Value, out: Value, rows: Value, columns: Value, SCALE: tl.constexpr
) -> None:
    y, x, inside = tile(rows, columns, 2, 128)
    seen = tl.zeros((2, 128), tl.float32)
    for k in tl.static_range(SCALE * SCALE):
        seen += _change(down, across, y * SCALE + k // SCALE, x * SCALE + k % SCALE, columns * SCALE, inside)
    seen, tolerance = seen * (1 / (SCALE * SCALE)), tl.load(profile + 5)
    tl.store(out + y * columns + x, seen - clamp(seen, -tolerance, tolerance), mask=inside)


@triton.jit
def _rebuild(
    picture: Value,
    down: Value,
    across: Value,
    excess: Value,
    out: Value,
    height: Value,
    width: Value,
    SCALE: tl.constexpr,
) -> None:
    y, x, inside = tile(height, width, 4, 128)
    site_y, site_x = (y % SCALE + 0.5) / SCALE - 0.5, (x % SCALE + 0.5) / SCALE - 0.5
    taken = read_moved(excess, y // SCALE, x // SCALE, site_y, site_x, height // SCALE, width // SCALE)
    result = tl.load(picture + y * width + x, mask=inside) + _change(down, across, y, x, width, inside) - taken
    tl.store(out + y * width + x, result, mask=inside)


def sharpen(picture: Tensor, profile: Tensor, scale: int) -> Tensor:
    _, height, width = picture.shape
    small, grid = (height // scale, width // scale), tiles(height, width, 4, 128)
    down, across = (buffer(picture, height, width, dtype=torch.float16) for _ in range(2))
    excess, out = buffer(picture, *small), buffer(picture, *picture.shape)
    common.launch(_steepen, grid, picture, profile, down, across, height, width)
    common.launch(_excess, tiles(*small, 2, 128), down, across, profile, excess, *small, SCALE=scale)
    common.launch(_rebuild, grid, picture, down, across, excess, out, height, width, SCALE=scale)
    return out
