"""Choosing where to compute, and timing the work there."""

import time
from itertools import pairwise

import torch

from stream_sr.errors import DeviceError


def resolve_device(name: str) -> torch.device:
    """The device for a value of `Settings.device`."""
    count = 0 if name == "cpu" or not torch.cuda.is_available() else torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not count):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= count:
        found = f"only {count} GPU(s), numbered from 0" if count else "no usable GPU"
        raise DeviceError(f"device {name} was requested, but torch {torch.__version__} finds {found}; try cpu.")
    return torch.device("cuda", index)


def out_of_memory(error: Exception) -> bool:
    """Only torch's allocator has a class for it. A card too full to start on or to load a kernel gives CUDA's text."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


class Stopwatch:
    """Notes when each stage of a frame ends. On a GPU the marks are events, which a CUDA graph replays."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._events: dict[str, torch.cuda.Event] = {}
        self._seconds: dict[str, float] = {}

    def start(self) -> None:
        self._events, self._seconds = {}, {}
        self.mark("start")

    def mark(self, stage: str) -> None:
        if self._on_gpu:
            self._events[stage] = torch.cuda.Event(enable_timing=True, external=True)
            self._events[stage].record()
        else:
            self._seconds[stage] = time.perf_counter()

    def stage_ms(self) -> dict[str, float]:
        if self._events:
            next(reversed(self._events.values())).synchronize()
            return {stage: a.elapsed_time(b) for (_, a), (stage, b) in pairwise(self._events.items())}
        return {stage: (b - a) * 1000 for (_, a), (stage, b) in pairwise(self._seconds.items())}
