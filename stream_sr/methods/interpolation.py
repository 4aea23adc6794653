"""`nearest`, `bilinear` and `bicubic`."""

import torch
from torch import Tensor

from stream_sr import kernels
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.settings import Settings


class Interpolation:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self._kernels = kernels.select(device)
        self._taps = interpolation_taps(settings.scale, settings.method).to(device)

    def __call__(self, luma: Tensor) -> Tensor:
        return self._kernels.enlarge(luma[None], self._taps)[0]

    def reset(self) -> None:
        """Interpolation remembers nothing."""


create = Interpolation
