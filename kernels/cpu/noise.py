"""The noise estimate; see `reference.fuse`."""

import math

from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import Vector, load, scratch, splat, total
from stream_sr.kernels.cpu.tiles import Address, Array, clamp, patch, plane
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import NOISE_PATCH, NOISE_REGION
from stream_sr.kernels.workspace import buffer

ENERGY_UNIT = 1 / (6 * spec.LEVEL * spec.NOISE_FLOOR * NOISE_PATCH) ** 2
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
