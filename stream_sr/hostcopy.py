"""Copies a large plane in host memory, on whichever threads are free.

torch's own copy waits for every one of its threads, so a single busy core holds a frame up for tens of milliseconds.
"""

from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from threading import Lock, Thread

import numpy as np
import torch
from torch import Tensor

MOST_THREADS, LEAST_BAND_BYTES = 4, 2**19
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # NumPy has no bfloat16.


class _Band:
    """Copied once, by the first thread to ask; any other that asks meanwhile waits."""

    def __init__(self, out: np.ndarray, source: np.ndarray) -> None:
        self._lock, self._pending = Lock(), [out, source]

    def copy(self) -> None:
        with self._lock:
            if self._pending:
                np.copyto(self._pending[0], self._pending[1])
                self._pending = []


@cache
def _offers() -> SimpleQueue[_Band]:
    """Not a `ThreadPoolExecutor`, which refuses work once the main thread has ended."""
    bands: SimpleQueue[_Band] = SimpleQueue()

    def serve() -> None:
        while True:
            with suppress(Exception):  # The band is then left to the caller, who gets the same error.
                bands.get().copy()

    for _ in range(MOST_THREADS - 1):
        Thread(target=serve, name="stream-sr copies", daemon=True).start()
    return bands


def copy(out: Tensor, source: Tensor) -> Tensor:
    """Both are (channels, height, width), of one type and with any strides."""
    count = max(1, min(MOST_THREADS, torch.get_num_threads(), out.nbytes // LEAST_BAND_BYTES))
    parts = (np.array_split(each.view(_BITS[each.itemsize]).numpy(), count, axis=1) for each in (out, source))
    bands = list(map(_Band, *parts))
    for band in bands[:0:-1]:
        _offers().put(band)
    for band in bands:
        band.copy()
    return out
