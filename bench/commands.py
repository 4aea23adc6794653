"""Every command from start to exit, as a user runs it, on a small and a large cut of one clip.

python -m bench.commands CLIP
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av

SIZES = ((160, 120), (1280, 720))
FRAMES, RATE = 50, 25
COMMANDS = (
    "--help",
    "devices",
    "demo -o out.png",
    "play in.mp4 --no-window -o out.mkv",
    "upscale in.mp4 -o out.mp4",
    "still in.mp4 -o out.png --frames 9",
    "compare in.mp4 -o out.html",
    "bench in.mp4 --seconds 1",
    "train in.mp4 -o out.safetensors --steps 2",
)


def _cut(clip: Path, path: Path, width: int, height: int) -> None:
    with av.open(str(clip)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream("libx264", RATE, {"crf": "18", "preset": "veryfast"}, width=width, height=height)
        for frame in islice(source.decode(video=0), FRAMES):
            planes = frame.reformat(width, height, "yuv420p").to_ndarray()  # Leaves the clip's own times behind.
            target.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        target.mux(stream.encode())


def _cell(command: str, folder: Path) -> str:
    """A run that had to compile is done again, so that the figure is that of warm caches."""
    for _ in range(2):
        for output in folder.glob("out.*"):
            output.unlink()
        before, began = os.times(), time.perf_counter()
        arguments = [sys.executable, "-m", "stream_sr", *command.split()]
        result = subprocess.run(arguments, cwd=folder, capture_output=True, text=True)
        seconds, after = time.perf_counter() - began, os.times()
        if result.returncode:
            raise RuntimeError(f"stream-sr {command} failed: {result.stderr}")
        if "compiling kernels" not in result.stderr:
            break
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{seconds:.1f} ({cpu_seconds:.1f})"


def table(clip: Path) -> None:
    """Print one row for each command. `play` and `bench` wait for the clock, so their CPU time says more."""
    print(f"| Seconds (CPU seconds), up to {FRAMES} frames | {' | '.join(f'{w}x{h}' for w, h in SIZES)} |")
    print("| --- " * (1 + len(SIZES)) + "|")
    with TemporaryDirectory() as root:
        folders = [Path(root, f"{width}x{height}") for width, height in SIZES]
        for folder, size in zip(folders, SIZES, strict=True):
            folder.mkdir()
            _cut(clip, folder / "in.mp4", *size)
        for command in COMMANDS:
            cells = [_cell(command, f) if "in.mp4" in command or f == folders[0] else "no input" for f in folders]
            print(f"| `{command}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clip", type=Path, help="a real video with motion")
    table(parser.parse_args().clip)
