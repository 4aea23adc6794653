"""A stock of training sequences, registered once by the product's own flow."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stream_sr.kernels import reference
from stream_sr.kernels.spec import LEVEL
from stream_sr.models.camera import record
from stream_sr.models.dice import Dice
from stream_sr.models.material import Material
from stream_sr.models.scenes import FRAMES, Studio
from stream_sr.registration import build_pyramid, register

SIDE_LR_PX = 64


class Pool(NamedTuple):
    """Each field starts with the axes (sequence, frame). A sequence is a loop: its last frame precedes its first."""

    truth: Tensor
    low: Tensor
    spots: Tensor  # The input pixels that hold something that shows for one frame.
    links: Tensor
    noise: Tensor
    fixed: Tensor  # (sequence,): whether the camera stands still, so that the loop can be played many times.


def gpu_gib(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory >> 30


def make_pool(
    material: Material,
    *,
    scale: int,
    window: int,
    sequences: int,
    seed: int,
    device: torch.device,
    advance: Callable[[int], None] = lambda _: None,
) -> Pool:
    on_gpu = device.type == "cuda"
    count = min(sequences, max(4, 6 * gpu_gib(device) // scale**2) if on_gpu else 16)
    assert material.drawn_pictures  # Drawn here once, and not by each thread.

    def batch(index: int) -> Pool:
        rng = np.random.default_rng([seed, index])
        dice = Dice(int(rng.integers(2**62)), count, device)
        truth, spots, fixed = Studio(material, scale, SIDE_LR_PX * scale, dice, rng).shoot()
        truth, low, spots = record(truth, spots, scale, dice, rng)
        advance(count)
        return Pool(truth, low, spots, *register_loops(low * LEVEL, max(window, 1)), fixed)

    # A GPU would stand idle while one thread crops and encodes.
    with ThreadPoolExecutor(6 if on_gpu else 1) as threads:
        return Pool(*map(torch.cat, zip(*threads.map(batch, range(-(-sequences // count))), strict=True)))


def register_loops(low: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    """The links and the noise of sequences (count, FRAMES, H, W)."""
    current, previous = (build_pyramid(reference, frames.flatten(0, 1)) for frames in (low, low.roll(1, 1)))
    flow, motion = register(reference, current, previous)
    links = flow.new_zeros(len(flow), depth, 4, *flow.shape[2:])
    for _ in range(depth):
        links = reference.chain(
            flow, motion, flow.new_ones(1), links.unflatten(0, (-1, FRAMES)).roll(1, 1).flatten(0, 1)
        )
    return links.unflatten(0, (-1, FRAMES)), reference.estimate_noise(low.flatten(0, 1)).unflatten(0, (-1, FRAMES))
