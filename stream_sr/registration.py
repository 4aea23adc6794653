"""Stage 1: where each part of one frame lies in another."""

from typing import NamedTuple

from torch import Tensor

from stream_sr.kernels import Backend
from stream_sr.kernels.spec import MOTION_SIZE, Grid

FREE_PARAMETERS = {"translation": 2, "affine": 6, "homography": 8, "flow": 6}
TOP_SIDE_PX = 8  # The pyramid stops before its shorter side falls below this.
SEED_LEVELS = 2  # ECC only seeds the flow, for which the coarsest levels are enough.
ECC_STEPS = 3


class Registration(NamedTuple):
    flow: Tensor  # (B, 3, h, w): dy and dx in pixels, and a brightness difference, per CELL x CELL pixels.
    motion: Tensor  # (B, MOTION_SIZE): ECC's homography in the units of `level_grid`, and its correlation.


def build_pyramid(kernels: Backend, image: Tensor) -> list[Tensor]:
    """Smoothed copies of (B, H, W), from full size down."""
    levels = [kernels.pyramid_level(image, False)]
    while min(levels[-1].shape[1:]) >= 2 * TOP_SIDE_PX:
        levels.append(kernels.pyramid_level(levels[-1], True))
    return levels


def level_grid(image: Tensor, level: int = 0) -> Grid:
    height, width = image.shape[-2:]
    radius = max(height, width) / 2
    return Grid((2**level - height) / 2 / radius, (2**level - width) / 2 / radius, 2**level / radius)


def register(kernels: Backend, current: list[Tensor], previous: list[Tensor], kind: str = "flow") -> Registration:
    """The motion from one pyramid's frame to the other's: `current` at p shows what `previous` shows at p + flow."""
    full, top = current[0], len(current) - 1
    coarse_to_fine = [(current[level], previous[level], level_grid(full, level)) for level in range(top, -1, -1)]
    motion = full.new_zeros(len(full), MOTION_SIZE)
    for index, (ours, theirs, grid) in enumerate(coarse_to_fine[: SEED_LEVELS if kind == "flow" else None]):
        for step in range(ECC_STEPS):
            # A shift is found first: the other parameters would soak up a large one.
            motion = kernels.ecc_step(ours, theirs, motion, grid, FREE_PARAMETERS[kind] if index or step > 1 else 2)
    if kind != "flow":
        return Registration(kernels.rigid_flow(full, motion, level_grid(full)), motion)

    flow = kernels.rigid_flow(current[top], motion, level_grid(full, top))
    for index, (ours, theirs, _) in enumerate(coarse_to_fine):
        if index:
            # At full size, a search would double the cost of registration, for 0.02 dB.
            flow = kernels.inherit_flow(ours, theirs, flow, ours is not full)
        for _step in range(2 if index < SEED_LEVELS else 1):
            flow = kernels.flow_step(ours, theirs, flow)
    return Registration(flow, motion)
