"""Joint MAP estimation of the scene and the registration, under a Gaussian prior (Hardie, Barnard and Armstrong)."""

import torch

from stream_sr.methods.burst import Burst, Windowed
from stream_sr.methods.planes import Plane
from stream_sr.methods.reconstruction import Reconstruction, smoothness
from stream_sr.settings import Settings

ROUNDS = 4  # Of solving, with the registration refined between them.
STEPS = 15
STRENGTH = 0.25  # Of the prior: the best compromise over surgical, printed and rigid scenes.


def gaussian_prior(estimate: Reconstruction, burst: Burst) -> tuple[float, Plane]:
    """The weight of a squared slope against a squared error, and its stencil."""
    weight = STRENGTH * (max(estimate.noise, burst.disagreement) / estimate.slope) ** 2
    return weight, smoothness(estimate.scene, lambda _: weight)


def fuse(burst: Burst, scale: int, *, rounds: int = ROUNDS, reregister: bool = True) -> Plane:
    estimate = Reconstruction(burst, scale)
    _, prior = gaussian_prior(estimate, burst)
    for turn in range(rounds):
        if turn and reregister:
            estimate.reregister()
        estimate.solve(prior, STEPS)
    return estimate.picture


def create(settings: Settings, device: torch.device) -> Windowed:
    return Windowed(fuse, settings)
