"""A few frames round one moment of a recording, as the float arrays that `still` and `compare` work on."""

from collections import deque
from contextlib import closing
from dataclasses import dataclass

import av
import numpy as np

from stream_sr.errors import StreamSRError
from stream_sr.media import colour
from stream_sr.media.clock import ticks
from stream_sr.media.container import PIPE
from stream_sr.media.filters import ACCURATE, Chain
from stream_sr.media.reader import Reader
from stream_sr.methods.planes import Plane, enlarge
from stream_sr.pipeline import LUMA_WEIGHTS

TOLERANCE_SECONDS = 0.001  # Containers round times to this.
LUMA_SHARES = {colour.BT709: (0.2126, 0.0722), colour.SMPTE170M: (0.299, 0.114), colour.BT2020: (0.2627, 0.0593)}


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


def colours(frame: av.VideoFrame) -> Plane:
    """(H, W, 1) grey or (H, W, 3) RGB, in 0..1. FFmpeg's own conversion to deep RGB stops a level short of white."""
    peak = 2 ** colour.bits(frame.format) - 1
    if colour.is_rgb(frame.format):
        return frame.to_ndarray() / np.float32(peak)
    format = colour.working_format(frame.format, chroma="444")
    full = next(Chain(frame, [f"scale={ACCURATE}", f"format={format}"])(frame))
    stored = (np.frombuffer(memoryview(plane), np.min_scalar_type(peak)) for plane in full.planes)
    luma, *chroma = (rows.reshape(frame.height, -1)[:, : frame.width].astype("f") for rows in stored)
    level = (peak + 1) // 256
    black, white, swing = (
        (16 * level, 235 * level, 224 * level) if full.color_range == colour.LIMITED else (0, peak, peak)
    )
    luma = (luma - black) / (white - black)
    if not chroma:
        return luma[..., None].clip(0, 1)
    red_share, blue_share = LUMA_SHARES.get(frame.colorspace, LUMA_SHARES[colour.SMPTE170M])
    blue, red = (
        2 * (1 - k) * (plane - 128 * level) / swing for k, plane in zip((blue_share, red_share), chroma, strict=True)
    )
    green = -(red_share * red + blue_share * blue) / (1 - red_share - blue_share)
    return np.stack([luma + red, luma + green, luma + blue], axis=2).clip(0, 1)


def luma_of(picture: Plane) -> Plane:
    return picture @ np.array(LUMA_WEIGHTS["rgb"] if picture.shape[2] == 3 else [1], np.float32)


def recolour(luma: Plane, small: Plane) -> Plane:
    """Give an enlarged `luma` the interpolated colours of the `small` picture that it came from."""
    tints = np.moveaxis(small, 2, 0) - luma_of(small)
    return np.stack([luma + enlarge(tint, len(luma) // len(small)) for tint in tints], axis=2).clip(0, 1)
