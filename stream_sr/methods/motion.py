"""Sub-pixel refinement of one frame's motion, against any estimate of the scene.

`cells` is float32 (2, h, w), as the pipeline's flow: (dy, dx) from each cell of the reference to the frame.
"""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from stream_sr.kernels.spec import CELL, LEVEL
from stream_sr.methods.planes import Plane, blur

WINDOW_CELLS = 1.2  # The deviation of the window in which flow is taken as constant.
DAMPING = (0.7 * LEVEL) ** 2  # Flow moves little where the gradient is weaker than this.
FLAT = (0.01 * LEVEL) ** 2  # A blank picture keeps the motion that it had.
SIGNIFICANT = 0.2  # Flow departs from the global motion once that explains this share of the mismatch.

# Each kind's parameters, as mixes of the monomials (1, y, x, yy, yx, xx) in dy and then in dx.
_UNIT = np.eye(12)
_AFFINE = _UNIT[[0, 6, 1, 2, 7, 8]]
MODELS = {
    "translation": _AFFINE[:2],
    "affine": _AFFINE,
    "homography": np.vstack([_AFFINE, _UNIT[3] + _UNIT[10], _UNIT[4] + _UNIT[11]]),  # To second order.
    "flow": _UNIT,
}


def per_pixel(cells: Plane, shape: tuple[int, ...]) -> Plane:
    """(2, H, W). The field is continued past the outer cells' centres, so that an affine motion stays exact."""
    wide = np.pad(cells, ((0, 0), (1, 1), (1, 1)), "reflect", reflect_type="odd")
    return np.stack([cv2.resize(axis, None, fx=CELL, fy=CELL)[CELL:, CELL:][: shape[0], : shape[1]] for axis in wide])


def coordinates(height: int, width: int) -> tuple[Plane, Plane]:
    return np.arange(height, dtype=np.float32)[:, None], np.arange(width, dtype=np.float32)


def follow(plane: Plane, field: Plane, interpolation: int = cv2.INTER_LINEAR) -> Plane:
    """Read `plane` at each of its positions plus `field` (2, H, W)."""
    y, x = coordinates(*plane.shape)
    return np.asarray(cv2.remap(plane, x + field[1], y + field[0], interpolation, None, cv2.BORDER_REPLICATE))


def pool(plane: Plane) -> Plane:
    whole = cv2.copyMakeBorder(plane, 0, -plane.shape[0] % CELL, 0, -plane.shape[1] % CELL, cv2.BORDER_CONSTANT)
    return np.asarray(cv2.resize(whole, None, fx=1 / CELL, fy=1 / CELL, interpolation=cv2.INTER_AREA))


@lru_cache(2)
def _monomials(height: int, width: int) -> NDArray[np.float64]:
    y, x = (np.indices((height, width)) / max(height, width) - 0.5).reshape(2, -1)
    return np.stack([np.ones_like(y), y, x, y * y, y * x, x * x])


def _fit(tensor: Plane, sides: Plane, kind: str) -> Plane:
    """The global motion that best solves each cell's equations, [[yy, yx], [yx, xx]] @ motion = sides."""
    monomials = _monomials(*sides.shape[1:])
    yy, yx, xx = (monomials * part.ravel() @ monomials.T for part in tensor)
    model = MODELS[kind]
    gram, side = model @ np.block([[yy, yx], [yx, xx]]) @ model.T, model @ (sides.reshape(2, -1) @ monomials.T).ravel()
    mix = np.linalg.lstsq(gram, side)[0] @ model
    return (mix.reshape(2, -1) @ monomials).reshape(sides.shape).astype(np.float32)


def refine(cells: Plane, error: Plane, slopes: Plane, weights: Plane, kind: str) -> Plane:
    """One Gauss-Newton step, from the samples' `error` (H, W) against the scene and the scene's `slopes` (2, H, W).

    Flow is drawn to the global motion wherever that fits about as well, since the global one is far more exact.
    """
    gy, gx = slopes * weights
    yy, yx, xx, ye, xe = map(pool, (gy * slopes[0], gy * slopes[1], gx * slopes[1], gy * error, gx * error))
    tensor = np.stack([yy + FLAT, yx, xx + FLAT])
    sides = np.stack([(yy + FLAT) * cells[0] + yx * cells[1] - ye, yx * cells[0] + (xx + FLAT) * cells[1] - xe])
    rigid = _fit(tensor, sides, kind)
    if kind != "flow":
        return rigid

    yy, yx, xx, ye, xe, ee = (blur(part, WINDOW_CELLS) for part in (yy, yx, xx, ye, xe, pool(weights * error**2)))
    yy, xx = yy + DAMPING, xx + DAMPING
    step = np.stack([yx * xe - xx * ye, yx * ye - yy * xe]) / (yy * xx - yx * yx)
    free = cells + step.clip(-1, 1)
    for tolerance_px in (1, 0.3):  # Whatever moves by itself loses its say in the global motion.
        say = 1 / (1 + ((free - rigid) ** 2).sum(0) / tolerance_px**2) ** 2
        rigid = _fit(tensor * say, sides * say, kind)
    dy, dx = free - rigid
    explained = blur(yy * dy * dy + 2 * yx * dy * dx + xx * dx * dx, WINDOW_CELLS) / (ee + DAMPING)
    return rigid + (free - rigid) * (explained**2 / (explained**2 + SIGNIFICANT**2))
