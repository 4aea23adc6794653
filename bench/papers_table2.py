"""Table 1 of De Smet, Namboodiri and Van Gool: PSNR after halving and doubling a frame of each clip, with times.

A time is for one frame of the first clip, resized to 640x480, with a full window behind it and registration included.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import typer

from bench.clips import clip_groups, degrade, read_luma
from stream_sr.comparison import run, score
from stream_sr.methods import dictionary
from stream_sr.methods.burst import WINDOW_FRAMES
from stream_sr.models.mlp_pnn import read_stills
from stream_sr.settings import METHODS, Settings

FAST_MS = 200  # A method quicker than this is timed again, and the median taken.


def main(clips: Path, stills: Path) -> None:
    """STILLS trains the offline dictionary."""
    paths = [path for group in clip_groups(clips).values() for path in group]
    truths = [read_luma(path, WINDOW_FRAMES) for path in paths]
    inputs = [list(degrade(truth, 2, "box") / np.float32(255)) for truth in truths]
    timed = [cv2.resize(frame, (640, 480), interpolation=cv2.INTER_CUBIC) / np.float32(255) for frame in truths[0]]
    print(f"| Method | {' | '.join(path.stem for path in paths)} | Mean dB | ms | Frames a second |")
    print("| --- " * (len(paths) + 4) + "|")
    with TemporaryDirectory() as folder:
        model = Path(folder, "dictionary.safetensors")
        dictionary.train([picture / 255 for picture in read_stills(stills)], 2, model, 0)
        rows = {name: Settings(method=name, sharpen=0, device="cpu") for name in METHODS}
        for name in ("freeman", "lle", "gpp-freeman"):
            rows[f"{name}, offline dictionary"] = Settings(method=name, model=model, device="cpu")
        for name, settings in rows.items():
            scores = [
                score(run(settings, frames, 1)[0], truth[-1:] / np.float32(255), border=8).psnr
                for frames, truth in zip(inputs, truths, strict=True)
            ]
            ms = run(settings, timed, 1)[1]
            if ms < FAST_MS:
                ms = float(np.median([run(settings, timed, 3)[1] for _ in range(7)]))
            cells = " | ".join(f"{dB:.2f}" for dB in (*scores, np.mean(scores)))
            print(f"| {name} | {cells} | {ms:.1f} | {1000 / ms:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
