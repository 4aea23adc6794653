"""Buffers that are allocated once and reused for every frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_current: ContextVar["Workspace | None"] = ContextVar("workspace", default=None)


class Workspace:
    """Hands out the same buffers, in the same order, in every round.

    The C allocator returns large blocks to the system, and faulting them in again costs more than most kernels do.
    """

    def __init__(self) -> None:
        self._buffers: list[Tensor] = []
        self._taken = 0

    @contextmanager
    def round(self) -> Iterator[None]:
        self._taken = 0
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def take(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
        if self._taken == len(self._buffers):
            self._buffers.append(torch.empty(shape, dtype=dtype, device=device))
        elif (held := self._buffers[self._taken]).shape != shape or held.dtype != dtype:
            self._buffers[self._taken] = torch.empty(shape, dtype=dtype, device=device)
        self._taken += 1
        return self._buffers[self._taken - 1]


def buffer(like: Tensor, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Unset memory on the device of `like`: the workspace's during a round, else new."""
    workspace = _current.get()
    if workspace is None:
        return torch.empty(shape, dtype=dtype, device=like.device)
    return workspace.take(shape, dtype, like.device)
