"""Hot loops of `mlp-pnn` and `seq-nn`. `frames` and `motion` are as in `scattered`; frame 0 is the reference."""

import numpy as np
from numpy.typing import NDArray
from torch import from_numpy

from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import NATIVE, load, pointer, splat, store
from stream_sr.kernels.cpu.turns import Turns, share

Floats = NDArray[np.float32]

TABLE_STEPS = 2048  # Entries of a kernel table per squared pixel of distance.
TABLE_SIZE = TABLE_STEPS // 2 + 1  # No site is further than half a pixel's diagonal from the nearest pixel.
LANES = 2 * NATIVE
HALF = np.float32(0.5)


@helper
def _site(phase: int, scale: int) -> np.float32:
    return (np.float32(phase) + HALF) / np.float32(scale) - HALF


@helper
def _entry(dy: float, dx: float) -> np.uint32:
    return np.uint32((dy * dy + dx * dx) * np.float32(TABLE_STEPS) + HALF)


def gather(frames: Floats, motion: Floats, table: Floats, scale: int, closest_only: bool) -> Floats:
    """Give each output site the mean of every frame's nearest pixel, weighted by `table` at its squared distance.

    With `closest_only`, the pixel of greatest weight is taken alone. Weights must be positive.
    """
    out = np.zeros(np.multiply(frames.shape[1:], scale), np.float32)
    _gather(frames, motion, table, scale, closest_only, from_numpy(out))
    return out


@kernel
def _gather(
    turns: Turns, frames: Floats, motion: Floats, table: Floats, scale: int, closest_only: bool, out: Floats
) -> None:
    count, height, width = frames.shape
    for row in share(turns, height * scale, 8):
        y, site_y = row // scale, _site(row % scale, scale)
        beside = min(max(y + (1 if site_y > 0 else -1), 0), height - 1)
        total, weights = out[row], np.zeros(width * scale, np.float32)
        for k in range(count):
            dy = motion[k, 0, y] + (motion[k, 0, beside] - motion[k, 0, y]) * abs(site_y) + site_y
            dx = motion[k, 1, y] + (motion[k, 1, beside] - motion[k, 1, y]) * abs(site_y)
            frame = frames[k]
            for phase in range(scale):
                site_x = _site(phase, scale)
                side = 1 if site_x > 0 else -1
                for x in range(width):
                    other = np.uint64(min(max(x + side, 0), width - 1))
                    v, u = dy[x] + (dy[other] - dy[x]) * abs(site_x), dx[x] + (dx[other] - dx[x]) * abs(site_x) + site_x
                    i, j = np.uint64(y + int(np.rint(v))), np.uint64(x + int(np.rint(u)))
                    if i < np.uint64(height) and j < np.uint64(width):  # A negative index has wrapped round.
                        weight, at = table[_entry(v - np.rint(v), u - np.rint(u))], np.uint64(x * scale + phase)
                        if not closest_only:
                            total[at] += weight * frame[i, j]
                            weights[at] += weight
                        elif weight > weights[at]:
                            total[at], weights[at] = weight * frame[i, j], weight
        total /= weights


def gather_shifted(frames: Floats, shifts: Floats, table: Floats, scale: int) -> Floats:
    """`gather` for frames that only shift, by (N, 2). Weights then repeat in every pixel, and whole rows are summed."""
    out = np.empty(np.multiply(frames.shape[1:], scale), np.float32)
    _gather_shifted(np.ascontiguousarray(frames), shifts, table, scale, from_numpy(out))
    return out


@kernel
def _gather_shifted(turns: Turns, frames: Floats, shifts: Floats, table: Floats, scale: int, out: Floats) -> None:
    count, height, width = frames.shape
    weights, origins, steps = np.empty(count, np.float32), np.empty(count, np.intp), np.empty(count, np.intp)
    for row in share(turns, height * scale, 8):
        y, site_y = row // scale, _site(row % scale, scale)
        line, pixels, total = out[row], pointer(frames), np.empty(width, np.float32)
        for phase in range(scale):
            used, start, stop, weight_sum = 0, 0, width, np.float32(0)
            for k in range(count):
                v, u = shifts[k, 0] + site_y, shifts[k, 1] + _site(phase, scale)
                i, j = y + int(np.rint(v)), int(np.rint(u))
                if 0 <= i < height:
                    weights[used] = table[_entry(v - np.rint(v), u - np.rint(u))]
                    origins[used], steps[used] = (k * height + i) * width + j, j
                    used, start, stop = used + 1, max(start, -j), min(stop, width - j)
                    weight_sum += weights[used - 1]
            if stop - start < LANES:
                start = stop = 0
            for left in range(start, stop, LANES):  # Every frame covers these columns.
                x, sums = min(left, stop - LANES), splat(np.float32(0), LANES)
                for k in range(used):
                    sums = sums + weights[k] * load(pixels, origins[k] + x, LANES)
                store(pointer(total), x, sums * (np.float32(1) / weight_sum))
            for edge in range(width - (stop - start)):
                x, value, weight_sum = edge if edge < start else edge + stop - start, np.float32(0), np.float32(0)
                for k in range(used):
                    if 0 <= x + steps[k] < width:
                        value, weight_sum = value + weights[k] * pixels[origins[k] + x], weight_sum + weights[k]
                total[x] = value / weight_sum
            for x in range(width):
                line[np.uint64(x * scale + phase)] = total[x]


def filter_symmetric(plane: Floats, quadrant: Floats) -> Floats:
    """Filter by the kernel whose tap at (+-i, +-j) is `quadrant[i, j]`, repeating the edges.

    Rows that share a tap are added first. OpenCV's general filter takes several times as long.
    """
    taps = quadrant.copy()
    taps[0] /= 2  # The middle row and column pair with themselves.
    taps[:, 0] /= 2
    out = np.empty_like(plane)
    _filter_symmetric(plane, taps, from_numpy(out))
    return out


@kernel
def _filter_symmetric(turns: Turns, plane: Floats, taps: Floats, out: Floats) -> None:
    height, width = plane.shape
    reach = len(taps) - 1
    pairs, total = np.zeros((reach + 1, width + 2 * reach + LANES), np.float32), np.empty(width + LANES, np.float32)
    for y in share(turns, height, 8):
        for i in range(reach + 1):
            above, below, middle = plane[max(y - i, 0)], plane[min(y + i, height - 1)], pairs[i, reach:]
            for x in range(width):
                middle[x] = above[x] + below[x]
            for j in range(reach):
                pairs[i, j], middle[width + j] = middle[0], middle[width - 1]
        for x in range(0, width, LANES):
            sums = splat(np.float32(0), LANES)
            for i in range(reach + 1):
                at = i * pairs.shape[1] + reach + x
                for j in range(reach + 1):
                    sums = sums + taps[i, j] * (
                        load(pointer(pairs), at - j, LANES) + load(pointer(pairs), at + j, LANES)
                    )
            store(pointer(total), x, sums)
        for x in range(width):
            out[y, x] = total[x]
