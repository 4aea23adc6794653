"""Registration of many frames to one, to a small fraction of a pixel, on top of the pipeline's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from stream_sr.kernels.spec import CELL, LEVEL
from stream_sr.kernels.workspace import Workspace
from stream_sr.methods.motion import coordinates, follow, per_pixel, pool, refine
from stream_sr.methods.planes import KERNELS, Plane, as_batch, blur, spatial_noise
from stream_sr.registration import build_pyramid, register

LEAST_OVERLAP = 0.25
DOUBTFUL_STEP_PX = 1.5
LIGHT_CELLS = 2.0  # The deviation of the window over which lighting is matched.


class Band(NamedTuple):
    """The frequencies by which frames are matched. The lowest, where the lighting is, are always left out."""

    blur_px: float
    derivative: tuple[float, ...]
    interpolation: int
    refinements: int
    mismatch: float  # The most that a registered frame may have.

    def of(self, frame: Plane) -> Plane:
        return blur(frame, self.blur_px) - cv2.blur(frame, (11, 11))


# In most scenes aliasing and noise lie in the finest frequencies. In gauze, mesh or a grid the pattern itself lies
# there, and blurring would leave only its moire, which moves at another speed.
SMOOTH = Band(1.0, (-0.5, 0, 0.5), cv2.INTER_CUBIC, 2, 0.3)
FINE = Band(0.1, (-0.06, 0.3, -0.9, 0, 0.9, -0.3, 0.06), cv2.INTER_LANCZOS4, 4, 0.6)
FINE_RATIO, FINE_CONTRAST = (
    2.0,
    12 * LEVEL,
)  # FINE serves when what blurring removes exceeds both. Photographs reach 1.4.


class Anchor:
    """Registers frames to a reference: from neighbour to neighbour for reach, then directly, so that nothing drifts."""

    def __init__(self, reference: Plane, kind: str) -> None:
        self._reference, self._kind = reference, kind
        fine = np.std(reference - blur(reference, 1)) > max(FINE_RATIO * SMOOTH.of(reference).std(), FINE_CONTRAST)
        self._band = FINE if fine else SMOOTH
        self._detail = self._band.of(reference)
        taps = np.array([self._band.derivative], np.float32)
        self._slopes = np.stack([cv2.filter2D(self._detail, -1, axis) for axis in (taps.T, taps)])
        # Noise alone leaves about 0.12 of its variance in the difference of two smooth details.
        self._noise_energy = 0 if fine else 0.2 * spatial_noise(reference) ** 2
        self._workspace = Workspace()

    def track(self, frames: Sequence[Plane], cells: Plane) -> Iterator[tuple[Plane, Plane]]:
        last = self._reference
        for frame in frames:
            detail = self._band.of(frame)
            start = self._extend(cells, last, frame)
            mismatch, found = self._settle(detail, start)
            if self._band is FINE or np.median(abs(start - cells).max(0)) > DOUBTFUL_STEP_PX:
                # A pyramid can lock onto repeating texture a period away, so its answer has to be clearly better.
                near = self._settle(detail, cells)
                mismatch, found = (mismatch, found) if mismatch < 0.9 * near[0] else near
            if mismatch < self._band.mismatch:
                last, cells = frame, found
                yield self._relit(frame, cells), cells

    def _relit(self, frame: Plane, cells: Plane) -> Plane:
        """Match the reference's lighting: an endoscope's lamp moves with it, and exposure is automatic."""
        field = per_pixel(cells, frame.shape)
        inside = _inside(field)
        seen = pool(inside)
        # The median keeps glints and the edges of tools from tinting what lies round them.
        light = cv2.medianBlur(pool((follow(frame, field) - self._reference) * inside) / (seen + 1e-6), 5)
        light = blur(light * seen, LIGHT_CELLS) / (blur(seen, LIGHT_CELLS) + 1e-6)
        return frame - follow(per_pixel(light[None], frame.shape)[0], -field)

    def _extend(self, cells: Plane, last: Plane, frame: Plane) -> Plane:
        """Carry the motion to `last` on to `frame`."""
        with self._workspace.round():
            pyramids = build_pyramid(KERNELS, as_batch(last)), build_pyramid(KERNELS, as_batch(frame))
            step = register(KERNELS, *pyramids, self._kind).flow[0, :2].numpy()
            return cells + np.stack([follow(axis, cells / CELL) for axis in step])

    def _settle(self, detail: Plane, cells: Plane) -> tuple[float, Plane]:
        """Refine the motion. Also returns the mismatch: 1 less the correlation, with the noise's share taken out."""
        for remaining in range(self._band.refinements, -1, -1):
            field = per_pixel(cells, detail.shape)
            moved = follow(detail, field, self._band.interpolation)
            inside = _inside(field)
            error = (moved - self._detail) * inside
            if remaining:
                cells = refine(cells, error, self._slopes, inside, self._kind)
        overlap = inside.mean()
        if overlap < LEAST_OVERLAP:
            return np.inf, cells
        energy = np.mean((moved**2 + self._detail**2) * inside) + overlap * self._noise_energy / self._band.mismatch
        return float(np.mean(error**2) / energy), cells


def _inside(field: Plane) -> Plane:
    """1 where a pixel and its match both lie clear of the edges, near which a band is not to be trusted."""
    height, width = field.shape[1:]
    y, x = coordinates(height, width)
    reach_y, reach_x = height / 2 - min(3, height / 8), width / 2 - min(3, width / 8)
    y, x = y - (height - 1) / 2, x - (width - 1) / 2
    within = (abs(y + field[0]) < reach_y) & (abs(x + field[1]) < reach_x) & (abs(y) < reach_y) & (abs(x) < reach_x)
    return within.astype(np.float32)
