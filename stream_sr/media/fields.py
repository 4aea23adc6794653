"""Tells unflagged interlacing from line-interleaved 3D and from plain video, by what moves.

Take the two sets of lines of a frame and of the next. In plain video, the sets of one frame show the same moment. In
interlaced video, the four sets are evenly spaced in time, so the gaps between unlike sets are one, one and three
fields long. In 3D, the sets differ even where nothing moves.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

import av
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.float32]
BLOCK = 8
VOTES_PER_RUN = 8  # Pairs of frames in which something moves.
MOST_FRAMES_PER_RUN = 64


def classify(runs: Iterable[Iterable[av.VideoFrame]]) -> str:
    """Judge runs of consecutive frames: "progressive", "tff", "bff", or "combed" if the motion proves nothing."""
    votes: Counter[str] = Counter()
    for run in runs:
        pairs = pairwise(_lumas(islice(run, MOST_FRAMES_PER_RUN)))
        votes.update(islice(filter(None, (_judge(a, b) for a, b in pairs if a.shape == b.shape)), VOTES_PER_RUN))
    combed = votes.total() - votes["progressive"]
    for order in ("tff", "bff"):
        if votes[order] >= max(3, votes.total() / 2, 0.8 * combed):
            return order
    return "combed" if combed >= max(2, votes.total() / 3) else "progressive"


def _lumas(frames: Iterable[av.VideoFrame]) -> Iterator[Image]:
    for frame in frames:
        if min(frame.width, frame.height) >= 4 * BLOCK:
            # Every line counts, but fewer columns do as well, and averaging them lowers the noise.
            luma = frame.to_ndarray(width=min(frame.width, 320), format="gray", threads=1)
            yield luma[: frame.height // 2 * 2].astype(np.float32)


def _blocks(difference: Image) -> Image:
    height, width = (n // BLOCK for n in difference.shape)
    return abs(difference[: height * BLOCK, : width * BLOCK]).reshape(height, BLOCK, width, BLOCK).mean((1, 3))


def _mismatch(top: Image, bottom: Image) -> Image:
    """How far each line lies from between its neighbours, with even lines from `top` and odd ones from `bottom`."""
    odd, even = bottom[1:-1:2] - (top[:-2:2] + top[2::2]) / 2, top[2::2] - (bottom[1:-1:2] + bottom[3::2]) / 2
    return (_blocks(odd) + _blocks(even)) / 2


def _judge(frame: Image, following: Image) -> str | None:
    within, change = _mismatch(frame, frame), _blocks((frame - following)[1:-1:2])
    odd = np.pad(frame[1::2], ((1, 0), (0, 0)), "edge")
    texture = _blocks(odd[1:-1] - (odd[:-2] + odd[2:]) / 2)
    combed = within > 1.5 * texture + 1  # A plain line is better foretold by its neighbours than by those beyond.
    if (combed & (within > 1.5 * change)).mean() > 0.05:  # Some such blocks are only ruled lines or print.
        return "combed"
    moving = change > np.maximum(3, 0.75 * texture)
    if moving.sum() < 4:
        return None
    top_first, bottom_first = _mismatch(following, frame)[moving], _mismatch(frame, following)[moving]
    near, far = sorted((top_first, bottom_first), key=np.sum)
    # In interlaced footage, near is 0.8 to 1.25 times the frame's own gap, and far is 1.7 to 2.4 times near, in nine
    # blocks of ten. In plain footage, near and far are alike, except on some moving diagonals.
    evenly_spaced = 0.75 < near.sum() / (within[moving].sum() + 1) < 1.35
    if evenly_spaced and far.sum() > 1.5 * near.sum() and (far > 1.2 * near).mean() > 0.85:
        # Fields that each move a line up or down look just like plain video that scrolls by two, if its lines come in
        # like pairs, as in fine print or from a line doubler. Undoing that scroll leaves under 0.4 of the change in
        # such video, and 0.7 or more in most interlaced frames.
        unscrolled = (_blocks((np.roll(frame, lines, 0) - following)[1:-1:2]) for lines in (-2, 2))
        if min(rest[moving].sum() for rest in unscrolled) < 0.5 * change[moving].sum():
            return None
        return "tff" if near is top_first else "bff"
    return "combed" if combed.mean() > 0.05 else "progressive"
