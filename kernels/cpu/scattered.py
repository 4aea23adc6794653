"""Hot loops over the scattered samples of registered frames, for the papers' multi-frame methods.

`frames` is float32 (N, H, W). `motion` is float32 (N, 2, H, W): pixel p of the reference shows at p + (dy, dx) in that
frame. A `sensed` plane is the enlarged scene as a pixel would see it: its entry (p + MARGIN_LR_PX) * scale is what a
pixel at position p of the reference measures. A `stencil` (5, ...) is a symmetric matrix over a plane: each site's
coupling to itself and to its east, south, south-east and south-west neighbours.
"""

import numpy as np
from numpy.typing import NDArray
from torch import from_numpy

from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.turns import Turns, share

Floats = NDArray[np.float32]

MARGIN_LR_PX = 2  # Samples lie up to a pixel outside the reference, and blur reaches a little further.
HALF = np.float32(0.5)
ONE = np.float32(1)
OFFSET_LIMIT = np.float32(0.75)


@helper
def _slopes(field: Floats, y: int, x: int) -> tuple[float, float]:
    up, down, left, right = max(y - 1, 0), min(y + 1, field.shape[0] - 1), max(x - 1, 0), min(x + 1, field.shape[1] - 1)
    return (field[down, x] - field[up, x]) * HALF, (field[y, right] - field[y, left]) * HALF


@helper
def _nearest(frame: Floats, dy: Floats, dx: Floats, y: int, x: int, scale: int) -> tuple:
    """The frame's pixel nearest to (y, x) of the reference: whether there is one, its value and its sensed site."""
    step_y, step_x = np.rint(dy[y, x]), np.rint(dx[y, x])
    row, column = y + int(step_y), x + int(step_x)
    inside = 0 <= row < frame.shape[0] and 0 <= column < frame.shape[1]
    off_y, off_x = step_y - dy[y, x], step_x - dx[y, x]
    (yy, yx), (xy, xx) = _slopes(dy, y, x), _slopes(dx, y, x)  # Zoom and rotation change the offset on the way back.
    site_y = (min(max(off_y - yy * off_y - yx * off_x, -OFFSET_LIMIT), OFFSET_LIMIT) + ONE) * np.float32(scale)
    site_x = (min(max(off_x - xy * off_y - xx * off_x, -OFFSET_LIMIT), OFFSET_LIMIT) + ONE) * np.float32(scale)
    i, j = (y + MARGIN_LR_PX - 1) * scale + int(site_y), (x + MARGIN_LR_PX - 1) * scale + int(site_x)
    value = frame[row, column] if inside else np.float32(0)
    return inside, value, i, j, site_y - np.floor(site_y), site_x - np.floor(site_x)


def scatter(frames: Floats, motion: Floats, weights: Floats, scale: int) -> tuple[Floats, Floats]:
    """The normal equations (stencil, right side) of the weighted samples, as bilinear readings of a sensed plane.

    `weights` is (N, H, W), on the reference's grid. A solver's iterations then cost the same for any number of frames.
    """
    side = np.zeros([(size + 2 * MARGIN_LR_PX) * scale for size in frames.shape[1:]], np.float32)
    stencil = np.zeros((5, *side.shape), np.float32)
    for first in range(3):  # Rows three apart never write the same site.
        _scatter(frames, motion, weights, scale, first, from_numpy(stencil), side)
    return stencil, side


@kernel
def _scatter(
    turns: Turns, frames: Floats, motion: Floats, weights: Floats, scale: int, first: int, stencil: Floats, side: Floats
) -> None:
    count, height, width = frames.shape
    own, east, south, south_east, south_west = stencil[0], stencil[1], stencil[2], stencil[3], stencil[4]
    for third in share(turns, (height + 2 - first) // 3, 2):
        y = first + 3 * third
        for k in range(count):
            frame, dy, dx = frames[k], motion[k, 0], motion[k, 1]
            for x in range(width):
                inside, value, i, j, v, u = _nearest(frame, dy, dx, y, x, scale)
                if inside:
                    a, b, c, d = (ONE - v) * (ONE - u), (ONE - v) * u, v * (ONE - u), v * u
                    weight = weights[k, y, x]
                    for m, n, part in ((i, j, a), (i, j + 1, b), (i + 1, j, c), (i + 1, j + 1, d)):
                        side[m, n] += weight * part * value
                        own[m, n] += weight * part * part
                    east[i, j] += weight * a * b
                    east[i + 1, j] += weight * c * d
                    south[i, j] += weight * a * c
                    south[i, j + 1] += weight * b * d
                    south_east[i, j] += weight * a * d
                    south_west[i, j + 1] += weight * b * c


def residuals(sensed: Floats, frame: Floats, motion: Floats, scale: int) -> Floats:
    """(4, H, W) for one frame's samples: measured less predicted, the prediction's slopes (y, x) per input pixel, and
    1 where there is a sample. All are 0 where there is none."""
    out = np.zeros((4, *frame.shape), np.float32)
    _residuals(sensed, frame, motion, scale, from_numpy(out))
    return out


@kernel
def _residuals(turns: Turns, sensed: Floats, frame: Floats, motion: Floats, scale: int, out: Floats) -> None:
    height, width = frame.shape
    dy, dx = motion[0], motion[1]
    for y in share(turns, height, 8):
        for x in range(width):
            inside, value, i, j, v, u = _nearest(frame, dy, dx, y, x, scale)
            if inside:
                a, b, c, d = sensed[i, j], sensed[i, j + 1], sensed[i + 1, j], sensed[i + 1, j + 1]
                top, bottom = a + (b - a) * u, c + (d - c) * u
                out[0, y, x] = value - top - (bottom - top) * v
                out[1, y, x] = (bottom - top) * np.float32(scale)
                out[2, y, x] = ((b - a) * (ONE - v) + (d - c) * v) * np.float32(scale)
                out[3, y, x] = ONE


def apply_stencil(stencil: Floats, plane: Floats) -> Floats:
    """The product of a stencil and a plane. Couplings that would leave the plane must be 0."""
    out = np.empty_like(plane)
    _apply_stencil(stencil, plane, from_numpy(out))
    return out


@kernel
def _apply_stencil(turns: Turns, stencil: Floats, plane: Floats, out: Floats) -> None:
    height, width = plane.shape
    for y in share(turns, height, 16):
        total, here, own, east = out[y], plane[y], stencil[0, y], stencil[1, y]
        for x in range(width):
            total[x] = own[x] * here[x]
        _add_products(total[:-1], east[:-1], here[1:])
        _add_products(total[1:], east[:-1], here[:-1])
        if y + 1 < height:
            _add_products(total, stencil[2, y], plane[y + 1])
            _add_products(total[:-1], stencil[3, y, :-1], plane[y + 1, 1:])
            _add_products(total[1:], stencil[4, y, 1:], plane[y + 1, :-1])
        if y > 0:
            _add_products(total, stencil[2, y - 1], plane[y - 1])
            _add_products(total[1:], stencil[3, y - 1, :-1], plane[y - 1, :-1])
            _add_products(total[:-1], stencil[4, y - 1, 1:], plane[y - 1, 1:])


@helper
def _add_products(total: Floats, a: Floats, b: Floats) -> None:
    for x in range(len(total)):
        total[x] += a[x] * b[x]
