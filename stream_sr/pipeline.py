"""One frame's planes in, its enlarged planes out: luma by the method, colour by interpolation at its right siting."""

import torch
from torch import Tensor

from stream_sr import kernels
from stream_sr.devices import Stopwatch
from stream_sr.frames import Layout
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.kernels.workspace import Workspace
from stream_sr.methods import Method
from stream_sr.settings import Settings

LUMA_WEIGHTS = {"rgb": (0.299, 0.587, 0.114), "bgr": (0.114, 0.587, 0.299)}


class Pipeline:
    """Serves frames of one layout, all of whose planes are on `device`."""

    def __init__(
        self, method: Method, layout: Layout, settings: Settings, device: torch.device, stopwatch: Stopwatch
    ) -> None:
        self._method, self._layout, self._stopwatch = method, layout, stopwatch
        self._kernels = kernels.select(device)
        self._denoise_colour = (settings.method, settings.preset) == ("fusion", "quality")
        self._workspace = Workspace()
        self._luma_weights = LUMA_WEIGHTS[layout.channels]
        kind = settings.method if settings.method in ("nearest", "bilinear") else "bicubic"
        # The output's chroma is sited like the input's, so its own offset counts too, at 1 / scale the size.
        factor = 1 / settings.scale - 1
        shifts = [(dy * factor, dx * factor) for dy, dx in ((0, 0), *layout.offsets)]
        self._taps = [interpolation_taps(settings.scale, kind, shift).to(device) for shift in shifts]

    def __call__(self, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        k, peak = self._kernels, self._layout.peak
        self._stopwatch.start()
        with self._workspace.round():
            first, *others = (k.unpack(plane, peak) for plane in inputs)
            luma = first if len(first) == 1 else k.split_luma(first, self._luma_weights)
            self._stopwatch.mark("input")
            large = self._method(luma[0])[None]
            if len(first) == 1:
                k.pack(large, None, peak, outputs[0])
            else:
                k.pack(self._colour(first, self._taps[0]), large, peak, outputs[0])
            for plane, taps, out in zip(others, self._taps[1:], outputs[1:], strict=True):
                k.pack(self._colour(plane, taps), None, peak, out)
        self._stopwatch.mark("output")

    def _colour(self, planes: Tensor, taps: Tensor) -> Tensor:
        k = self._kernels
        if self._denoise_colour:
            for plane in planes.split(1):
                k.copy([k.denoise(plane, k.estimate_noise(plane))], [plane])
        return k.enlarge(planes, taps)
