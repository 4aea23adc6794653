"""Deinterlacing with no look-ahead. FFmpeg's filters all wait for the next frame."""

import av
import cv2
import numpy as np

from stream_sr.live.picture import Converter, planes


class Deinterlacer:
    """Keeps each frame's later field. The other lines are kept where nothing moves, and interpolated where it does."""

    def __init__(self) -> None:
        self._previous: list[np.ndarray] = []
        self._convert = Converter()

    def __call__(self, frame: av.VideoFrame, order: str) -> av.VideoFrame:
        """`order` is "tff" or "bff"."""
        if frame.height < 8:
            return frame
        result = self._convert(frame, "copy", "setfield=prog")
        current = planes(frame)
        alike = [(p.shape, p.dtype) for p in self._previous] == [(p.shape, p.dtype) for p in current]
        flip = slice(None, None, 1 if order == "tff" else -1)
        for index, (plane, output) in enumerate(zip(current, planes(result), strict=True)):
            # Bottom field first is top field first upside down, once the height is even.
            rows = len(plane) // 2 * 2
            previous = self._previous[index][:rows][flip] if alike else None
            output[:rows][flip][::2] = _even_lines(plane[:rows][flip], previous)
        self._previous = current
        return result


def _even_lines(plane: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    woven, below = plane[::2], plane[1::2]
    between = cv2.addWeighted(_above(below), 0.5, below, 0.5, 0)
    if previous is None:
        return between
    beside = cv2.absdiff(below, previous[1::2])
    change = cv2.max(cv2.absdiff(woven, previous[::2]), cv2.max(beside, _above(beside)))
    # A line may stray from what was sent only as far as the picture there has changed since the last frame.
    return cv2.min(cv2.max(between, cv2.subtract(woven, change)), cv2.add(woven, change))


def _above(lines: np.ndarray) -> np.ndarray:
    return np.concatenate([lines[:1], lines[:-1]])
