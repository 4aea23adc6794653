"""Each hot operation three times under one signature: `reference` (torch), `cpu` (numba) and `cuda` (Triton).

The fast back ends return buffers that belong to the `Workspace` in force, and that its next round overwrites.
"""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

Backend = Any  # A module with the functions of `reference`.


def select(device: "torch.device") -> Backend:
    """The fastest back end for a device."""
    name = "reference"
    if device.type == "cpu":
        name = "cpu"
    elif device.type == "cuda" and find_spec("triton"):
        name = "cuda"
    else:
        warnings.warn(f"no Triton kernels for {device}, so the slower torch reference runs there", stacklevel=2)
    return import_module(f"{__name__}.{name}")
