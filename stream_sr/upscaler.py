"""The Python interface: frames in, larger frames out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from stream_sr import kernels, methods
from stream_sr.devices import Stopwatch, out_of_memory, resolve_device
from stream_sr.errors import DeviceError
from stream_sr.frames import Layout, open_frame
from stream_sr.gpu import GpuRunner, Work
from stream_sr.methods.fusion import Fusion
from stream_sr.pipeline import Pipeline
from stream_sr.selfcheck import check_kernels
from stream_sr.settings import Settings, require_choice

Frame = TypeVar("Frame")


class Upscaler:
    """Upscales one feed. Give it the frames in order; each call returns that frame's result, with no look-ahead.

    The options are those of `Settings`. `channels` is the colour order of arrays and tensors: "rgb" or "bgr".
    """

    def __init__(
        self,
        scale: int = 2,
        preset: str = "balanced",
        method: str = "fusion",
        sharpen: float | None = None,
        device: str | torch.device = "auto",
        *,
        model: str | Path | None = None,
        motion: str = "flow",
        channels: str = "rgb",
    ) -> None:
        require_choice("channels", channels, ("rgb", "bgr"))
        self.settings = Settings(
            scale=scale,
            preset=preset,
            method=method,
            sharpen=sharpen,
            device=str(device),
            model=None if model is None else Path(model),
            motion=motion,
        )
        self.device = resolve_device(self.settings.device)
        self._channels = channels
        self._prepared: tuple[Layout, Work] | None = None
        with self._needing_memory("the model"), torch.inference_mode():
            if self.device.type == "cuda":
                check_kernels(self.settings, self.device)
            self._method = methods.create(self.settings, self.device)
        self._fusion = self._method if isinstance(self._method, Fusion) else None
        self._stopwatch = self._fusion.stopwatch if self._fusion else Stopwatch(self.device)
        self._lock = Lock()

    def __call__(self, frame: Frame, *, siting: str | None = None) -> Frame:
        """The same kind of frame, `scale` times larger, for the caller to keep.

        `siting` is where an `av.VideoFrame`'s chroma lies: "left", "center" or "topleft". Unset, it is "center" for
        JPEG's formats and otherwise "left".
        """
        planes = open_frame(frame, self.settings.scale, channels=self._channels, siting=siting)
        self.fill(planes.layout, planes.inputs, planes.outputs)
        result: Frame = planes.result()
        return result

    def fill(self, layout: Layout, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """Upscale one frame's planes into `outputs`."""
        _, height, width = layout.shapes[0]
        memory = self._needing_memory(f"{width}x{height} at x{self.settings.scale}")
        with self._lock, memory, torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            if self._prepared is None or self._prepared[0] != layout:
                self._prepared = layout, self._prepare(layout)
            if self.device.type == "cpu" and not inputs[0].is_cpu:
                large = torch.empty_like(outputs[0], device="cpu")
                self._prepared[1]([inputs[0].cpu().nan_to_num()], [large])
                outputs[0].copy_(large)
            else:
                self._prepared[1](inputs, outputs)

    @contextmanager
    def _needing_memory(self, job: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            self._prepared = None
            raise DeviceError(
                f"{self.device} has too little free memory for {job}; "
                "close other programs on it, or use a faster preset, a smaller scale or the cpu."
            ) from error

    def _prepare(self, layout: Layout) -> Work:
        self._prepared = None
        self._method.reset()
        pipeline = Pipeline(self._method, layout, self.settings, self.device, self._stopwatch)
        if self.device.type == "cpu":
            return pipeline
        return GpuRunner(pipeline, self.device, graphed=self._fusion is not None)

    def reset(self) -> None:
        """Forget earlier frames, as after a seek. Cuts and changes of size are noticed without it."""
        with self._lock, torch.inference_mode():
            self._method.reset()

    @property
    def sharpen(self) -> float:
        """The sharpening in force, 0..1. It can be set between frames."""
        return self.settings.sharpen_strength

    @sharpen.setter
    def sharpen(self, strength: float) -> None:
        with self._lock, torch.inference_mode():
            sharpened = self.sharpen > 0
            self.settings = replace(self.settings, sharpen=strength)
            if self._fusion:
                self._fusion.set_sharpness(strength)
            if sharpened != (self.sharpen > 0) and self._prepared and isinstance(self._prepared[1], GpuRunner):
                self._prepared[1].forget_graph()

    @property
    def description(self) -> str:
        """One line for the tags of what is written: version, model and settings."""
        return self.settings.description

    @property
    def path(self) -> str:
        """Which kernels run, and where."""
        backend = kernels.select(self.device).__name__.rpartition(".")[2]
        place = "the CPU" if self.device.type == "cpu" else f"{self.device} ({torch.cuda.get_device_name(self.device)})"
        return f"{ {'cpu': 'numba', 'cuda': 'Triton'}.get(backend, 'torch reference') } on {place}"

    @property
    def stage_ms(self) -> dict[str, float]:
        """The last frame's time in each stage."""
        with self._lock:
            return self._stopwatch.stage_ms()

    def contribution(self) -> np.ndarray | None:
        """A 0..1 map, at half the input's size, of where earlier frames matched the last one; `fusion` only."""
        with self._lock:
            shares = self._fusion.contribution() if self._fusion else None
            return None if shares is None else shares.cpu().numpy().copy()
