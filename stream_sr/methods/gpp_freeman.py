"""Edges from the gradient profile prior and texture from examples (Tai, Liu, Brown and Lin)."""

from functools import partial

import cv2
import numpy as np
import torch

from stream_sr.kernels.cpu.patches import steeper_pull
from stream_sr.methods import dictionary, freeman, gpp
from stream_sr.methods.dictionary import Dictionary
from stream_sr.methods.planes import Plane, SingleFrame, back_project, enlarge
from stream_sr.settings import Settings

# Two descent steps of 0.2 on the gradient mismatch, as one filter. Back-projection decides the lower frequencies.
REBUILD = 0.04 * np.array([[0, 1, 0], [1, 6, 1], [0, 1, 0]], np.float32)


def upscale(luma: Plane, scale: int, learned: Dictionary | None = None) -> Plane:
    picture = enlarge(luma, scale)
    edges = gpp.steepen(picture, scale)
    # A learned atom is the mean of many examples, so fewer patches need averaging.
    picture += freeman.detail(luma, scale, learned, stride=2 if learned else 1)
    picture += cv2.filter2D(steeper_pull(picture, edges), -1, REBUILD)
    return back_project(picture, luma, scale)


def create(settings: Settings, device: torch.device) -> SingleFrame:
    return SingleFrame(partial(upscale, scale=settings.scale, learned=dictionary.load(settings.model, settings.scale)))
