"""Training through the torch reference, with each sequence's last output carried from step to step."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels import reference
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.kernels.reference.fuse import Gathered, add_last, gather
from stream_sr.kernels.spec import LEVEL
from stream_sr.models.network import FusionNet
from stream_sr.models.pool import Pool
from stream_sr.models.scenes import FRAMES
from stream_sr.models.soap import Soap

CHUNK_FRAMES = 4  # Gradients flow back through this many frames.
ERROR_FLOOR = 10**-4.6  # 46 dB: a frame that is already this good has little say.
SPOT_EMPHASIS = 8.0  # How much more an error counts where a spot shows, or has just been.
WARM_UP_SHARE = 0.02
DRAWS = 32749  # A prime number of steps, after which the random choices repeat.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int
    batch: int
    rate: float
    seed: int = 0
    single_frame: bool = False  # Hides all earlier frames, to measure what fusion is worth.


def run_chunk(
    net: FusionNet, pool: Pool, taps: Tensor, sequence: Tensor, start: Tensor, age: Tensor, last: Tensor, fused: bool
) -> tuple[Tensor, Tensor]:
    """Upscale CHUNK_FRAMES frames of each sequence from `start`, `age` frames after a reset.

    Returns the errors (CHUNK_FRAMES, batch, scale * H, scale * W) and the last output.
    """
    device, depth = last.device, net.architecture.window
    ahead = torch.arange(CHUNK_FRAMES, device=device)[:, None]
    back = torch.arange(1, max(depth, 1) + 1, device=device)
    frame = start + ahead
    current, truth = pool.low[sequence, frame] * LEVEL, pool.truth[sequence, frame] * LEVEL
    window = pool.low[sequence[:, None], (frame[..., None] - back[:depth]) % FRAMES] * LEVEL
    links = pool.links[sequence, frame, : len(back)]
    links[:, :, :, 3] *= ((age + ahead)[..., None] >= back)[..., None, None] * fused

    weights = net.fusion_weights()
    base = reference.enlarge(current.flatten(0, 1), taps)
    noise = pool.noise[sequence, frame].flatten(0, 1)
    gathered = gather(current.flatten(0, 1), base, window.flatten(0, 1), links.flatten(0, 1), noise, weights)
    per_frame = zip(*(values.chunk(CHUNK_FRAMES) for values in (base, *gathered)), strict=True)
    errors = []
    for index, (enlarged, *parts) in enumerate(per_frame):
        features = add_last(Gathered(*parts), current[index], enlarged, last, links[index, :, 0], weights)
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda", cache_enabled=False):
            verdict = reference.run_net(features, net.layers())
        last = reference.compose(enlarged, features, verdict)
        errors.append(last - truth[index])
    return torch.stack(errors), last


@torch.no_grad()
def score(net: FusionNet, pool: Pool, *, fused: bool = True) -> float:
    """The mean PSNR in dB over every frame of a pool."""
    device = pool.low.device
    taps = interpolation_taps(net.architecture.scale).to(device)
    errors = []
    for sequence in torch.arange(len(pool.low), device=device).split(128):
        last = pool.truth[sequence, 0] * 0.0
        for frame in range(0, FRAMES, CHUNK_FRAMES):
            start = torch.full_like(sequence, frame)
            chunk, last = run_chunk(net, pool, taps, sequence, start, start, last, fused)
            errors.append(chunk.square().mean((2, 3)).flatten())
    return float(-10 * torch.cat(errors).clamp(min=ERROR_FLOOR).log10().mean())


class Trainer:
    """On a GPU a step is one CUDA graph on a stream of its own, so that several small nets can train at once."""

    def __init__(self, net: FusionNet, pool: Pool, recipe: Recipe) -> None:
        device = pool.low.device
        self.net, self.recipe, self.steps_done = net.requires_grad_().to(device), recipe, 0
        self._pool = pool
        self._taps = interpolation_taps(net.architecture.scale).to(device)
        self._rate = torch.zeros((), device=device)
        self._soaps = [Soap(layer.weight) for layer in net.layers()]
        others = [parameter for parameter in net.parameters() if parameter.ndim < 4 and parameter.numel()]
        on_gpu = device.type == "cuda"
        self._adam = torch.optim.Adam(others, self._rate, (0.9, 0.99), fused=True, capturable=on_gpu)
        generator = torch.Generator().manual_seed(recipe.seed)
        self._draws = torch.rand(DRAWS, 3, recipe.batch, generator=generator).to(device)
        self._clock = torch.zeros(1, dtype=torch.long, device=device)
        slots = torch.arange(recipe.batch, device=device)
        self._sequence, self._start, self._age = slots % len(pool.low), slots * CHUNK_FRAMES % FRAMES, slots * 0
        self._last = pool.truth[self._sequence, 0] * 0.0
        self._stream = torch.cuda.Stream(device) if on_gpu else None
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self, progress: float) -> None:
        """One step, `progress` (0..1) of the way through the schedule."""
        with torch.cuda.stream(self._stream):
            self._rate.fill_(self.recipe.rate * min(progress / WARM_UP_SHARE, 1 - progress))
            if self._stream and self.steps_done == 2:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._learn()
            (self._graph.replay if self._graph else self._learn)()
            self.steps_done += 1
            # The bases settle early, and turning them costs several steps.
            if self.steps_done % (10 if self.steps_done < 200 else 100) == 1:
                for soap in self._soaps:
                    soap.turn()

    def _learn(self) -> None:
        place = self._sequence, self._start, self._age, self._last
        errors, last = run_chunk(self.net, self._pool, self._taps, *place, not self.recipe.single_frame)
        self.net.zero_grad()
        self._loss(errors).backward()
        torch.nn.utils.clip_grad_norm_(self.net.parameters(), 1.0)
        self._adam.step()
        for soap in self._soaps:
            soap.step(self._rate)
        self._last.copy_(last.detach())
        self._advance()

    def _loss(self, errors: Tensor) -> Tensor:
        """The log of each frame's squared error, as PSNR is scored, and a share more for spots that fade or linger."""
        frame = self._start + torch.arange(CHUNK_FRAMES, device=errors.device)[:, None]
        spots = self._pool.spots[self._sequence, frame] | self._pool.spots[self._sequence, frame - 1]
        at_spots = (F.avg_pool2d(errors, self.net.architecture.scale) * spots).square().mean((2, 3))
        return (errors.square().mean((2, 3)) + SPOT_EMPHASIS * at_spots + ERROR_FLOOR).log().mean()

    def _advance(self) -> None:
        """At a sequence's end, mostly take another. Fixed scenes often go round again, which teaches not to drift."""
        again, pick, reset = self._draws[self._clock.add_(1) % DRAWS][0]
        self._start.add_(CHUNK_FRAMES).remainder_(FRAMES)
        fresh = (self._start == 0) & (again > 0.05 + 0.4 * self._pool.fixed[self._sequence])
        self._sequence.copy_(torch.where(fresh, (pick * len(self._pool.low)).long(), self._sequence))
        self._age.add_(CHUNK_FRAMES).mul_(~fresh & (reset > 0.03))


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
