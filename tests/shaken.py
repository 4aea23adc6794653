"""Sharp scenes, and what a shaking camera with large pixels makes of them."""

import cv2
import numpy as np

from stream_sr.models.mlp_pnn import film

SINGLE_FRAME_METHODS = ("tv", "gpp", "freeman", "lle", "gpp-freeman")


def scene(side, seed=0):
    """Overlapping discs of many sizes, in 0.15..0.85."""
    rng, canvas = np.random.default_rng(seed), np.full((4 * side, 4 * side), 0.5, np.float32)
    for radius in sorted(8 / rng.uniform(0.1, 1, side**2 // 25), reverse=True):
        cv2.circle(canvas, rng.integers(4 * side, size=2).tolist(), int(radius), rng.uniform(0.15, 0.85), -1)
    return cv2.resize(cv2.GaussianBlur(canvas, None, 1.5), (side, side), interpolation=cv2.INTER_AREA)


def shaken(truth, scale, count, *, noise=0, reach=1.0):
    """Frames in 0..1, of which the first is not shifted, and their shifts."""
    rng = np.random.default_rng(0)
    shifts = rng.uniform(-reach, reach, (count, 2))
    shifts[0] = 0
    return film(255 * truth, shifts, scale, noise, rng) / 255, shifts
