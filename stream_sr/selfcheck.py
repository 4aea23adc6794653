"""Holds the Triton kernels to the reference on the card at hand, before their first real frame."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr import kernels
from stream_sr.kernels import reference
from stream_sr.kernels.spec import LEVEL
from stream_sr.methods.fusion import Fusion
from stream_sr.settings import Settings

MOST_ERROR = 0.3 * LEVEL  # In the mean. The net's 16-bit floats give under 0.05.


def _last_picture(fusion: Fusion, device: torch.device) -> Tensor:
    """Of two frames of a texture that moves by half a pixel each way."""
    texture = 0.25 + 0.5 * torch.rand(1, 1, 12, 12, generator=torch.Generator().manual_seed(0))
    fine = F.interpolate(texture, (49, 49), mode="bicubic")[0]
    fusion(F.avg_pool2d(fine, 2)[0].to(device))
    return fusion(F.avg_pool2d(fine[:, 1:, 1:], 2)[0].to(device)).cpu()


@cache
def check_kernels(settings: Settings, device: torch.device) -> None:
    """On an error or a wrong picture, say so, and have the reference run on this device from now on."""
    cpu = torch.device("cpu")
    expected = _last_picture(Fusion(settings, cpu, reference), cpu)
    try:
        error = float((_last_picture(Fusion(settings, device), device) - expected).abs().mean())
        fault = None if error <= MOST_ERROR else f"are off by {error / LEVEL:.1f} levels"
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # Triton's compiler and the driver have no common kind of error.
        fault = f"fail ({type(failure).__name__}: {str(failure).strip().partition(chr(10))[0]})"
    if fault:
        kernels.give_up(device, f"the Triton kernels {fault} on {device}")
