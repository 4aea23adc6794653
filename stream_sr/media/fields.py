"""Tells unflagged interlacing from line-interleaved 3D and from plain video.

Both kinds look combed. Only in interlaced video are the two sets of lines evenly spaced in time: a frame's first field
then differs from its second as much as the second does from the next frame's first, and in the same places.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Literal

import av
import numpy as np
from numpy.typing import NDArray

Lines = Literal["progressive", "tff", "bff", "combed"]
Image = NDArray[np.float32]
BLOCK = 8


def classify(runs: Iterable[Iterable[av.VideoFrame]]) -> Lines:
    """Judge from runs of consecutive frames. "combed" means that the motion proves nothing."""
    votes = Counter(_judge(a, b) for run in runs for a, b in pairwise(_lumas(run)) if a.shape == b.shape)
    combed = votes.total() - votes["progressive"]
    if combed < max(2, votes.total() / 10):
        return "progressive"
    for order, other in (("tff", "bff"), ("bff", "tff")):
        if votes[order] >= max(3, combed / 2, 8 * votes[other]):
            return order
    return "combed"


def _lumas(frames: Iterable[av.VideoFrame]) -> Iterator[Image]:
    for frame in frames:
        if min(frame.width, frame.height) >= 4 * BLOCK:
            # Every line counts, but fewer columns do as well, and averaging them lowers the noise.
            yield frame.to_ndarray(width=min(frame.width, 320), format="gray", threads=1).astype(np.float32)


def _blocks(difference: Image) -> Image:
    height, width = (n // BLOCK for n in difference.shape)
    return abs(difference[: height * BLOCK, : width * BLOCK]).reshape(height, BLOCK, width, BLOCK).mean((1, 3))


def _mismatch(top: Image, bottom: Image) -> Image:
    """How far the odd lines of `bottom` lie from between the even lines of `top`."""
    even = top[::2]
    return _blocks(bottom[1::2][: len(even) - 1] - (even[:-1] + even[1:]) / 2)


def _judge(frame: Image, following: Image) -> Lines:
    within = _mismatch(frame, frame)
    # In a plain picture, a line is better foretold by its neighbours than by the lines beyond them.
    odd = np.pad(frame[1::2], ((1, 1), (0, 0)), "edge")
    beyond = _blocks((odd[1:-1] - (odd[:-2] + odd[2:]) / 2)[: (len(frame) - 1) // 2])
    combed = within > 1.5 * beyond + 1
    if combed.mean() < 0.01:
        return "progressive"
    top_first, bottom_first = _mismatch(following, frame)[combed], _mismatch(frame, following)[combed]
    near, far = sorted((top_first, bottom_first), key=np.sum)
    evenly_spaced = abs(near - within[combed]).sum() < 0.3 * within[combed].sum()
    if evenly_spaced and far.sum() > 1.3 * max(near.sum(), within[combed].sum()):
        return "tff" if near is top_first else "bff"
    return "combed"
