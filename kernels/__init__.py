"""Each hot operation three times under one signature: `reference` (torch), `cpu` (numba) and `cuda` (Triton).

The fast back ends return buffers that belong to the `Workspace` in force, and that its next round overwrites.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

Backend = Any  # A module with the functions of `reference`.
_given_up: set["torch.device"] = set()
_imposed: ContextVar[Backend] = ContextVar("backend", default=None)


def select(device: "torch.device") -> Backend:
    """The fastest back end that works on a device."""
    if backend := _imposed.get():
        return backend
    if device.type != "cpu" and not (device.type == "cuda" and find_spec("triton")):
        give_up(device, f"there are no Triton kernels for {device}")
    name = "reference" if device in _given_up else "cpu" if device.type == "cpu" else "cuda"
    return import_module(f"{__name__}.{name}")


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    """Makes `select` give this back end, in this thread."""
    token = _imposed.set(backend)
    try:
        yield
    finally:
        _imposed.reset(token)


def give_up(device: "torch.device", reason: str) -> None:
    if device not in _given_up:
        _given_up.add(device)
        warnings.warn(f"{reason}, so the slower torch reference runs there", stacklevel=2)
