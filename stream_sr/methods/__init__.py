"""The ways to enlarge luma. Each module but `interpolation` is named after its method, and has a `create`."""

from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from stream_sr.settings import Settings

if TYPE_CHECKING:
    import torch


class Method(Protocol):
    def __call__(self, luma: "torch.Tensor") -> "torch.Tensor":
        """Float32 (H, W) in 0..1 to (scale * H, scale * W), which may have spare rows and columns at its end.

        The argument's memory is reused for the next frame: copy it to keep it.
        """

    def reset(self) -> None:
        """Forget earlier frames."""


def create(settings: Settings, device: "torch.device") -> Method:
    plain = settings.method in ("nearest", "bilinear", "bicubic")
    module = import_module(f"{__name__}.{'interpolation' if plain else settings.method.replace('-', '_')}")
    method: Method = module.create(settings, device)
    return method
