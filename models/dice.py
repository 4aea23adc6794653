"""Seeded random draws, one for each sequence of a batch."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor


class Dice:
    """Draws have the shape (count, frames, 1, 1), to broadcast over sequences (count, frames, height, width)."""

    def __init__(self, seed: int, count: int, device: torch.device) -> None:
        self.count, self.device = count, device
        self._generator = torch.Generator(device).manual_seed(seed)

    def some(self, count: int) -> "Dice":
        """The same dice, for fewer sequences."""
        fewer = copy.copy(self)
        fewer.count = count
        return fewer

    def uniform(self, low: float = 0, high: float = 1, frames: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.count, frames, 1, 1, generator=self._generator, device=self.device)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float | Tensor, frames: int = 1) -> Tensor:
        return self.uniform(frames=frames) < probability

    def normal(self, frames: int = 1, height: int = 1, width: int = 1) -> Tensor:
        return torch.randn(self.count, frames, height, width, generator=self._generator, device=self.device)

    def field(self, knots: int, side: int, frames: int = 1) -> Tensor:
        """A smooth random surface."""
        return F.interpolate(self.normal(frames, knots, knots), size=side, mode="bicubic", align_corners=True)

    def wave(self, time: Tensor) -> Tensor:
        """A smooth random function of time whose slope is about 1."""
        slow, quick = self.uniform(0.03, 0.2), self.uniform(0.2, 1.0)
        phases = self.uniform(0, 2 * math.pi), self.uniform(0, 2 * math.pi)
        return (
            torch.sin(slow * time + phases[0]) / slow
            + self.uniform(0, 0.8) * torch.sin(quick * time + phases[1]) / quick
        )
