"""How the CPU kernels are compiled, and run on several threads."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any

import torch
from numba import njit
from numba.core import event
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cpu.turns import Turns, busy_threads, new_turns

MAX_THREADS = 16  # Each takes the interpreter's lock for a moment as it starts.
VALUES_PER_THREAD = 40_000  # With less to do, waking a thread takes as long as the work.
SPINS = 400_000  # Some 0.2 ms: longer than one chunk of rows, and far shorter than a time slice.
_FILES = [*sorted(Path(__file__).parent.glob("*.py")), Path(spec.__file__)]
_SOURCES = sha256(b"".join(path.read_bytes() for path in _FILES)).digest()
_OPTIONS = {"fastmath": True, "error_model": "numpy", "nogil": True, "no_cfunc_wrapper": True}


@cache
def _say_once(text: str) -> None:
    logging.getLogger("stream_sr").warning("stream-sr: %s", text)


class _CompileNotice(event.Listener):
    """numba sends this event only when its cache has no answer."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith(__package__):
            _say_once("compiling kernels for this machine, which takes up to a minute.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileNotice())


def helper(function: Callable[..., Any]) -> Any:
    """Part of a kernel, compiled into it."""
    return njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def _cached(function: Callable[..., Any]) -> Any:
    """Compile under a name that covers the closure's constants and every file that the code may draw on.

    numba names cache files and symbols after the function alone. Variants that were cached by different processes can
    then be taken for each other, and an edit to a helper in another file goes unnoticed.
    """
    constants = repr([cell.cell_contents for cell in function.__closure__ or ()])
    function.__qualname__ += f"_{sha256(_SOURCES + constants.encode()).hexdigest()[:12]}"
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        _say_once("compiled kernels cannot be kept between runs; set NUMBA_CACHE_DIR to a writable folder.")
        return njit(**_OPTIONS)(function)


def serial(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel for one thread, cached on disk, that is called with tensors and sees them as contiguous arrays."""
    compiled = _cached(function)
    return lambda *arguments: compiled(*_arrays(arguments))


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """The same on several threads. The function's first argument is for `turns.share`; callers leave it out."""
    compiled = _cached(function)

    def call(*arguments: Any) -> None:
        values = max(value.numel() for value in arguments if isinstance(value, Tensor))
        arrays = [new_turns(), *_arrays(arguments)]
        for index in range(min(torch.get_num_threads() - 1, MAX_THREADS - 1, values // VALUES_PER_THREAD)):
            _worker(index).put((compiled, arrays))
        compiled(*arrays)
        while not _finished(arrays[0]):
            time.sleep(5e-5)

    return call


def _arrays(arguments: tuple[Any, ...]) -> list[Any]:
    return [value.contiguous().numpy() if isinstance(value, Tensor) else value for value in arguments]


@_cached
def _finished(turns: Turns) -> bool:
    spins = 0
    while busy_threads(turns) and spins < SPINS:
        spins += 1
    return spins < SPINS


@cache
def _worker(index: int) -> SimpleQueue[tuple[Any, list[Any]]]:
    jobs: SimpleQueue[tuple[Any, list[Any]]] = SimpleQueue()

    def work(compiled: Any, arrays: list[Any]) -> None:
        with suppress(Exception):  # Only compiling can fail, and the caller's own call then raises the same error.
            compiled(*arrays)

    def serve() -> None:
        while True:
            work(*jobs.get())

    Thread(target=serve, name=f"stream-sr kernels {index}", daemon=True).start()
    return jobs


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.cache_clear)
