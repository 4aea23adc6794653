"""`fusion`: a frame's path through the four stages."""

from dataclasses import dataclass

import torch
from torch import Tensor

from stream_sr import kernels
from stream_sr.devices import Stopwatch
from stream_sr.kernels import filters
from stream_sr.kernels.reference.geometry import round_up
from stream_sr.kernels.spec import CELL, CUES
from stream_sr.models import store
from stream_sr.registration import build_pyramid, register
from stream_sr.settings import Settings


@dataclass
class History:
    """What one frame leaves for the next. Updated in place, as a CUDA graph needs."""

    pyramid: list[Tensor]
    window: Tensor  # (1, K, H, W): the earlier frames, newest first.
    links: Tensor  # From the last frame to those before it.
    warm: Tensor  # (1,): 0 voids all the rest.
    last: Tensor | None = None  # The last output, before sharpening.


class Fusion:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.kernels = kernels.select(device)
        assert settings.model_path
        self.stopwatch = Stopwatch(device)
        self._settings = settings
        net = store.load(settings.model_path, settings.scale).net.requires_grad_(False).to(device)
        self._weights = net.fusion_weights()
        self._layers = [self.kernels.prepare_layer(layer) for layer in net.layers()]
        self._taps = filters.interpolation_taps(settings.scale).to(device)
        self._profile = torch.zeros(6, device=device)
        self._history: History | None = None
        self.features: Tensor | None = None
        self.set_sharpness(settings.sharpen_strength)

    def set_sharpness(self, strength: float) -> None:
        self._sharpens = strength > 0
        self._profile.copy_(filters.profile_ratio(strength))

    def __call__(self, luma: Tensor) -> Tensor:
        k, mark = self.kernels, self.stopwatch.mark
        current = round_up(luma[None], CELL)
        pyramid = build_pyramid(k, current)
        past = self._history_for(pyramid)
        flow, motion = register(k, pyramid, past.pyramid, self._settings.motion)
        links = k.chain(flow, motion, past.warm, past.links)
        mark("register")

        base = k.enlarge(current, self._taps)
        last = base if past.last is None else past.last
        self.features = k.fuse(current, base, past.window, last, links, k.estimate_noise(current), self._weights)
        mark("fuse")

        picture = k.compose(base, self.features, k.run_net(self.features, self._layers))
        self._remember(past, current, pyramid, links, picture)
        mark("restore")

        if self._sharpens:
            picture = k.sharpen(picture, self._profile, self._settings.scale)
            mark("sharpen")
        return picture[0]

    def reset(self) -> None:
        if self._history:
            self._history.warm.zero_()

    def contribution(self) -> Tensor | None:
        """Per block, 0..1: how far the last output agreed with the last frame, and so was offered to the net."""
        return None if self.features is None else self.features[0, :, :, CUES - 1].float()

    def _history_for(self, pyramid: list[Tensor]) -> History:
        full = pyramid[0]
        if self._history is None or self._history.pyramid[0].shape != full.shape:
            frames, (_, height, width) = len(self._weights.age), full.shape
            self._history = History(
                pyramid=[torch.zeros_like(level) for level in pyramid],
                window=full.new_zeros(1, frames, height, width),
                links=full.new_zeros(1, max(frames, 1), 4, height // CELL, width // CELL),
                warm=full.new_zeros(1),
            )
        return self._history

    def _remember(self, past: History, current: Tensor, pyramid: list[Tensor], links: Tensor, picture: Tensor) -> None:
        frames = [current, *past.window.unbind(1)]
        for age in range(len(frames) - 1, 0, -1):
            self.kernels.copy([frames[age - 1]], [frames[age]])
        self.kernels.copy([*pyramid, links], [*past.pyramid, past.links])
        past.warm.fill_(1)
        if past.last is None:
            past.last = picture
        elif picture is not past.last:  # In a workspace it is the same buffer every time.
            self.kernels.copy([picture], [past.last])


create = Fusion
