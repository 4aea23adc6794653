"""Scores for pictures. Each takes grey NumPy arrays in 8-bit levels (0..255), of any real type."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

PEAK = 255.0
EDGE_FLOOR = 2.0  # Levels per pixel. Weaker slopes are mostly noise and rounding.
EDGE_SHARE = 0.25  # Only the strongest edges are measured: noise cuts the profiles of weak ones short.
PROFILE_REACH_PX = 8


def _inner(pictures: ArrayLike, border: int) -> NDArray[np.float64]:
    values = np.asarray(pictures, dtype=np.float64)
    height, width = values.shape[-2:]
    return values[..., border : height - border, border : width - border]


def psnr(picture: ArrayLike, truth: ArrayLike, *, border: int = 0) -> float:
    """Peak signal-to-noise ratio in dB, less `border` pixels on each side. Infinite for equal pictures."""
    error = np.mean((_inner(picture, border) - _inner(truth, border)) ** 2)
    return float(10 * np.log10(PEAK**2 / error)) if error else float("inf")


def ssim(picture: ArrayLike, truth: ArrayLike, *, border: int = 0) -> float:
    """Structural similarity (Wang et al. 2004), in their 11x11 Gaussian window. Needs 11 pixels each way."""
    from skimage.metrics import structural_similarity

    a, b = _inner(picture, border), _inner(truth, border)
    return float(structural_similarity(a, b, data_range=PEAK, gaussian_weights=True, use_sample_covariance=False))


def flicker(frames: ArrayLike, truths: ArrayLike, *, border: int = 0) -> float:
    """Mean absolute error, in levels, of the frame-to-frame differences of (N, H, W) frames against the truth's."""
    return float(np.abs(np.diff(_inner(frames, border) - _inner(truths, border), axis=0)).mean())


def edge_width(picture: ArrayLike, truth: ArrayLike | None = None, *, border: int = 0) -> float:
    """Mean spread, in pixels, of the gradient profiles across strong edges (the sigma of Sun et al. 2008).

    A step blurred by a Gaussian of sigma s measures about sqrt(s^2 + 1/3). The edges are found in `truth` if it is
    given, so that several pictures are measured at the same places. NaN if there is no edge.
    """
    slope = np.hypot(*np.gradient(_inner(picture, border)))
    dy, dx = np.array(np.gradient(_inner(picture if truth is None else truth, border)))
    strength = np.hypot(dy, dx)
    sites = np.array(np.nonzero(strength > EDGE_FLOOR))
    peak = strength[*sites]
    across = np.stack([dy[*sites], dx[*sites]]) / peak

    def sample(plane: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
        return ndimage.map_coordinates(plane, sites + steps * across, order=1, mode="nearest")

    crest = (peak >= sample(strength, 1)) & (peak >= sample(strength, -1))
    if not crest.any():
        return float("nan")
    crest &= peak >= np.quantile(peak[crest], 1 - EDGE_SHARE)
    sites, across = sites[:, crest], across[:, crest]

    mass, moment = sample(slope, 0), np.zeros(sites.shape[1])
    for side in (1, -1):
        last = np.full_like(mass, np.inf)  # The picture's own crest may lie a pixel beside the truth's.
        for distance in range(1, PROFILE_REACH_PX + 1):
            value = sample(slope, side * distance)
            last = np.where(value < last, value, 0)  # A profile ends where the slope rises again.
            mass += last
            moment += last * distance**2
    return float(np.mean(np.sqrt(moment / np.maximum(mass, 1e-9))))
