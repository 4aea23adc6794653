"""Trains the kernel's MLP, the visibility and the net together, through the torch reference and through time."""

import torch
from torch import Tensor

from stream_sr.kernels import reference
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.kernels.reference.fuse import Gathered, add_last, gather
from stream_sr.kernels.spec import LEVEL
from stream_sr.models import training
from stream_sr.models.network import FusionNet
from stream_sr.models.pool import Pool
from stream_sr.models.scenes import FRAMES

CHUNK_FRAMES = 4  # Gradients flow back through this many frames.
DRAWS = 32749  # A prime number of steps, after which the random choices repeat.


def run_chunk(
    net: FusionNet, pool: Pool, taps: Tensor, sequence: Tensor, start: Tensor, age: Tensor, last: Tensor, fused: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Upscale CHUNK_FRAMES frames of each sequence from `start`, `age` frames after a reset.

    Returns the errors (CHUNK_FRAMES, batch, scale * H, scale * W), bicubic's errors and the last output.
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
        flow, valid = links[index, :, 0].split(3, 1)
        link = torch.cat([reference.refine_flow(current[index], last.detach(), flow), valid], 1)
        features = add_last(Gathered(*parts), current[index], enlarged, last, link, weights)
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda", cache_enabled=False):
            verdict = reference.run_net(features, net.layers())
        last = reference.compose(enlarged, features, verdict)
        errors.append(last - truth[index])
    return torch.stack(errors), base.view_as(truth) - truth, last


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
            chunk, _, last = run_chunk(net, pool, taps, sequence, start, start, last, fused)
            errors.append(chunk.square().mean((2, 3)).flatten())
    return float(-10 * torch.cat(errors).clamp(min=training.ERROR_FLOOR).log10().mean())


class JointTrainer(training.Trainer):
    """On a GPU a step is one CUDA graph on a stream of its own, so that several small nets can train at once."""

    def __init__(self, net: FusionNet, pool: Pool, recipe: training.Recipe) -> None:
        device = pool.low.device
        super().__init__(net, recipe, device)
        self._pool = pool
        self._taps = interpolation_taps(net.architecture.scale).to(device)
        generator = torch.Generator().manual_seed(recipe.seed)
        self._draws = torch.rand(DRAWS, 3, recipe.batch, generator=generator).to(device)
        self._clock = torch.zeros(1, dtype=torch.long, device=device)
        slots = torch.arange(recipe.batch, device=device)
        self._sequence, self._start, self._age = slots % len(pool.low), slots * CHUNK_FRAMES % FRAMES, slots * 0
        self._last = pool.truth[self._sequence, 0] * 0.0
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graph: torch.cuda.CUDAGraph | None = None

    def step(self, progress: float) -> None:
        with torch.cuda.stream(self._stream):
            super().step(progress)

    def _learn(self) -> None:
        if self._stream and self.steps_done == 2:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._learn_from_chunk()
        (self._graph.replay if self._graph else self._learn_from_chunk)()

    def _learn_from_chunk(self) -> None:
        place, spots = (self._sequence, self._start, self._age, self._last), self._pool.spots
        errors, plain_errors, last = run_chunk(self.net, self._pool, self._taps, *place, not self.recipe.single_frame)
        frame = self._start + torch.arange(CHUNK_FRAMES, device=errors.device)[:, None]
        spots = spots[self._sequence, frame] | spots[self._sequence, frame - 1]
        self._descend(training.loss(errors, plain_errors, spots))
        self._last.copy_(last.detach())

        again, pick, reset = self._draws[self._clock.add_(1) % DRAWS][0]
        self._start.add_(CHUNK_FRAMES).remainder_(FRAMES)
        fresh = (self._start == 0) & (again > training.repeat_chance(self._pool.fixed[self._sequence]))
        self._sequence.copy_(torch.where(fresh, (pick * len(self._pool.low)).long(), self._sequence))
        self._age.add_(CHUNK_FRAMES).mul_(~fresh & (reset > CHUNK_FRAMES * training.RESET_CHANCE))
