"""Total variation with a spatial and a spectral data term (after Chatterjee, Namboodiri and Chaudhuri).

The spatial term asks that the picture shrink to the input. Alone, it lets the prior flatten texture. The spectral term
asks that the picture keep the input's frequencies, with the pixels' blur undone.
"""

from functools import partial

import numpy as np
import torch
from scipy import fft
from scipy.special import diric

from stream_sr.kernels.cpu.scattered import apply_stencil
from stream_sr.kernels.spec import LEVEL
from stream_sr.methods.planes import Plane, SingleFrame, enlarge, shrink, spatial_noise, typical_slope
from stream_sr.methods.reconstruction import LEAST_NOISE, conjugate_gradient, total_variation
from stream_sr.settings import Settings

ROUNDS = 3
STEPS = 8
STRENGTH = 0.04  # Of the prior: more flattens fine texture, less leaves noise.
MOST_NOISE = 5 * LEVEL  # One frame cannot tell more from fine texture, which must not be smoothed away.
SPECTRAL = 0.5  # The spectral term's weight beside the spatial one's.


def upscale(luma: Plane, scale: int, *, spectral: float = SPECTRAL) -> Plane:
    height, width = luma.shape
    v, u = np.pi * np.arange(height)[:, None] / height, np.pi * np.arange(width) / width
    response = (diric(v / scale, scale) * diric(u / scale, scale)).astype(np.float32)
    # The band's top is the most aliased, so its say falls to nothing there.
    say = (spectral * np.cos(v / 2) * np.cos(u / 2)).astype(np.float32)

    def band(picture: Plane) -> Plane:
        rows = fft.dct(picture, norm="ortho")[:, :width]
        return fft.dct(rows, axis=0, norm="ortho")[:height] / scale

    def pull(pixels: Plane, frequencies: Plane) -> Plane:
        """The transpose of `shrink` on the one, plus that of `band` on the other."""
        columns = fft.idct(say * frequencies / scale, n=height * scale, axis=0, norm="ortho")
        return fft.idct(columns, n=width * scale, norm="ortho") + enlarge(pixels / scale**2, scale, "nearest")

    def matrix(prior: Plane, picture: Plane) -> Plane:
        return pull(shrink(picture, scale), band(picture)) + apply_stencil(prior, picture)

    noise = min(spatial_noise(luma), MOST_NOISE)
    strength, slope = STRENGTH * (noise**2 + LEAST_NOISE**2), typical_slope(luma, noise) / scale**0.5
    picture = enlarge(luma, scale)
    with fft.set_workers(torch.get_num_threads()):
        side = pull(luma, fft.dctn(luma, norm="ortho") / response)
        for _ in range(ROUNDS):
            prior = total_variation(picture, strength, slope)
            picture = conjugate_gradient(partial(matrix, prior), side, picture, STEPS)
    return picture


def create(settings: Settings, device: torch.device) -> SingleFrame:
    return SingleFrame(partial(upscale, scale=settings.scale))
