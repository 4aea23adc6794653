"""`fusion`: a frame's path through the four stages."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr import kernels
from stream_sr.border import Border, Box
from stream_sr.devices import Stopwatch
from stream_sr.kernels import filters
from stream_sr.kernels.reference.geometry import round_up
from stream_sr.kernels.spec import BLOCK, CELL, CUES, NOISE_OCTAVES, NOISE_REGION, cells
from stream_sr.kernels.workspace import buffer
from stream_sr.models import store
from stream_sr.registration import build_pyramid, register
from stream_sr.settings import Settings

# In one frame. A flash brings out a tissue's grain, which must not pass for noise that was not there a moment ago.
MOST_NOISE_RISE_OCTAVES = 0.25


@dataclass
class History:
    """What one frame leaves for the next. Updated in place, as a CUDA graph needs."""

    pyramid: list[Tensor]
    window: Tensor  # (1, K, H, W): the earlier frames, newest first.
    links: Tensor  # From the last frame to those before it.
    noise: Tensor  # The last frame's estimate.
    warm: Tensor  # (1,): 0 voids the frames and the last output.
    last: Tensor | None = None  # The last output, before sharpening.


class Fusion:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.kernels = kernels.select(device)
        assert settings.model_path
        self.stopwatch = Stopwatch(device)
        self._settings = settings
        net = store.load(settings.model_path, settings.scale).net.requires_grad_(False).to(device)
        self._weights = net.cautious_weights()
        self._layers = [self.kernels.prepare_layer(layer) for layer in net.layers()]
        self._taps = filters.interpolation_taps(settings.scale).to(device)
        self._profile = torch.zeros(6, device=device)
        self._history: History | None = None
        self._border = Border()
        self._place: tuple[tuple[int, ...], Box | None] = (), None  # The frame's size, and the part that is enhanced.
        self._features: Tensor | None = None
        self.set_sharpness(settings.sharpen_strength)

    def set_sharpness(self, strength: float) -> None:
        self._sharpens = strength > 0
        self._profile.copy_(filters.profile_ratio(strength))

    def __call__(self, luma: Tensor) -> Tensor:
        # A GPU does the whole frame: its graph is fixed, and must not wait for the host to look.
        box = self._border.picture(luma.numpy()) if luma.is_cpu else None
        if (luma.shape, box) != self._place:
            self._place, self._history = (luma.shape, box), None
        if box is None:
            return self._enhance(luma)
        k, scale = self.kernels, self._settings.scale
        inner, large = buffer(luma, *luma[box].shape), k.enlarge(luma[None], self._taps)[0]
        k.copy([luma[box]], [inner])
        part = large[tuple(slice(scale * span.start, scale * span.stop) for span in box)]
        k.copy([self._enhance(inner)[: part.shape[0], : part.shape[1]]], [part])
        return large

    def _enhance(self, luma: Tensor) -> Tensor:
        k, mark, scale = self.kernels, self.stopwatch.mark, self._settings.scale
        current = round_up(luma[None], CELL)
        pyramid = build_pyramid(k, current)
        past = self._history_for(pyramid)
        last = current.new_zeros(1, *(scale * side for side in current.shape[1:])) if past.last is None else past.last
        flow, motion = register(k, pyramid, past.pyramid, self._settings.motion)
        if self._settings.motion == "flow":
            flow = k.refine_flow(current, last, flow)
        links = k.chain(flow, motion, past.warm, past.links)
        mark("register")

        base, noise = k.enlarge(current, self._taps), k.estimate_noise(current)
        believed = torch.minimum(noise, past.noise + MOST_NOISE_RISE_OCTAVES)
        self._features = k.fuse(current, base, past.window, last, links, believed, self._weights)
        mark("fuse")

        picture = k.compose(base, self._features, k.run_net(self._features, self._layers))
        self._remember(past, current, pyramid, links, noise, picture)
        mark("restore")

        if self._sharpens:
            picture = k.sharpen(picture, self._profile, scale)
            mark("sharpen")
        return picture[0]

    def reset(self) -> None:
        self._border = Border()
        if self._history:
            self._history.warm.zero_()
            self._history.noise.fill_(NOISE_OCTAVES)

    def contribution(self) -> Tensor | None:
        """Per block, 0..1: how far the last output agreed with the last frame, and so was offered to the net."""
        if self._features is None:
            return None
        (height, width), box = self._place
        seen = self._features[0, :, :, CUES - 1].float()
        top, left = (span.start // BLOCK for span in box) if box else (0, 0)
        rows, columns = (-(-side // CELL) * (CELL // BLOCK) for side in (height, width))
        return F.pad(seen, (left, columns - left - seen.shape[1], top, rows - top - seen.shape[0]))

    def _history_for(self, pyramid: list[Tensor]) -> History:
        full = pyramid[0]
        if self._history is None:
            frames, (_, height, width) = len(self._weights.age), full.shape
            self._history = History(
                pyramid=[torch.zeros_like(level) for level in pyramid],
                window=full.new_zeros(1, frames, height, width),
                links=full.new_zeros(1, max(frames, 1), 4, height // CELL, width // CELL),
                noise=full.new_full((1, *cells(full, NOISE_REGION)), NOISE_OCTAVES),
                warm=full.new_zeros(1),
            )
        return self._history

    def _remember(
        self, past: History, current: Tensor, pyramid: list[Tensor], links: Tensor, noise: Tensor, picture: Tensor
    ) -> None:
        frames = [current, *past.window.unbind(1)]
        for age in range(len(frames) - 1, 0, -1):
            self.kernels.copy([frames[age - 1]], [frames[age]])
        self.kernels.copy([*pyramid, links, noise], [*past.pyramid, past.links, past.noise])
        past.warm.fill_(1)
        if past.last is None:
            past.last = picture
        elif picture is not past.last:  # In a workspace it is the same buffer every time.
            self.kernels.copy([picture], [past.last])


create = Fusion
