"""FFmpeg filter chains."""

from collections.abc import Iterator
from contextlib import suppress
from typing import cast

import av

ACCURATE = "flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp"


def kind_of(frame: av.VideoFrame) -> tuple[object, ...]:
    """What a `Chain` is built for. When it changes, so must the chain."""
    return frame.width, frame.height, frame.format.name, frame.colorspace, frame.color_range, frame.interlaced_frame


class Chain:
    """Filters such as "crop=8:8", applied in order to frames of the same kind as `like`."""

    def __init__(self, like: av.VideoFrame, filters: list[str]) -> None:
        self._graph = av.filter.Graph()
        self._graph.threads = 1  # A graph is freed only by the garbage collector, and would keep its threads till then.
        source = (
            f"buffer=video_size={like.width}x{like.height}:pix_fmt={like.format.name}:pixel_aspect=1"
            f":time_base={like.time_base or 1}:colorspace={like.colorspace}:range={like.color_range}"
        )
        parts = (text.partition("=") for text in (source, *filters, "buffersink"))
        self._graph.link_nodes(*(self._graph.add(name, arguments or None) for name, _, arguments in parts)).configure()

    def __call__(self, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        """Yield the frames that are ready after this one; after None, all that remain."""
        self._graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield cast(av.VideoFrame, self._graph.pull())
