"""Holds the Triton kernels to the reference on the card at hand, before their first real frame."""

import sys
from dataclasses import replace
from functools import cache
from threading import Timer

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr import kernels, methods
from stream_sr.devices import Stopwatch, out_of_memory
from stream_sr.frames import Layout
from stream_sr.kernels import reference
from stream_sr.pipeline import Pipeline
from stream_sr.settings import Settings

MOST_ERROR_LEVELS = 0.3  # In the mean. The net's 16-bit floats give under 0.05.
SIDE_PX = 32  # The least with three pyramid levels, which it takes to reach every kernel.
PATIENCE_S = 3.0


def check_kernels(settings: Settings, device: torch.device) -> None:
    """On an error or a wrong picture, say so, and have the reference run on this device from now on."""
    if settings.method == "fusion":
        # Sharpening can be switched on between frames, and must not wait for its compiler then.
        _check(replace(settings, sharpen=0.5), device)
    else:
        _check(Settings(scale=settings.scale, method="bicubic"), device)


def _last_picture(settings: Settings, device: torch.device) -> Tensor:
    """Of two frames of a coloured texture that moves by half a pixel each way."""
    texture = 64 + 128 * torch.rand(1, 3, SIDE_PX // 2, SIDE_PX // 2, generator=torch.Generator().manual_seed(0))
    fine = F.interpolate(texture, 2 * SIDE_PX + 1, mode="bicubic")[0]
    layout = Layout(((3, SIDE_PX, SIDE_PX),), torch.uint8, 255)
    pipeline = Pipeline(methods.create(settings, device), layout, settings, device, Stopwatch(device))
    out = torch.empty(3, settings.scale * SIDE_PX, settings.scale * SIDE_PX, dtype=torch.uint8, device=device)
    with torch.cuda.device_of(out):  # Triton launches on the current card, wherever the tensors are.
        for first in (0, 1):
            pipeline([F.avg_pool2d(fine[:, first:, first:], 2).to(device, torch.uint8)], [out])
    return out.cpu().float()


@cache
def _check(settings: Settings, device: torch.device) -> None:
    with kernels.using(reference):
        expected = _last_picture(settings, torch.device("cpu"))
    notice = "stream-sr: preparing the GPU's kernels, which takes up to a minute the first time."
    slow = Timer(PATIENCE_S, print, [notice], {"file": sys.stderr})
    slow.start()
    try:
        error = float((_last_picture(settings, device) - expected).abs().mean())
        fault = None if error <= MOST_ERROR_LEVELS else f"are off by {error:.1f} levels"
    except Exception as failure:  # Triton's compiler and the driver have no common kind of error.
        if out_of_memory(failure):
            raise
        fault = f"fail ({type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]})"
    finally:
        slow.cancel()
    if fault:
        kernels.give_up(device, f"the Triton kernels {fault} on {device}")
