"""What `still` makes of Vid4's calendar: frame 12 of 25, from a crop shrunk by 3 with noise of 4 levels."""

from pathlib import Path

import av
import typer

from bench.clips import degrade, read_luma
from stream_sr.excerpt import Excerpt
from stream_sr.media.colour import tag
from stream_sr.methods.burst import MULTI_FRAME_METHODS
from stream_sr.metrics import psnr
from stream_sr.settings import Settings
from stream_sr.still import make_still


def main(calendar: Path) -> None:
    truth = read_luma(calendar, 25)[:, 96:480, 120:600]
    frames = [av.VideoFrame.from_ndarray(frame, format="gray") for frame in degrade(truth, 3, "noisy")]
    for frame in frames:
        tag(frame)
    print("| Method | dB | Frames used |\n| --- | --- | --- |")
    for method in ("bicubic", "fusion", *MULTI_FRAME_METHODS):
        still = make_still(Excerpt(frames[12], frames[11::-1], frames[13:]), Settings(method=method), 3, 25)
        print(f"| {method} | {psnr(255 * still.picture[..., 0], truth[12], border=8):.2f} | {still.frames_used} |")


if __name__ == "__main__":
    typer.run(main)
