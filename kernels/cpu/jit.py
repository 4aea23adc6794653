"""How the CPU kernels are compiled and called."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from numba import njit
from torch import Tensor

_OPTIONS = {"fastmath": True, "error_model": "numpy", "nogil": True}
_cores = Lock()  # A kernel uses every core, and numba's fallback thread pool aborts if two threads enter it.


def helper(function: Callable[..., Any]) -> Any:
    """Part of a kernel, compiled into it."""
    return njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """A threaded kernel, cached on disk, that is called with tensors and sees them as contiguous arrays."""
    # Only `prange` is threaded: numba's analysis of array expressions would double the time to compile.
    only_loops = dict.fromkeys(
        ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
    )
    compiled = njit(parallel=only_loops, cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)

    def call(*arguments: Any) -> None:
        arrays = [value.contiguous().numpy() if isinstance(value, Tensor) else value for value in arguments]
        with _cores:
            compiled(*arrays)

    return call
