"""Tikhonov-regularised least squares, by conjugate gradient with a circulant preconditioner (after Nguyen et al.)."""

import numpy as np
import torch
from scipy import fft
from scipy.special import diric

from stream_sr.methods.burst import Burst, Windowed
from stream_sr.methods.map import gaussian_prior
from stream_sr.methods.planes import Plane
from stream_sr.methods.reconstruction import Reconstruction
from stream_sr.settings import Settings

STEPS = 15


def fuse(burst: Burst, scale: int) -> Plane:
    estimate = Reconstruction(burst, scale)
    weight, prior = gaussian_prior(estimate, burst)
    height, width = estimate.scene.shape
    padded = [fft.next_fast_len(side, real=True) for side in (height, width)]

    # Were the samples spread evenly, the matrix would be a convolution with this spectrum.
    v, u = 2 * np.pi * fft.fftfreq(padded[0])[:, None], 2 * np.pi * fft.rfftfreq(padded[1])
    sensing = (diric(v, scale) * diric(u, scale)) ** 2 * (2 + np.cos(v)) * (2 + np.cos(u)) / 9
    roughness = 6 - 2 * (np.cos(v) + np.cos(u) + np.cos(v) * np.cos(u))
    inverse = (1 / (len(burst.frames) / scale**2 * sensing + weight * roughness)).astype(np.float32)

    def precondition(plane: Plane) -> Plane:
        with fft.set_workers(torch.get_num_threads()):
            return np.ascontiguousarray(fft.irfft2(fft.rfft2(plane, padded) * inverse, padded)[:height, :width])

    estimate.solve(prior, STEPS, precondition)
    return estimate.picture


def create(settings: Settings, device: torch.device) -> Windowed:
    return Windowed(fuse, settings)
