"""Trains the net alone, one frame at a time, behind the CPU's own fusion kernels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stream_sr.kernels import cpu, reference
from stream_sr.kernels.cpu import backprop
from stream_sr.kernels.filters import interpolation_taps
from stream_sr.kernels.spec import BLOCK, LEVEL
from stream_sr.models import training
from stream_sr.models.network import FusionNet
from stream_sr.models.pool import Pool
from stream_sr.models.scenes import FRAMES

COLUMNS = 3  # A step's crops are one mosaic, this many across: two whole strips of the net's kernel.
PLAYERS_PER_CROP = 16  # Each step draws on other sequences than the one before.


@dataclass
class Player:
    """A place in one sequence of a pool."""

    sequence: Pool
    last: Tensor
    frame: int = 0
    age: int = 0  # Frames since a reset.


def turned(sequence: Pool, rng: np.random.Generator) -> Pool:
    """One of the eight ways to turn and mirror a sequence. Its flow turns with it."""
    truth, low, spots, links, noise, fixed = sequence
    images = [truth, low, spots, noise, links]
    for axis in np.flatnonzero(rng.random(2) < 0.5):
        images = [image.flip(int(axis) - 2) for image in images]
        images[-1][:, :, axis].neg_()
    if rng.random() < 0.5:
        images = [image.mT.contiguous() for image in (*images[:-1], images[-1][:, :, [1, 0, 2, 3]])]
    truth, low, spots, noise, links = images
    return Pool(truth, low, spots, links, noise, fixed)


def _mosaic(crops: tuple[Tensor, ...]) -> Tensor:
    return torch.cat([torch.cat(crops[row : row + COLUMNS], 2) for row in range(0, len(crops), COLUMNS)], 1)


def _crops(mosaic: Tensor) -> Tensor:
    """As (rows, COLUMNS, side, side)."""
    side = mosaic.shape[2] // COLUMNS
    return mosaic.view(-1, side, COLUMNS, side).transpose(1, 2)


class Tuner(training.Trainer):
    """The kernel's MLP and the visibility stay as they are. The batch is a multiple of COLUMNS."""

    def __init__(self, net: FusionNet, pool: Pool, recipe: training.Recipe) -> None:
        super().__init__(net, recipe, pool.low.device)
        self._pool, self._rng = pool, np.random.default_rng(recipe.seed)
        self._taps = interpolation_taps(net.architecture.scale)
        with torch.no_grad():
            self._weights = net.fusion_weights()
        count = np.clip(len(pool.low), recipe.batch, PLAYERS_PER_CROP * recipe.batch)
        self._players = [self._player(int(frame)) for frame in self._rng.integers(FRAMES, size=count)]

        # The net sees a foreign neighbour beside a seam, so only the mosaic's own border counts as a border.
        ring, crop = BLOCK * net.architecture.scale, torch.zeros(1, *pool.truth.shape[2:])
        crop[:, ring:-ring, ring:-ring] = 1
        self._counted = _mosaic((crop,) * recipe.batch)
        self._counted[:, :ring] = self._counted[:, -ring:] = self._counted[..., :ring] = self._counted[..., -ring:] = 1

    def _player(self, frame: int = 0) -> Player:
        index = self._rng.integers(len(self._pool.low))
        sequence = turned(Pool(*(field[index] for field in self._pool)), self._rng)
        return Player(sequence, torch.zeros(1, *sequence.truth.shape[1:]), frame)

    def _fused(self, player: Player) -> tuple[Tensor, Tensor, Tensor]:
        """The enlarged frame, the net's input and the truth."""
        sequence, now, depth = player.sequence, player.frame, self.net.architecture.window
        current, window = (sequence.low[now - torch.arange(depth + 1)] * LEVEL).tensor_split([1])
        links = sequence.links[None, now].clone()
        links[:, 0 if self.recipe.single_frame else player.age :, 3] = 0
        links[:, 0, :3] = cpu.refine_flow(current, player.last, links[:, 0, :3])
        base = cpu.enlarge(current, self._taps)
        features = cpu.fuse(current, base, window[None], player.last, links, sequence.noise[None, now], self._weights)
        return base, features, sequence.truth[None, now]

    def _learn(self) -> None:
        places = self._rng.choice(len(self._players), self.recipe.batch, replace=False)
        players = [self._players[place] for place in places]
        base, features, truth = map(_mosaic, zip(*map(self._fused, players), strict=True))
        picture = reference.compose(base, features, backprop.run_net(features, self.net.layers()))
        errors, plain_errors = (_crops(each.add(truth, alpha=-LEVEL) * self._counted) for each in (picture, base))
        spots = torch.stack([each.sequence.spots[each.frame] | each.sequence.spots[each.frame - 1] for each in players])
        self._descend(training.loss(errors, plain_errors, spots.unflatten(0, (-1, COLUMNS))))

        for place, player, last in zip(places, players, _crops(picture.detach()).flatten(0, 1), strict=True):
            player.last[0], player.frame = last, (player.frame + 1) % FRAMES
            player.age = (player.age + 1) * (self._rng.random() > training.RESET_CHANCE)
            if player.frame == 0 and self._rng.random() > training.repeat_chance(player.sequence.fixed):
                self._players[place] = self._player()
