"""3D video with the eyes on alternate lines. Frames have an even height, and chroma on every line."""

import av
import numpy as np


def split(frame: av.VideoFrame) -> list[av.VideoFrame]:
    eyes = [_blank(frame, frame.height // 2) for _ in range(2)]
    for line, eye in enumerate(eyes):
        _copy(frame, slice(line, None, 2), eye, slice(None))
    return eyes


def interleave(*eyes: av.VideoFrame) -> av.VideoFrame:
    frame = _blank(eyes[0], 2 * eyes[0].height)
    for line, eye in enumerate(eyes):
        _copy(eye, slice(None), frame, slice(line, None, 2))
    return frame


def _blank(like: av.VideoFrame, height: int) -> av.VideoFrame:
    frame = av.VideoFrame(like.width, height, like.format.name)
    for name in ("pts", "time_base", "colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(frame, name, getattr(like, name))
    return frame


def _copy(source: av.VideoFrame, source_lines: slice, target: av.VideoFrame, target_lines: slice) -> None:
    for planes in zip(source.planes, target.planes, strict=True):
        length = min(plane.line_size for plane in planes)  # In bytes; the two may be padded differently.
        old, new = (np.ndarray((p.height, length), np.uint8, memoryview(p), strides=(p.line_size, 1)) for p in planes)
        new[target_lines] = old[source_lines]
