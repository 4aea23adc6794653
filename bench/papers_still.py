"""What `still` makes of frame 12 of 25.

First Vid4's calendar, from a crop shrunk by 3 with noise of 4 levels; then, if CLIPS is given, each clip in it at x2.
"""

from pathlib import Path
from typing import Annotated

import av
import numpy as np
import typer

from bench.clips import clip_groups, degrade, read_luma
from stream_sr.excerpt import Excerpt
from stream_sr.media.colour import tag
from stream_sr.methods.burst import MULTI_FRAME_METHODS
from stream_sr.metrics import psnr
from stream_sr.settings import Settings
from stream_sr.still import make_still

DEFAULT = "default"
ON_CLIPS = ("bicubic", "fusion", "flow-map", DEFAULT)


def scores(truth: np.ndarray, scale: int, condition: str, methods: tuple[str, ...]) -> str:
    """A table's cells: each method's PSNR, and how many frames the last one used."""
    frames = [av.VideoFrame.from_ndarray(frame, format="gray") for frame in degrade(truth, scale, condition)]
    for frame in frames:
        tag(frame)
    excerpt, cells = Excerpt(frames[12], frames[11::-1], frames[13:]), []
    for method in methods:
        both = method == DEFAULT
        settings = Settings(scale=scale, preset="quality", sharpen=0) if both else Settings(scale=scale, method=method)
        still = make_still(excerpt, settings, scale, 25, with_flow_map=both)
        cells.append(f"{psnr(255 * still.picture[..., 0], truth[12], border=8):.2f}")
    return " | ".join([*cells, str(still.frames_used)])


def main(calendar: Path, clips: Annotated[Path | None, typer.Argument()] = None) -> None:
    methods = ("bicubic", "fusion", *MULTI_FRAME_METHODS, DEFAULT)
    print(f"| {' | '.join(methods)} | Frames used |\n{'| --- ' * (len(methods) + 1)}|")
    print(f"| {scores(read_luma(calendar, 25)[:, 96:480, 120:600], 3, 'noisy', methods)} |")
    if clips:
        print(f"\n| Clip | Input | {' | '.join(ON_CLIPS)} | Frames used |\n{'| --- ' * (len(ON_CLIPS) + 3)}|")
        for path in (path for group in clip_groups(clips).values() for path in group):
            for condition in ("box", "noisy", "coded"):
                print(f"| {path.stem} | {condition} | {scores(read_luma(path, 25), 2, condition, ON_CLIPS)} |")


if __name__ == "__main__":
    typer.run(main)
