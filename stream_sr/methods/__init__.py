"""The ways to enlarge luma. Each method has a module with a `create`; the other modules are what they share."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

from stream_sr.settings import Settings

if TYPE_CHECKING:
    import torch

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")


class Method(Protocol):
    def __call__(self, luma: "torch.Tensor") -> "torch.Tensor":
        """Float32 (H, W) in 0..1 to (scale * H, scale * W), which may have spare rows and columns at its end.

        The argument's memory is reused for the next frame: copy it to keep it.
        """

    def reset(self) -> None:
        """Forget earlier frames."""


def module_of(method: str) -> ModuleType:
    return import_module(f"{__name__}.{'interpolation' if method in INTERPOLATIONS else method.replace('-', '_')}")


def create(settings: Settings, device: "torch.device") -> Method:
    method: Method = module_of(settings.method).create(settings, device)
    return method
