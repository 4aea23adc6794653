"""MAP estimation interleaved with dense flow and a visibility map found by EM (after Fransens et al.)."""

import numpy as np
import torch

from stream_sr.kernels.spec import LEVEL
from stream_sr.methods import tv
from stream_sr.methods.burst import Burst, Windowed
from stream_sr.methods.planes import Plane, back_project, blur, enlarge, shrink
from stream_sr.methods.reconstruction import Reconstruction, total_variation
from stream_sr.settings import Settings

WINDOW_FRAMES = 12
STEPS = 18
STRENGTH = 0.16  # Of the prior. Like the constants below, the best compromise over surgical, printed and rigid scenes.
# In each round, the error in position, in input pixels, that a visible sample may seem to have. The first estimate is
# the reference alone, whose aliasing counts as such an error.
SLACK_PX = (0.5, 0.3, 0.2)
OUTLIER = 2.5  # A sample is as likely hidden as visible where the squared errors are this many times those allowed.
REFERENCE_WEIGHT = 2.0  # The reference alone has no error of registration, lighting or focus.
SUPPORT_FRAMES = 3  # Where more others than this are visible, its samples are doubted as theirs are.
# Half of the finest detail is kept where it explains CAUTION / frames times the error that it leaves: fitting mere
# errors explains a share of them that falls with the number of frames.
CAUTION = 30
GRAIN = 1.5 * LEVEL  # Fainter noise cannot be told from the grain of tissue, so it is not treated as noise.


def _update_weights(estimate: Reconstruction, slack: Plane) -> None:
    """The expectation step: the probability that each sample shows the scene, over its error's variance if it does."""
    sensed, variance = estimate.sense(estimate.scene), estimate.noise**2
    support = np.zeros_like(slack)
    for index, weights in enumerate(estimate.weights):
        error, _, inside = estimate.samples(sensed, index)
        squared = blur(error**2, 1.5)
        visible = inside / (1 + np.exp(np.minimum(3 * (squared / (variance + slack) - OUTLIER), 20)))
        # Trusting steep or ill-fitting samples up to the sensor's noise would fit their errors with a chequerboard.
        weights[:] = variance / np.maximum(variance + 0.1 * slack, 0.8 * squared)
        if index:
            weights *= visible
            support += visible
        else:
            own = visible
    # What only the reference shows, such as a tool's tip, must not be outvoted: there the others give way.
    estimate.weights[1:] *= own
    alone = 1 / (1 + (support * own / SUPPORT_FRAMES) ** 2)
    estimate.weights[0] = REFERENCE_WEIGHT * (alone + (1 - alone) * estimate.weights[0])


def _held_to_reference(estimate: Reconstruction, noise: float) -> Plane:
    """The estimate at input resolution, with whatever it took from the reference beyond noise put back."""
    held = shrink(estimate.picture, estimate.scale)
    taken = estimate.frames[0] - held
    coarse = blur(taken, 1)
    for band, share_of_noise in ((coarse, 0.08), (taken - coarse, 0.76)):
        held += band * (1 - share_of_noise * noise**2 / (blur(band**2, 2) + 1e-12)).clip(0)
    return held


def _supported(estimate: Reconstruction, held: Plane, noise: float) -> Plane:
    """Enlarge `held` with the estimate's finer detail, as far as the other frames bear that detail out.

    In soft or compressed video there is little to find, and the solver turns the frames' differences into texture.
    """
    scale = estimate.scale
    plain = tv.upscale(held, scale)
    left = blur(estimate.misfit(estimate.picture), 3)
    explained = (blur(estimate.misfit(plain), 3) - left).clip(1e-14)
    unexplained = (left - noise**2 * blur(estimate.weights[1:].sum(0), 3)).clip(0)
    belief = enlarge(
        explained**2 / (explained**2 + (CAUTION / len(estimate.frames) * unexplained) ** 2), scale, "bilinear"
    )
    return back_project(back_project(plain + belief * (estimate.picture - plain), held, scale), held, scale)


def reconstruct(burst: Burst, scale: int) -> Reconstruction:
    """The published method, without the two guards above."""
    estimate = Reconstruction(burst, scale)
    _, slopes, _ = estimate.samples(estimate.sense(estimate.scene), 0)
    texture = blur((slopes**2).sum(0), 1.5)
    for turn, slack_px in enumerate(SLACK_PX):
        if turn:
            estimate.reregister()
        _update_weights(estimate, slack_px**2 * texture)
        estimate.solve(total_variation(estimate.scene, STRENGTH * estimate.noise**2, estimate.slope), STEPS)
    return estimate


def fuse(burst: Burst, scale: int) -> Plane:
    estimate = reconstruct(burst, scale)
    noise = burst.noise**5 / (burst.noise**4 + GRAIN**4)
    return _supported(estimate, _held_to_reference(estimate, noise), noise)


def create(settings: Settings, device: torch.device) -> Windowed:
    return Windowed(fuse, settings, WINDOW_FRAMES)
