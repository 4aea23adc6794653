"""Hot loops of the exemplar methods. Patches lie on a grid, `stride` input pixels apart."""

import numpy as np
from numba import njit, prange
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

PATCH = 7  # Input pixels per side.
FEATURES = 10  # Per patch. A constant, so that the search unrolls its dot product and vectorises across patches.


@njit(parallel=True, nogil=True, cache=True, fastmath=True)
def describe(plane: Floats, basis: Floats, stride: int) -> Floats:
    """(rows, FEATURES, columns): each whole patch of `plane`, projected on `basis` (FEATURES, PATCH, PATCH)."""
    rows, columns = (plane.shape[0] - PATCH) // stride + 1, (plane.shape[1] - PATCH) // stride + 1
    out = np.zeros((rows, FEATURES, columns), np.float32)
    for row in prange(rows):
        taps = np.empty((PATCH, columns), np.float32)
        for i in range(PATCH):
            line = plane[np.int64(row) * stride + i]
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
    return out


@njit(parallel=True, nogil=True, cache=True, fastmath=True)
def best_atoms(features: Floats, atoms: Floats) -> tuple[Indices, Floats]:
    """For each patch, the unit atom (of (K, FEATURES)) that it lies most along, either way, and how far.

    For a few hundred atoms this exhaustive search is several times quicker than a tree.
    """
    rows, _, columns = features.shape
    indices, gains = np.zeros((rows, columns), np.int32), np.zeros((rows, columns), np.float32)
    for row in prange(rows):
        patches, index, gain = features[row], indices[row], gains[row]
        for number in range(len(atoms)):
            atom = atoms[number]
            for x in range(columns):
                along = np.float32(0)
                for feature in range(FEATURES):
                    along += atom[feature] * patches[feature, x]
                better = abs(along) > abs(gain[x])
                index[x] = np.int32(number) if better else index[x]
                gain[x] = along if better else gain[x]
    return indices, gains


@njit(parallel=True, nogil=True, cache=True, fastmath=True)
def paste(details: Floats, indices: Indices, gains: Floats, step: int) -> Floats:
    """Sum the chosen `details` (K, side, side), times their gains, `step` output pixels apart.

    `indices` and `gains` are (rows, columns, neighbours). Each detail is stored column by column: a row of patches then
    adds up in a strip of the same order, by one long vector loop for each patch.
    """
    rows, columns, neighbours = indices.shape
    side = details.shape[1]
    flat = details.reshape(len(details), side * side)
    out = np.zeros(((rows - 1) * step + side, (columns - 1) * step + side), np.float32)
    phases = -(-side // step)  # Rows of patches this far apart do not overlap.
    for phase in range(phases):
        for turn in prange((rows - phase + phases - 1) // phases):
            row = np.int64(turn) * phases + phase
            strip = np.zeros(out.shape[1] * side, np.float32)
            for x in range(columns):
                start = np.uint64(x * step * side)
                for k in range(neighbours):
                    index, gain = np.uint64(indices[row, x, k]), gains[row, x, k]
                    for n in range(np.uint64(side * side)):
                        strip[start + n] += gain * flat[index, n]
            for i in range(side):
                line = out[row * step + i]
                for j in range(len(line)):
                    line[j] += strip[np.uint64(j * side + i)]
    return out


@njit(parallel=True, nogil=True, cache=True, fastmath=True)
def steeper_pull(picture: Floats, rival: Floats) -> Floats:
    """The direction in which `picture` must move to take on `rival`'s gradients wherever those are the larger."""
    height, width = picture.shape
    out = np.zeros_like(picture)
    for row in prange(1, height - 1):
        y = np.int64(row)
        down, across = _gradient_gain(picture[y], picture[y + 1], rival[y], rival[y + 1])
        above, _ = _gradient_gain(picture[y - 1], picture[y], rival[y - 1], rival[y])
        line = out[y]
        for x in range(width - 2):
            line[x + 1] = above[x + 1] - down[x + 1] + across[x] - across[x + 1]
    return out


@njit(inline="always")
def _gradient_gain(here: Floats, below: Floats, rival: Floats, rival_below: Floats) -> tuple[Floats, Floats]:
    down, across = np.empty(len(here) - 1, np.float32), np.empty(len(here) - 1, np.float32)
    for x in range(len(down)):
        dy, dx = below[x] - here[x], here[x + 1] - here[x]
        rival_dy, rival_dx = rival_below[x] - rival[x], rival[x + 1] - rival[x]
        steeper = np.float32(rival_dy * rival_dy + rival_dx * rival_dx > dy * dy + dx * dx)
        down[x], across[x] = steeper * (rival_dy - dy), steeper * (rival_dx - dx)
    return down, across
