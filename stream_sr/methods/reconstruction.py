"""The inverse problem that `map`, `tikhonov`, `flow-map` and `tv` share.

Each frame is the scene, moved, averaged over square pixels, with noise. The scene that minimises the frames' squared
errors plus a prior's penalty on differences between neighbours solves one sparse linear system.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from stream_sr.kernels.cpu.scattered import MARGIN_LR_PX, apply_stencil, residuals, scatter
from stream_sr.kernels.spec import LEVEL
from stream_sr.methods.burst import Burst
from stream_sr.methods.motion import per_pixel, refine
from stream_sr.methods.planes import Plane, blur, enlarge

Operator = Callable[[Plane], Plane]

LEAST_NOISE = 1.0 * LEVEL  # Stands for rounding, and for what the model of motion and optics leaves out.
REGION_PX = 25
# A stencil's neighbours: the sites that have one, those neighbours, and 1 / their squared distance.
NEIGHBOURS: tuple[tuple[Any, Any, float], ...] = (
    (np.s_[:, :-1], np.s_[:, 1:], 1.0),
    (np.s_[:-1], np.s_[1:], 1.0),
    (np.s_[:-1, :-1], np.s_[1:, 1:], 0.5),
    (np.s_[:-1, 1:], np.s_[1:, :-1], 0.5),
)


def conjugate_gradient(
    matrix: Operator, side: Plane, start: Plane, steps: int, preconditioner: Operator = lambda plane: plane
) -> Plane:
    """Improve `start` towards the solution of `matrix(x) = side`.

    SciPy's spends longer on temporary vectors than our matrices take; OpenCV's updates are in place.
    """
    solution, residual = start.copy(), side - matrix(start)
    direction, last = np.zeros_like(start), 1.0
    for _ in range(steps):
        steepest = preconditioner(residual)
        size = float(np.vdot(residual, steepest))
        if size < 1e-14 * residual.size:  # Solved, as far as float32 can tell.
            break
        cv2.scaleAdd(direction, size / last, steepest, direction)
        product = matrix(direction)
        step, last = size / float(np.vdot(direction, product)), size
        cv2.scaleAdd(direction, step, solution, solution)
        cv2.scaleAdd(product, -step, residual, residual)
    return solution


def smoothness(scene: Plane, weigh: Callable[[Plane], Plane | float]) -> Plane:
    """The stencil of a penalty on squared slopes. `weigh` gives their weights from their present values in `scene`."""
    stencil = np.zeros((5, *scene.shape), np.float32)
    for coupling, (here, there, nearness) in zip(stencil[1:], NEIGHBOURS, strict=True):
        if scene[here].size:
            weight = nearness * weigh(nearness * (scene[here] - scene[there]) ** 2)
            coupling[here] -= weight
            stencil[0][here] += weight
            stencil[0][there] += weight
    return stencil


def total_variation(scene: Plane, strength: float, slope: float) -> Plane:
    """The quadratic that touches a penalty on absolute slopes at `scene`, whose RMS slope is about `slope`.

    Slopes are pooled over a few pixels in each direction apart, which smooths along edges and leaves no staircases.
    They are measured against what is typical of both the picture and the region, so that plain regions stay clean.
    """

    def weigh(squares: Plane) -> Plane:
        regional = np.sqrt(cv2.blur(squares, (REGION_PX, REGION_PX)) + LEVEL**2)
        return strength / np.sqrt(slope * regional * (blur(squares, 1) + (2 * LEVEL) ** 2))

    return smoothness(scene, weigh)


class Reconstruction:
    """An estimate of the scene, with a margin round the reference, and of how each frame shows it."""

    def __init__(self, burst: Burst, scale: int) -> None:
        self.frames, self.kind, self.scale = burst.frames, burst.kind, scale
        self.cells, self.motion = burst.cells.copy(), burst.motion.copy()
        self.noise = float(np.hypot(burst.noise, LEAST_NOISE))
        self.slope = burst.slope / scale**0.5
        self.weights = np.ones_like(burst.frames)  # How far each sample is trusted.
        self.scene = enlarge(np.pad(burst.frames[0], MARGIN_LR_PX, "edge"), scale)
        self._taps = self._sensor_taps()

    @property
    def picture(self) -> Plane:
        margin = MARGIN_LR_PX * self.scale
        return self.scene[margin:-margin, margin:-margin]

    def sense(self, plane: Plane, *, transposed: bool = False) -> Plane:
        """Average over the input pixel whose top left corner is at each site."""
        (down, across), corner = self._taps, self.scale if transposed else 1
        return np.asarray(cv2.sepFilter2D(plane, -1, across, down, None, (corner, corner), 0, cv2.BORDER_CONSTANT))

    def _sensor_taps(self) -> list[Plane]:
        """Down and across: a pixel's box, sharpened by as much as bilinear reading blurs these samples on average."""
        phase = self.motion[..., ::7, ::7] * self.scale % 1
        spreads = [np.average(part * (1 - part), weights=self.weights[:, ::7, ::7]) for part in phase.swapaxes(0, 1)]
        return [np.convolve(np.ones(self.scale) / self.scale, [-s / 2, 1 + s, -s / 2]).astype("f") for s in spreads]

    def solve(self, prior: Plane, steps: int, preconditioner: Operator = lambda plane: plane) -> None:
        self._taps = self._sensor_taps()
        stencil, side = scatter(self.frames, self.motion, self.weights, self.scale)

        def matrix(plane: Plane) -> Plane:
            product = self.sense(apply_stencil(stencil, self.sense(plane)), transposed=True)
            product += apply_stencil(prior, plane)
            return product

        self.scene = conjugate_gradient(matrix, self.sense(side, transposed=True), self.scene, steps, preconditioner)

    def samples(self, sensed: Plane, index: int) -> tuple[Plane, Plane, Plane]:
        """One frame's errors against the `sensed` scene, that scene's slopes, and 1 where the frame has a sample."""
        found = residuals(sensed, self.frames[index], self.motion[index], self.scale)
        return found[0], found[1:3], found[3]

    def misfit(self, picture: Plane) -> Plane:
        """(H, W): the weighted squared errors against `picture`, summed over every frame but the reference."""
        sensed, total = self.sense(np.pad(picture, MARGIN_LR_PX * self.scale, "edge")), np.zeros_like(self.frames[0])
        for index in range(1, len(self.frames)):
            total += self.weights[index] * self.samples(sensed, index)[0] ** 2
        return total

    def reregister(self) -> None:
        """Register every frame to the estimate, which unlike the reference is free of aliasing."""
        sensed = self.sense(self.scene)
        for index, weights in enumerate(self.weights):
            error, slopes, inside = self.samples(sensed, index)
            self.cells[index] = refine(self.cells[index], error, slopes, weights * inside, self.kind)
        self.cells -= self.cells[0]  # The estimate follows the crowd; this brings it back to the reference.
        for motion, cells in zip(self.motion, self.cells, strict=True):
            motion[:] = per_pixel(cells, motion.shape[1:])
