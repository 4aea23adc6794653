"""What both ways of training share: the loss, the optimiser and the schedule."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from stream_sr.kernels.reference.geometry import spread
from stream_sr.models.network import FusionNet
from stream_sr.models.soap import Soap

ERROR_FLOOR = 10**-4.6  # 46 dB: a crop that is already this good has little say.
# PSNR is the log of a whole frame's error, to which its hard parts add most. For crops, a small power stands in for it.
ERROR_POWER = 0.2
TYPICAL_ERROR = 1e-3
SPOT_EMPHASIS = 12.0  # How much more an error counts where a spot shows, or has just been.
HARM_EMPHASIS = 8.0  # And where it is worse than bicubic's: in doubt whether grain is noise, the net leaves it.
WARM_UP_SHARE = 0.02
RESET_CHANCE = 0.008  # For each frame.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int
    batch: int
    rate: float
    seed: int = 0
    single_frame: bool = False  # Hides all earlier frames, to measure what fusion is worth.


def repeat_chance(fixed: Tensor) -> Tensor:
    """Of going round again at a sequence's end. Fixed scenes often do, which teaches not to drift."""
    return 0.05 + 0.4 * fixed


def loss(errors: Tensor, plain_errors: Tensor, spots: Tensor) -> Tensor:
    """Of crops (..., scale * H, scale * W), beside bicubic's errors. `spots` is (..., H, W)."""
    weights = spread(1 + SPOT_EMPHASIS * spots, errors.shape[-1] // spots.shape[-1])
    squared = torch.stack([(each * each * weights).mean((-2, -1)) for each in (errors, plain_errors)])
    ours, plain = ((squared + ERROR_FLOOR) / TYPICAL_ERROR) ** ERROR_POWER / ERROR_POWER
    return (ours + HARM_EMPHASIS * (ours - plain).relu()).mean()


class Trainer:
    """Convolutions learn by SOAP and the rest by Adam. A subclass finds the gradients."""

    def __init__(self, net: FusionNet, recipe: Recipe, device: torch.device) -> None:
        self.net, self.recipe, self.steps_done = net.requires_grad_().to(device), recipe, 0
        self._rate = torch.zeros((), device=device)
        self._soaps = [Soap(layer.weight) for layer in net.layers()]
        others = [parameter for parameter in net.parameters() if parameter.ndim < 4 and parameter.numel()]
        self._adam = torch.optim.Adam(others, self._rate, (0.9, 0.99), fused=True, capturable=device.type == "cuda")

    def step(self, progress: float) -> None:
        """One step, `progress` (0..1) of the way through the schedule."""
        self._rate.fill_(self.recipe.rate * min(progress / WARM_UP_SHARE, 1 - progress))
        self._learn()
        self.steps_done += 1
        # The bases settle early, and turning them costs several steps.
        if self.steps_done % (10 if self.steps_done < 200 else 100) == 1:
            for soap in self._soaps:
                soap.turn()

    def _learn(self) -> None:
        raise NotImplementedError

    def _descend(self, cost: Tensor) -> None:
        self.net.zero_grad()
        cost.backward()
        torch.nn.utils.clip_grad_norm_(self.net.parameters(), 1.0)
        self._adam.step()
        for soap in self._soaps:
            soap.step(self._rate)


def train(trainers: list[Trainer], *, limit_seconds: float = float("inf")) -> Iterator[float]:
    """Step all trainers together, yielding the progress now and then. A time limit shortens the schedule to fit."""
    on_gpu = next(trainers[0].net.parameters()).is_cuda
    steps, began = trainers[0].recipe.steps, time.monotonic()
    for step in range(steps):
        if step % (20 if on_gpu else 1) == 0:
            if on_gpu:
                torch.cuda.synchronize()
            yield step / steps
        progress = max((step + 0.5) / steps, (time.monotonic() - began) / limit_seconds)
        if progress >= 1:
            break
        for trainer in trainers:
            trainer.step(progress)
    if on_gpu:
        torch.cuda.synchronize()
