"""The gradient profile prior and back-projection; see `reference.sharpen`.

A thread takes a square of PIXELS x PIXELS input pixels, and `height` and `width` count those squares.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.cells import pixels_per_thread
from stream_sr.kernels.cuda.common import Value, any_size, clamp, place, tiles
from stream_sr.kernels.cuda.patches import pool, read_patch, transpose
from stream_sr.kernels.cuda.runs import minus, read_run, write_run
from stream_sr.kernels.workspace import buffer

REACH, MAX_SIGMAS = tl.constexpr(spec.PROFILE_REACH), tl.constexpr(spec.PROFILE_MAX_SIGMAS)
FAINT, FALLOFF = tl.constexpr(spec.PROFILE_FAINT), tl.constexpr(spec.PROFILE_FALLOFF)
STEP = tl.constexpr(spec.REBUILD_STEP)


@triton.jit
def _gradient_change(slopes: Value, ratio: Value, AT: tl.constexpr) -> Value:
    """Heights are kept divided by FALLOFF ** distance, so that the one before is their limit."""
    own = slopes[AT]
    sign, mass = tl.where(own < 0, -1.0, 1.0), tl.abs(own)
    back, front, first, second = mass, mass, -0.0, -0.0
    for distance in tl.static_range(1, REACH + 1):
        sign *= 1 / FALLOFF
        back = tl.minimum(tl.clamp(slopes[AT - distance] * sign, 0.0, 1.0), back)
        front = tl.minimum(tl.clamp(slopes[AT + distance] * sign, 0.0, 1.0), front)
        mass += (front + back) * FALLOFF**distance
        first += (front - back) * (FALLOFF**distance * distance)
        second += (front + back) * (FALLOFF**distance * distance * distance)
    sigmas = tl.minimum(tl.abs(first) * tl.rsqrt(mass * (second + mass * (1 / 12)) - first * first + 1e-12), MAX_SIGMAS)
    growth = ratio[0] + sigmas * (ratio[1] + sigmas * (ratio[2] + sigmas * (ratio[3] + sigmas * ratio[4])))
    bold = mass * tl.rsqrt(mass * mass + FAINT)
    return own * growth * bold * bold


@triton.jit
def _divergence(line: Value, ratio: Value) -> Value:
    """Of the changes along a line, which has REACH + 1 extra pixels at both ends."""
    slopes, result = (), ()  # type: tuple, tuple
    for k in tl.static_range(len(line) - 1):
        slopes += (line[k + 1] - line[k],)
    before = _gradient_change(slopes, ratio, REACH)
    for k in tl.static_range(REACH + 1, len(slopes) - REACH):
        after = _gradient_change(slopes, ratio, k)
        result += (after - before,)
        before = after
    return result


@any_size
def _steepen(
    picture: Value, profile: Value, out: Value, excess: Value, height: Value, width: Value,
    SCALE: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    side: tl.constexpr = SCALE * PIXELS
    margin: tl.constexpr = REACH + 1
    row, column, inside = place(width)
    y, x, ratio = row * side, column * side, [tl.load(profile + k) for k in (0, 1, 2, 3, 4)]
    tall = read_patch(picture, y - margin, x, height * side, width * side, side + 2 * margin, side)
    wide = read_patch(picture, y, x - margin, height * side, width * side, side, side + 2 * margin)
    down = [_divergence(line, ratio) for line in transpose(tall)]
    changes = ()  # type: tuple
    for i in tl.static_range(side):
        across = _divergence(wide[i], ratio)
        change, result = (), ()  # type: tuple, tuple
        for j in tl.static_range(side):
            change += (-STEP * (across[j] + down[j][i]),)
            result += (tall[margin + i][j] + change[j],)
        changes += (change,)
        write_run(out + (y + i) * (width * side) + x, result, inside)
    tolerance = tl.load(profile + 5)
    beyond = [seen - clamp(seen, -tolerance, tolerance) for seen in pool(changes, SCALE)]
    for i in tl.static_range(PIXELS):
        write_run(
            excess + ((row * PIXELS + i) * width + column) * PIXELS, beyond[i * PIXELS : (i + 1) * PIXELS], inside
        )


@triton.jit
def _stretch(line: Value, SCALE: tl.constexpr) -> Value:
    """Linear enlargement of a line that has one extra pixel at both ends."""
    result = ()  # type: tuple
    for k in tl.static_range(1, len(line) - 1):
        for site in tl.static_range(1 - SCALE, SCALE, 2):
            neighbour = line[k - 1] if site < 0 else line[k + 1]
            result += (line[k] + (neighbour - line[k]) * (max(site, -site) / (2 * SCALE)),)
    return result


@any_size
def _take_back(
    excess: Value, out: Value, height: Value, width: Value, SCALE: tl.constexpr, PIXELS: tl.constexpr
) -> None:
    """Most of a picture has no excess, and is neither read nor written."""
    side: tl.constexpr = SCALE * PIXELS
    row, column, inside = place(width)
    near = read_patch(
        excess, row * PIXELS - 1, column * PIXELS - 1, height * PIXELS, width * PIXELS, PIXELS + 2, PIXELS + 2
    )
    inside &= pool([[tl.abs(value) for value in line] for line in near], PIXELS + 2)[0] > 0
    taken = transpose([_stretch(line, SCALE) for line in transpose([_stretch(line, SCALE) for line in near])])
    for i in tl.static_range(side):
        at = out + ((row * side + i) * width + column) * side
        write_run(at, minus(read_run(at, side, inside), taken[i], 0.0), inside)


def sharpen(picture: Tensor, profile: Tensor, scale: int) -> Tensor:
    small = spec.cells(picture, scale)
    pixels = math.gcd(pixels_per_thread(scale), *small)
    shape, excess, out = spec.cells(picture, scale * pixels), buffer(picture, *small), buffer(picture, *picture.shape)
    common.launch(_steepen, tiles(*shape), picture, profile, out, excess, *shape, SCALE=scale, PIXELS=pixels)
    common.launch(_take_back, tiles(*shape), excess, out, *shape, SCALE=scale, PIXELS=pixels)
    return out
