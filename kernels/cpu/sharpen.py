"""The gradient profile prior, in bands of rows; see `reference.sharpen`."""

from collections.abc import Callable
from functools import cache

from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import (
    NATIVE,
    Vector,
    absolute,
    advance,
    flip,
    load,
    pointer,
    scratch,
    splat,
    sqrt,
    store,
)
from stream_sr.kernels.cpu.tiles import Address, Array, Plane, clamp, f32, patch, plane
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import PROFILE_REACH
from stream_sr.kernels.workspace import buffer

BAND_ROWS = 8  # Input rows per task. Each task computes one row of gradients twice.
WALK = 2 * PROFILE_REACH + 2  # The pixels of one profile.
LANES = 2 * NATIVE  # Two registers at a time, as one alone waits on its long chain of dependent steps.
PATCH_ROOM = WALK * LANES


@helper
def _gradient_change(p: Address, stride: int, ratio: Address) -> Vector:
    """For the gradient in the middle of WALK pixels that lie `stride` apart."""
    behind, ahead = load(p, PROFILE_REACH * stride, LANES), load(p, (PROFILE_REACH + 1) * stride, LANES)
    own = ahead - behind
    mass = back = front = absolute(own)
    first = second = splat(0, LANES)
    for distance in range(1, PROFILE_REACH + 1):
        before = load(p, (PROFILE_REACH - distance) * stride, LANES)
        after = load(p, (PROFILE_REACH + 1 + distance) * stride, LANES)
        back = min(max(flip(behind - before, own), 0), spec.PROFILE_FALLOFF * back)
        front = min(max(flip(after - ahead, own), 0), spec.PROFILE_FALLOFF * front)
        behind, ahead, both = before, after, front + back
        mass, first, second = mass + both, first + distance * (front - back), second + distance * distance * both
    sigmas = absolute(first) / sqrt(mass * (second + mass * (1 / 12)) - first * first + 1e-12)
    sigmas = min(sigmas, spec.PROFILE_MAX_SIGMAS)
    growth = ratio[0] + sigmas * (ratio[1] + sigmas * (ratio[2] + sigmas * (ratio[3] + sigmas * ratio[4])))
    return own * growth * mass * mass / (mass * mass + spec.PROFILE_FAINT)


@helper
def _row_of_changes(picture: Plane, y: int, down: bool, ratio: Address, spare: Address, out: Address) -> None:
    """For the gradients from row `y` to the next if `down`, else from each of its pixels to the next."""
    for x in range(0, picture[2], LANES):
        if down:
            p, stride = patch(picture, y - PROFILE_REACH, x, WALK, LANES, spare)
        else:
            p, stride = patch(picture, y, x - PROFILE_REACH, 1, LANES + WALK - 1, spare)[0], 1
        store(out, x, _gradient_change(p, stride, ratio))


@cache
def _sharpen_kernel(scale: int) -> Callable[..., None]:
    @kernel
    def run(turns: Turns, picture: Array, profile: Array, lines: Array, excess: Array, out: Array) -> None:
        rows, width, room = excess.shape[0], excess.shape[1], lines.shape[2]
        for band in share(turns, lines.shape[0], 1):
            source, ratio, spare = plane(picture), pointer(profile), scratch(PATCH_ROOM)
            above = pointer(lines[band])
            below, across, sums, seen = (
                advance(above, room),
                advance(above, 2 * room),
                advance(above, 3 * room),
                advance(above, 4 * room),
            )
            top, across[0] = band * BAND_ROWS, 0
            _row_of_changes(source, top * scale - 1, True, ratio, spare, above)
            for row in range(top, min(top + BAND_ROWS, rows)):
                for x in range(width):
                    sums[x] = 0
                for y in range(row * scale, (row + 1) * scale):
                    _row_of_changes(source, y, True, ratio, spare, below)
                    _row_of_changes(source, y, False, ratio, spare, advance(across, 1))
                    old, new = advance(source[0], y * width), advance(pointer(out), y * width)
                    for x in range(width):
                        change = f32(spec.REBUILD_STEP) * (across[x] - across[x + 1] + above[x] - below[x])
                        new[x], sums[x] = old[x] + change, sums[x] + change
                    above, below = below, above

                # What back-projection takes out, stretched along the row here and down the columns afterwards.
                tolerance, stretched = ratio[5], advance(pointer(excess), row * width)
                for x in range(width // scale):
                    mean = f32(0)
                    for k in range(scale):
                        mean = mean + sums[scale * x + k] * f32(1 / scale**2)
                    seen[x + 1] = mean - clamp(mean, -tolerance, tolerance)
                seen[0], seen[width // scale + 1] = seen[1], seen[width // scale]
                for x in range(width // scale):
                    for k in range(scale):
                        site = f32((k + 0.5) / scale - 0.5)
                        stretched[scale * x + k] = seen[x + 1] + abs(site) * (seen[x + 2 * (site > 0)] - seen[x + 1])

    return run


@kernel
def _take_out(turns: Turns, excess: Array, out: Array) -> None:
    rows, width = excess.shape
    scale = out.shape[1] // rows
    for y in share(turns, rows * scale, 16):
        row, site = y // scale, f32((y % scale + 0.5) / scale - 0.5)
        near = advance(pointer(excess), row * width)
        far = advance(pointer(excess), clamp(row + (1 if site > 0 else -1), 0, rows - 1) * width)
        new = advance(pointer(out), y * width)
        for x in range(width):
            new[x] -= near[x] + abs(site) * (far[x] - near[x])


def sharpen(picture: Tensor, profile: Tensor, scale: int) -> Tensor:
    rows, width = picture.shape[1] // scale, picture.shape[2]
    lines = buffer(picture, -(-rows // BAND_ROWS), 5, width + 2 * LANES)
    excess, out = buffer(picture, rows, width), buffer(picture, *picture.shape)
    _sharpen_kernel(scale)(picture, profile, lines, excess, out)
    _take_out(excess, out)
    return out
