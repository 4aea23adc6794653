"""The gradient profile prior (Sun, Xu and Shum): the pipeline's sharpening stage, on one bicubic frame."""

from functools import partial

import torch

from stream_sr.kernels.filters import profile_ratio
from stream_sr.methods.planes import Plane, SingleFrame, as_batch, back_project, enlarge, kernels_for
from stream_sr.settings import Settings

PROFILE = profile_ratio(0.7)  # Narrows a profile to about 0.6 of its bicubic width.


def steepen(picture: Plane, scale: int) -> Plane:
    return kernels_for(scale).sharpen(as_batch(picture), PROFILE, scale)[0].numpy()


def upscale(luma: Plane, scale: int) -> Plane:
    return back_project(steepen(enlarge(luma, scale), scale), luma, scale)


def create(settings: Settings, device: torch.device) -> SingleFrame:
    return SingleFrame(partial(upscale, scale=settings.scale))
