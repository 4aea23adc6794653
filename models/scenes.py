"""Ground truth for training: stills set in motion, and real clips, under what befalls an endoscope's view."""

import math
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels.reference.geometry import coordinates
from stream_sr.kernels.spec import LEVEL
from stream_sr.models.dice import Dice
from stream_sr.models.material import SOURCE_SIDE_PX, Material, crop, lettering

FRAMES = 32
MOMENTS = (-1, 0, 1)  # Of each exposure, for motion blur.
DRAWN_SHARE = 0.2
STILLS_PER_CLIP = 2  # A clip is drawn as often as this many stills.


def blur(frames: Tensor, sigma_px: Tensor) -> Tensor:
    """Gaussian blur of (count, frames, H, W), with a deviation for each sequence."""
    offsets = torch.arange(-4, 5, device=frames.device)
    taps = torch.softmax(-0.5 * (offsets / sigma_px.clamp(min=0.01)) ** 2, -1)
    wide = F.pad(frames.transpose(0, 1), (4, 4, 4, 4), mode="replicate")
    return F.conv2d(F.conv2d(wide, taps, groups=len(taps)), taps.mT, groups=len(taps)).transpose(0, 1)


class Studio:
    """Makes batches of sequences (count, FRAMES, side, side) in 0..1."""

    def __init__(self, material: Material, scale: int, side_px: int, dice: Dice, rng: np.random.Generator) -> None:
        self._material, self._scale, self._side, self._dice, self._rng = material, scale, side_px, dice, rng
        stills = material.pictures + [clip[len(clip) // 2] for clip in material.clips]
        drawn = material.drawn_pictures
        # Sky and blur teach little, so pictures are drawn more often the more detail they have.
        detail = np.array(
            [np.sqrt(np.abs(np.diff(still[::8].astype(np.int16))).sum() / still.size + 0.01) for still in stills]
        )
        self._stills = stills + drawn
        self._odds = np.append(detail / detail.sum() * (1 - DRAWN_SHARE), [DRAWN_SHARE / len(drawn)] * len(drawn))
        self._time = torch.arange(FRAMES, device=dice.device, dtype=torch.float32)[:, None, None]
        self._y, self._x = (
            axis - side_px / 2 for axis in coordinates(torch.empty(side_px, side_px, device=dice.device))
        )

    def shoot(self) -> tuple[Tensor, Tensor, Tensor]:
        """The sequences, where in them a spot shows for one frame, and which of them have a fixed camera."""
        dice, rng, material = self._dice, self._rng, self._material
        weight = STILLS_PER_CLIP * len(material.clips)
        real = int(rng.binomial(dice.count, min(0.75, weight / (weight + len(material.pictures)))))
        fixed = dice.chance(0.3)
        fixed[:real] = False
        parts = [self._tensor([self._real_clip() for _ in range(real)])] if real else []
        if real < dice.count:
            parts.append(self._moving_stills(dice.some(dice.count - real), fixed[real:]))
        frames, spots = self._mishaps(self._sensor(self._light(torch.cat(parts))))
        return self._overlay(frames).clamp(0, 1), spots, fixed.flatten()

    def _tensor(self, arrays: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self._dice.device) * LEVEL

    def _real_clip(self) -> np.ndarray:
        rng = self._rng
        clip = self._material.clips[rng.integers(len(self._material.clips))]
        there_and_back = np.pad(np.arange(len(clip)), (0, 3 * FRAMES + len(clip)), mode="reflect")
        order = there_and_back[rng.integers(2 * len(clip)) :: rng.choice([1, 1, 2])][:FRAMES]
        return crop(clip, self._side, rng)[order]

    def _moving_stills(self, dice: Dice, fixed: Tensor) -> Tensor:
        """A background, and up to two things that pass in front of it."""
        frames = self._painted(dice, *self._motion(dice, dice.log_uniform(0.04, 6) * ~fixed))
        for presence in (0.55, 0.25):
            if len(chosen := dice.chance(presence).flatten().nonzero()[:, 0]):
                few = dice.some(len(chosen))
                motion = self._motion(few, few.log_uniform(0.1, 9))
                frames[chosen] = torch.lerp(frames[chosen], self._painted(few, *motion), self._outline(few, *motion))
        return blur(frames, dice.chance(0.25) * dice.uniform(0.35, 1.4))

    def _motion(self, dice: Dice, speed_lr_px: Tensor) -> tuple[Tensor, Tensor]:
        """Where each pixel looks, as x + iy, while the view drifts, turns, zooms and bends; and its motion blur."""
        speed, time, side = speed_lr_px * self._scale, self._time, self._side
        shake = dice.chance(0.4) * dice.uniform(0, 0.4)
        shift = torch.complex(*(dice.uniform(0.1, 1) * (dice.wave(time) + shake * dice.normal(FRAMES)) for _ in "xy"))
        spin = torch.complex(*(dice.normal() * 0.002 * speed_lr_px * dice.wave(time) for _ in range(2))).exp()
        bend = dice.chance(0.6) * dice.uniform(0, 0.3) * speed_lr_px.clamp(max=2) * self._scale
        warp = torch.complex(*(dice.field(3, side) * (bend * dice.wave(time)) for _ in "xy"))
        shutter = dice.chance(0.7) * dice.uniform(0, 0.25)
        place = torch.addcmul(warp, spin, torch.complex(self._x, self._y)) + speed * shift
        return place, shutter * speed * torch.gradient(shift, dim=1)[0]

    def _painted(self, dice: Dice, place: Tensor, smear: Tensor) -> Tensor:
        """Stills as seen at `place`, some of them wet with glints."""
        rng, side = self._rng, SOURCE_SIDE_PX
        chosen = rng.choice(len(self._stills), dice.count, p=self._odds)
        source = self._tensor([crop(self._stills[index], side, rng) for index in chosen])[:, None]
        wet = dice.field(side // 2, side) + 0.6 * dice.field(side // 14, side)
        source = source + (wet - dice.uniform(1.9, 3)).clamp(min=0) * dice.chance(0.3) * dice.log_uniform(0.5, 8)
        # Sampling a doubled picture keeps its sharpness the same at every sub-pixel position.
        source = F.interpolate(source, scale_factor=2, mode="bicubic")

        stride = dice.uniform(0.85, 1.5) * 2 / side * (1 + 1j * dice.normal() * 0.3 * dice.chance(0.4))
        squash = dice.chance(0.25) * dice.uniform()  # One field of interlaced video is aliased down its columns.
        place, smear = (value * stride for value in (place, smear))
        place.imag.mul_(1 + squash)
        smear.imag.mul_(1 + squash)
        place += torch.complex(dice.uniform(-0.6, 0.6), dice.uniform(-0.6, 0.6))
        grids = (torch.view_as_real(place + moment * smear).flatten(1, 2) for moment in MOMENTS)
        views = (F.grid_sample(source, grid, "bicubic", "reflection", align_corners=False) for grid in grids)
        return reduce(torch.add, views).view(place.shape) / len(MOMENTS)

    def _outline(self, dice: Dice, place: Tensor, smear: Tensor) -> Tensor:
        """0..1: a blob, or a bar like an instrument, that repeats so as to come back into view."""
        period = dice.uniform(1, 2.5) * self._side
        turn = torch.polar(1 / period, dice.uniform(0, math.pi))
        place = place * turn + torch.complex(dice.uniform(), dice.uniform())
        bar, radius, edge = dice.chance(0.5), dice.log_uniform(0.7, 22) * self._scale, dice.log_uniform(0.8, 4)
        cover = torch.zeros_like(place.real)
        for moment in MOMENTS:
            offset = torch.view_as_real(place + moment * smear * turn)
            along, across = (offset - offset.round()).square_().unbind(-1)
            distance = (across + along * (~bar / 1.5**2)).sqrt_() * (period * torch.where(bar, 1, 1 / 1.5))
            cover += ((radius - distance) / edge + 0.5).clamp_(0, 1)
        return cover / len(MOMENTS)

    def _light(self, frames: Tensor) -> Tensor:
        """Exposure, a lamp that moves, smoke and glare."""
        dice, side, time = self._dice, self._side, self._time
        contrast = torch.where(dice.chance(0.2), dice.uniform(0.3, 1), dice.uniform(0.85, 1.3))
        frames = frames.clamp(min=0) ** dice.log_uniform(0.7, 1.4) * contrast + (1 - contrast) * dice.uniform(0, 0.8)
        drift = dice.chance(0.4) * dice.log_uniform(0.001, 0.02) * dice.field(3, side) * dice.wave(time)
        frames = frames * (drift + dice.chance(0.25) * dice.log_uniform(0.002, 0.03) * dice.normal(FRAMES)).exp()
        smoke = torch.sigmoid(
            sum(dice.field(5, side) * dice.wave(time) * 0.08 for _ in range(2)) - torch.ones_like(time)
        )
        frames = torch.lerp(frames, dice.uniform(0.6, 0.9), smoke * dice.chance(0.08))
        knots = side // int(self._rng.choice([2, 3, 6]))
        ripples = dice.field(knots, side) + dice.field(knots, side) * 0.5 * torch.sin(dice.uniform(0, 1) * time)
        slide = (dice.normal() * 0.004 * dice.wave(time)).expand(-1, -1, side, side)
        grid = torch.stack([self._x * 2 / side + slide, self._y * 2 / side + slide.roll(1, 0)], -1).flatten(0, 1)
        ripples = F.grid_sample(ripples.flatten(0, 1)[:, None], grid, "bilinear", "reflection", align_corners=False)
        glare = (ripples.view_as(frames) - dice.uniform(2.0, 3.2)).clamp(min=0)
        return frames + dice.chance(0.18) * dice.log_uniform(0.7, 8) * glare

    def _sensor(self, frames: Tensor) -> Tensor:
        """The truth is itself a camera's picture: it clips, has its edges enhanced, and has grain."""
        dice, frames = self._dice, frames.clamp(0, 1)
        frames = frames + dice.chance(0.3) * dice.uniform(0.1, 1.0) * (frames - blur(frames, dice.uniform(0.5, 1.3)))
        size_px = dice.uniform(0.25, 0.7)
        grain = blur(dice.normal(FRAMES, self._side, self._side), size_px)
        # Coarse grain can be stronger than fine grain before it looks like the noise that is to be removed.
        levels = dice.chance(0.55) * (0.2 + dice.uniform() ** 1.5 * (1 + 9 * size_px))
        return frames + grain / grain[:, :1].std((2, 3), keepdim=True) * levels * LEVEL

    def _mishaps(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Cuts, flashes, and small things that show for one frame and must neither fade nor linger."""
        dice, side = self._dice, self._side
        frames = torch.where(dice.chance(0.1) & (self._time > dice.uniform(0, FRAMES)), frames.roll(1, 0), frames)
        frames = frames * torch.where(dice.chance(0.01, FRAMES), dice.uniform(0, 3, FRAMES), 1)
        spotted, spots = dice.chance(0.25), torch.zeros_like(frames)
        for _ in range(2):
            y, x = (dice.uniform(-side / 2, side / 2, FRAMES) for _ in "yx")
            radius = dice.uniform(0.7, 2.3, FRAMES) * self._scale
            spot = (radius - torch.maximum((self._y - y).abs(), (self._x - x).abs()) + 0.5).clamp(0, 1)
            spot = spot * (spotted & dice.chance(side / self._scale / 128, FRAMES))
            depth = dice.uniform(14, 45, FRAMES) * LEVEL * torch.where(dice.chance(0.65, FRAMES), -1, 1)
            frames, spots = frames + spot * depth, spots + spot
        return frames, spots

    def _overlay(self, frames: Tensor) -> Tensor:
        """The scope's black border and burnt-in text, which stay put, and video's limited range."""
        dice, side = self._dice, self._side
        radius, angle = dice.uniform(0.6, 3) * side, dice.uniform(0, 2 * math.pi)
        away = radius + dice.uniform(-0.4, 0) * side
        distance = torch.hypot(self._y - away * angle.sin(), self._x - away * angle.cos())
        frames = frames.clamp(0, 1) * (
            1 - dice.chance(0.08) * ((distance - radius) / dice.log_uniform(1, 8)).clamp(0, 1)
        )
        ink = self._tensor([lettering(side, 3, self._rng) for _ in range(dice.count)])[:, None]
        frames = torch.lerp(frames, dice.uniform(0.7, 1), ink * dice.chance(0.05))
        return torch.where(dice.chance(0.7), (16 + 219 * frames) * LEVEL, frames)
