"""The noise estimate, and the filter that it steers; see `reference.fuse` and `reference.planes`."""

import math

from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import Vector, load, pointer, scratch, splat, total
from stream_sr.kernels.cpu.tiles import Address, Array, clamp, patch, plane, store_some
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import NOISE_PATCH, NOISE_REGION
from stream_sr.kernels.workspace import buffer

ENERGY_UNIT = 1 / (6 * spec.LEVEL * spec.NOISE_FLOOR * NOISE_PATCH) ** 2
LANES = 16  # Of the filter; a region is whole runs of them.
AROUND_ROOM = 3 * (LANES + 2)
PATCH_ROOM = (NOISE_PATCH + 2) ** 2


@helper
def _bend(p: Address, at: int) -> Vector:
    return load(p, at, NOISE_PATCH) - 2 * load(p, at + 1, NOISE_PATCH) + load(p, at + 2, NOISE_PATCH)


@kernel
def _estimate_noise(turns: Turns, image: Array, out: Array) -> None:
    for row in share(turns, out.shape[1], 1):
        top, source, spare = row * NOISE_REGION, plane(image), scratch(PATCH_ROOM)
        for column in range(out.shape[2]):
            counted = inverse = spec.NOISE_PRIOR * (NOISE_REGION // NOISE_PATCH) ** 2
            for y in range(top, top + NOISE_REGION, NOISE_PATCH):
                for x in range(column * NOISE_REGION, (column + 1) * NOISE_REGION, NOISE_PATCH):
                    p, stride = patch(source, y - 1, x - 1, NOISE_PATCH + 2, NOISE_PATCH + 2, spare)
                    above, level, squares = _bend(p, 0), _bend(p, stride), splat(0, NOISE_PATCH)
                    for line in range(2, NOISE_PATCH + 2):
                        below = _bend(p, line * stride)
                        response = above - 2 * level + below
                        above, level, squares = level, below, squares + response * response
                    energy = total(squares) * ENERGY_UNIT
                    counted = counted + energy / (energy + 1)
                    inverse = inverse + energy / (energy + 1) ** 2
            out[0, row, column] = clamp(math.log2(counted / inverse) / 2, 0.0, spec.NOISE_OCTAVES)


def estimate_noise(image: Tensor) -> Tensor:
    out = buffer(image, 1, *spec.cells(image, NOISE_REGION))
    _estimate_noise(image, out)
    return out


@helper
def _around(image: Array, y: int, x: int, power: int, spare: Address) -> tuple[Vector, Vector]:
    """A run of pixels, and the mean of the first or second power of the 3x3 around each."""
    p, stride = patch(plane(image), y - 1, x - 1, 3, LANES + 2, spare)
    sums = splat(0, LANES)
    for row in range(3):
        for column in range(3):
            values = load(p, row * stride + column, LANES)
            sums = sums + (values * values if power == 2 else values)
    return load(p, stride + 1, LANES), sums * (1 / 9)


@kernel
def _detail(turns: Turns, image: Array, out: Array) -> None:
    width, spare = image.shape[2], scratch(AROUND_ROOM)
    for y in share(turns, image.shape[1], 16):
        for x in range(0, width, LANES):
            pixels, mean = _around(image, y, x, 1, spare)
            store_some(pointer(out), y * width + x, pixels - mean, LANES, width - x)


@kernel
def _shrink_detail(turns: Turns, image: Array, detail: Array, octaves: Array, out: Array) -> None:
    width, spare = image.shape[2], scratch(AROUND_ROOM)
    for y in share(turns, image.shape[1], 16):
        for x in range(0, width, LANES):
            noise = spec.FLOOR_VARIANCE * (math.exp(octaves[0, y // NOISE_REGION, x // NOISE_REGION] * math.log(4)) - 1)
            own, energy = _around(detail, y, x, 2, spare)
            pixels = load(patch(plane(image), y, x, 1, LANES, spare)[0], 0, LANES)
            cleaned = pixels - own * min(noise / (energy + spec.TINY_VARIANCE), 1)
            store_some(pointer(out), y * width + x, cleaned, LANES, width - x)


def denoise(image: Tensor, octaves: Tensor) -> Tensor:
    detail, out = buffer(image, *image.shape), buffer(image, *image.shape)
    _detail(image, detail)
    _shrink_detail(image, detail, octaves, out)
    return out
