"""Finds the picture inside a scope's black border, so that no time is spent on the border."""

import numpy as np

from stream_sr.kernels.spec import LEVEL

BLACK = 32 * LEVEL  # Video's black is 16, and some recorders lift it.
FLAT = 16 * LEVEL  # A border's own noise spans less than this.
STEP_PX = 32  # A box is whole steps, with at least half of one to spare.
MOST_AREA = 0.9  # Of the frame. A larger box saves less than cutting it out costs.
MOST_BOXES = 4  # Each new box costs the history. A picture that keeps outgrowing its box is just a dark scene.
Box = tuple[slice, slice]


class Border:
    """The box only grows, in the very frame in which something shows outside it."""

    def __init__(self) -> None:
        self._box: Box | None = None
        self._boxes_left = MOST_BOXES

    def picture(self, luma: np.ndarray) -> Box | None:
        """The box round all that has shown so far, or None for the whole frame."""
        if self._boxes_left < 0 or all(map(_is_blank, _outside(luma, self._box))):
            return self._box
        shows = luma > min(BLACK, luma.min() + FLAT)
        rows, columns = self._box or (None, None)
        box = _span(shows.max(1), rows), _span(shows.max(0), columns)
        self._boxes_left = self._boxes_left - 1 if luma[box].size <= MOST_AREA * luma.size else -1
        self._box = box if self._boxes_left >= 0 else None
        return self._box


def _is_blank(part: np.ndarray) -> bool:
    return not part.size or bool(part.max() <= min(BLACK, part.min() + FLAT))


def _outside(luma: np.ndarray, box: Box | None) -> list[np.ndarray]:
    if box is None:
        return [luma]
    rows, columns = box
    return [luma[: rows.start], luma[rows.stop :], luma[rows, : columns.start], luma[rows, columns.stop :]]


def _span(shows: np.ndarray, earlier: slice | None) -> slice:
    first, last = np.flatnonzero(shows)[[0, -1]].tolist()
    start = max(0, first - STEP_PX // 2) // STEP_PX * STEP_PX
    stop = min(len(shows), ((last + STEP_PX // 2) // STEP_PX + 1) * STEP_PX)
    return slice(min(start, earlier.start), max(stop, earlier.stop)) if earlier else slice(start, stop)
