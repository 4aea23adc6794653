"""Frames registered to a reference, from which the multi-frame methods start."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from stream_sr.kernels.spec import CELL
from stream_sr.methods.anchor import Anchor
from stream_sr.methods.motion import per_pixel
from stream_sr.methods.planes import Plane, spatial_noise, typical_slope
from stream_sr.settings import Settings

MULTI_FRAME_METHODS = ("seq-nn", "mlp-pnn", "map", "tikhonov", "flow-map")  # The module of each has a `fuse`.
WINDOW_FRAMES = 25
NOISE_SITES = 40  # Per side of the grid on which frames are compared for noise.


@dataclass(frozen=True)
class Burst:
    frames: Plane  # (N, H, W); the first is the reference.
    cells: Plane  # (N, 2, h, w): the motion from the reference to each frame, as in `motion`.
    motion: Plane  # (N, 2, H, W): the same for every pixel.
    kind: str
    noise: float  # The sensor's, as a deviation in 0..1.
    disagreement: float  # The same with glints, tools and misregistration: the noise of a method that trusts all alike.
    slope: float  # The reference's `typical_slope`.
    runs: tuple[int, ...]  # How many of the frames after the first come from each side of it, in their order.


def make_burst(frames: Plane, cells: Plane, kind: str, runs: tuple[int, ...] | None = None) -> Burst:
    """A burst whose motion is known."""
    motion = np.stack([per_pixel(field, frames.shape[1:]) for field in cells])
    noise = disagreement = spatial_noise(frames[0])
    if (gaps := np.sort(_coincident_gaps(frames, motion))).size:
        # For normal noise the smaller nine tenths average 0.93 deviations. A median would jump by whole levels.
        noise = min(noise, float(gaps[: int(0.9 * gaps.size) + 1].mean() / 0.93))
        disagreement = float(np.sqrt(np.mean(gaps**2) / 2))
    slope = typical_slope(frames[0], noise)
    return Burst(frames, cells, motion, kind, noise, disagreement, slope, runs or (len(frames) - 1,))


def register_burst(reference: Plane, sides: Sequence[Sequence[Plane]], kind: str) -> Burst:
    """Register runs of frames, each in order of distance from `reference`, and leave out those that do not fit."""
    still = np.zeros((2, *(-(-side // CELL) for side in reference.shape)), np.float32)
    anchor = Anchor(reference, kind)
    runs = [list(anchor.track(side, still)) for side in sides]
    frames, cells = zip((reference, still), *chain(*runs), strict=True)
    return make_burst(np.stack(frames), np.stack(cells), kind, tuple(map(len, runs)))


def _coincident_gaps(frames: Plane, motion: Plane) -> Plane:
    """The absolute differences of the pairs of pixels that fall most nearly on the same spot of the scene."""
    count, height, width = frames.shape
    y, x = np.meshgrid(*(np.linspace(0, side - 1, NOISE_SITES, dtype=int) for side in (height, width)))
    spots = motion[:, 0, y, x] + y + 1j * (motion[:, 1, y, x] + x)
    rows, columns = (
        spots.real.round().astype(int).clip(0, height - 1),
        spots.imag.round().astype(int).clip(0, width - 1),
    )
    values, offsets = frames[np.arange(count)[:, None, None], rows, columns], spots - (rows + 1j * columns)
    a, b = (index[:: 1 + count**2 // 2000] for index in np.triu_indices(count, 1))
    differences, distances = abs(values[a] - values[b]), abs(offsets[a] - offsets[b])
    lively = (abs(offsets[a]) < 1) & (abs(offsets[b]) < 1) & (np.ptp(values, axis=0) > 0)
    if not lively.any():
        return differences[lively]
    return differences[lively & (distances <= np.quantile(distances[lively], 0.03))]


class Windowed:
    """Runs a multi-frame method on a feed: each frame is the reference of the ones just before it."""

    def __init__(self, fuse: Callable[[Burst, int], Plane], settings: Settings, frames: int = WINDOW_FRAMES) -> None:
        self._fuse, self._settings = fuse, settings
        self.window: deque[Plane] = deque(maxlen=frames)  # Newest first.

    def __call__(self, luma: Tensor) -> Tensor:
        return torch.from_numpy(self.upscale(luma.numpy(force=True))).to(luma.device)

    def upscale(self, luma: Plane) -> Plane:
        self.window.appendleft(luma.copy())
        reference, *earlier = self.window
        return self._fuse(register_burst(reference, [earlier], self._settings.motion), self._settings.scale)

    def reset(self) -> None:
        self.window.clear()
