"""Runs a pipeline on a GPU: one upload, one CUDA graph and one download for each frame."""

from collections.abc import Callable
from threading import Lock

import torch
from torch import Tensor

from stream_sr import hostcopy

Work = Callable[[list[Tensor], list[Tensor]], None]
_capturing = Lock()  # torch allows a process one capture at a time.


class GpuRunner:
    """Has a stream of its own, so that one feed's transfers overlap other feeds' work."""

    def __init__(self, work: Work, device: torch.device, *, graphed: bool) -> None:
        self._work, self._device, self._graphed = work, device, graphed
        self._stream = torch.cuda.Stream(device)
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._pinned: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_runs = 0

    def forget_graph(self) -> None:
        """Call when the work's sequence of kernels changes."""
        self._stream.synchronize()
        self._graph, self._eager_runs = None, 0

    def __call__(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        caller = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(caller)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            if not self._inputs:
                self._inputs = [torch.empty_like(plane, device=self._device) for plane in inputs]
                self._outputs = [torch.empty_like(plane, device=self._device) for plane in outputs]
            if inputs[0].is_cpu:
                self._through_host(inputs, outputs)
            else:
                self._inputs[0].copy_(inputs[0])
                self._run()
                outputs[0].copy_(self._outputs[0])
                caller.wait_stream(self._stream)

    def _through_host(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """The host copies one plane to or from pinned memory while the device transfers another."""
        if not self._pinned:
            self._pinned = [torch.empty_like(p, device="cpu", pin_memory=True) for p in self._inputs + self._outputs]
        for plane, pinned, resident in zip(inputs, self._pinned, self._inputs, strict=False):
            resident.copy_(hostcopy.copy(pinned, plane), non_blocking=True)
        self._run()
        downloads = [
            (pinned.copy_(resident, non_blocking=True), self._stream.record_event())
            for pinned, resident in zip(self._pinned[len(inputs) :], self._outputs, strict=True)
        ]
        for plane, (pinned, arrived) in zip(outputs, downloads, strict=True):
            arrived.synchronize()
            hostcopy.copy(plane, pinned)

    def _run(self) -> None:
        # The first frame runs eagerly, which compiles the kernels and allocates the history.
        if self._graphed and self._graph is None and self._eager_runs:
            graph = torch.cuda.CUDAGraph()
            with _capturing:
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._work(self._inputs, self._outputs)
                finally:
                    graph.capture_end()
            self._graph = graph
        if self._graph:
            self._graph.replay()
        else:
            self._work(self._inputs, self._outputs)
            self._eager_runs += 1
