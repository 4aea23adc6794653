"""A few frames round one moment of a recording, for `still` and `compare`. Importing this does not load torch."""

from collections import deque
from contextlib import closing
from dataclasses import dataclass

import av

from stream_sr.errors import StreamSRError
from stream_sr.media.clock import ticks
from stream_sr.media.container import PIPE
from stream_sr.media.reader import Reader

TOLERANCE_SECONDS = 0.001  # Containers round times to this.


@dataclass(frozen=True)
class Excerpt:
    """Both runs are in order of distance from the chosen frame, and hold only frames of its size."""

    chosen: av.VideoFrame
    before: list[av.VideoFrame]
    after: list[av.VideoFrame]


def read_excerpt(reader: Reader, count: int, *, number: int | None, seconds: float | None) -> Excerpt:
    """The frame with this `number`, or on show at `seconds`, or else in the middle; and up to `count` - 1 each side."""
    if number is not None and seconds is not None:
        raise StreamSRError("--frame and --at both choose the frame; use one of them.")
    middle = (reader.duration_seconds or 0) / 2
    moment = (middle if seconds is None else seconds) + TOLERANCE_SECONDS
    lead_in = float((count + 1) / reader.rate)
    seek = 0 if number is not None or reader.path == PIPE else ticks(max(0, moment - lead_in))

    before: deque[av.VideoFrame] = deque(maxlen=count)
    after: list[av.VideoFrame] = []
    seen = 0
    for start in dict.fromkeys((seek, 0)):  # In a pause, the frame on show may be far older than the rate suggests.
        after.clear()
        with closing(reader.between(start, None)) as frames:
            for seen, frame in enumerate(frames, 1):
                reached = frame.time > moment if number is None else seen > number + 1
                (after if reached and (before or start) else before).append(frame)
                if len(after) >= count:
                    break
        if before:
            break
    if not before:
        raise StreamSRError(f"{reader.path} has no frame that can be decoded.")
    chosen = before.pop()
    if number is not None and seen <= number:
        raise StreamSRError(f"there is no frame {number}: those of {reader.path} are numbered 0 to {seen - 1}.")
    if seconds is not None and not after and seconds > chosen.time + 1 / reader.rate + TOLERANCE_SECONDS:
        raise StreamSRError(f"{seconds:g} s is past the last frame of {reader.path}, at {chosen.time:.3f} s.")
    size = chosen.width, chosen.height
    earlier, later = ([f for f in run if (f.width, f.height) == size][: count - 1] for run in (reversed(before), after))
    return Excerpt(chosen, earlier, later)
