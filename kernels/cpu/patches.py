"""Hot loops of the exemplar methods. Patches lie on a grid, `stride` input pixels apart."""

import numpy as np
from numpy.typing import NDArray
from torch import from_numpy

from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import NATIVE, absolute, flip, load, pointer, splat, store
from stream_sr.kernels.cpu.turns import Turns, share

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

PATCH = 7  # Input pixels per side.
FEATURES = 10  # Per patch. A constant, so that the search holds a group of patches in registers.
LANES = 2 * NATIVE


def describe(plane: Floats, basis: Floats, stride: int) -> Floats:
    """(rows, FEATURES, columns): each whole patch of `plane`, projected on `basis` (FEATURES, PATCH, PATCH)."""
    rows, columns = (plane.shape[0] - PATCH) // stride + 1, (plane.shape[1] - PATCH) // stride + 1
    out = np.zeros((rows, FEATURES, columns), np.float32)
    _describe(plane, basis, stride, from_numpy(out))
    return out


@kernel
def _describe(turns: Turns, plane: Floats, basis: Floats, stride: int, out: Floats) -> None:
    rows, _, columns = out.shape
    for row in share(turns, rows, 4):
        taps = np.empty((PATCH, columns), np.float32)
        for i in range(PATCH):
            line = plane[row * stride + i]
            for j in range(PATCH):
                for x in range(columns):
                    taps[j, x] = line[np.uint64(x * stride + j)]
            for feature in range(FEATURES):
                total, weights = out[row, feature], basis[feature, i]
                for x in range(columns):
                    value = total[x]
                    for j in range(PATCH):
                        value += weights[j] * taps[j, x]
                    total[x] = value


def best_atoms(features: Floats, atoms: Floats) -> tuple[Indices, Floats]:
    """For each patch, the unit atom (of (K, FEATURES)) that it lies most along, either way, and how far.

    For a few hundred atoms this exhaustive search is several times quicker than a tree.
    """
    rows, _, columns = features.shape
    indices, gains = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.float32)
    _best_atoms(from_numpy(np.pad(features, ((0, 0), (0, 0), (0, -columns % LANES)))), atoms, indices, gains)
    return indices, gains


@kernel
def _best_atoms(turns: Turns, features: Floats, atoms: Floats, indices: Indices, gains: Floats) -> None:
    rows, _, padded = features.shape
    for row in share(turns, rows, 2):
        patches, winners = pointer(features[row]), np.empty(padded, np.float32)
        for x in range(0, padded, LANES):
            best = winner = splat(np.float32(0), LANES)
            for number in range(len(atoms)):
                along = splat(np.float32(0), LANES)
                for feature in range(FEATURES):
                    along = along + atoms[number, feature] * load(patches, feature * padded + x, LANES)
                winner = max(
                    winner, flip(splat(number, LANES), absolute(along) - best)
                )  # Numbers rise, so the latest wins.
                best = max(best, absolute(along))
            store(pointer(winners), x, winner)
        for x in range(indices.shape[1]):
            index, gain = np.uint32(winners[x]), np.float32(0)
            for feature in range(FEATURES):
                gain += atoms[index, feature] * features[row, feature, x]
            indices[row, x], gains[row, x] = index, gain


def paste(details: Floats, indices: Indices, gains: Floats, step: int) -> Floats:
    """Sum the chosen `details` (K, side, side), times their gains, `step` output pixels apart.

    `indices` and `gains` are (rows, columns, neighbours). Each detail is stored column by column: a row of patches then
    adds up in a strip of the same order, by one long vector loop for each patch.
    """
    side = details.shape[1]
    out = np.zeros([(count - 1) * step + side for count in indices.shape[:2]], np.float32)
    apart = -(-side // step)  # Rows of patches this far apart do not overlap.
    for first in range(apart):
        _paste(details.reshape(len(details), -1), indices, gains, side, step, first, apart, from_numpy(out))
    return out


@kernel
def _paste(
    turns: Turns,
    details: Floats,
    indices: Indices,
    gains: Floats,
    side: int,
    step: int,
    first: int,
    apart: int,
    out: Floats,
) -> None:
    rows, columns, neighbours = indices.shape
    for turn in share(turns, (rows - first + apart - 1) // apart, 2):
        row, strip = first + turn * apart, np.zeros(out.shape[1] * side, np.float32)
        for x in range(columns):
            start = np.uint64(x * step * side)
            for k in range(neighbours):
                index, gain = np.uint64(indices[row, x, k]), gains[row, x, k]
                for n in range(np.uint64(side * side)):
                    strip[start + n] += gain * details[index, n]
        for i in range(side):
            line = out[row * step + i]
            for j in range(len(line)):
                line[j] += strip[np.uint64(j * side + i)]


def steeper_pull(picture: Floats, rival: Floats) -> Floats:
    """The direction in which `picture` must move to take on `rival`'s gradients wherever those are the larger."""
    out = np.zeros_like(picture)
    _steeper_pull(picture, rival, from_numpy(out))
    return out


@kernel
def _steeper_pull(turns: Turns, picture: Floats, rival: Floats, out: Floats) -> None:
    height, width = picture.shape
    for row in share(turns, height - 2, 16):
        y = row + 1
        down, across = _gradient_gain(picture[y], picture[y + 1], rival[y], rival[y + 1])
        above, _ = _gradient_gain(picture[y - 1], picture[y], rival[y - 1], rival[y])
        line = out[y]
        for x in range(width - 2):
            line[x + 1] = above[x + 1] - down[x + 1] + across[x] - across[x + 1]


@helper
def _gradient_gain(here: Floats, below: Floats, rival: Floats, rival_below: Floats) -> tuple[Floats, Floats]:
    down, across = np.empty(len(here) - 1, np.float32), np.empty(len(here) - 1, np.float32)
    for x in range(len(down)):
        dy, dx = below[x] - here[x], here[x + 1] - here[x]
        rival_dy, rival_dx = rival_below[x] - rival[x], rival[x + 1] - rival[x]
        steeper = np.float32(rival_dy * rival_dy + rival_dx * rival_dx > dy * dy + dx * dx)
        down[x], across[x] = steeper * (rival_dy - dy), steeper * (rival_dx - dx)
    return down, across
