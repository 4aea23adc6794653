"""The scoreboard's ground truth, and the inputs that are made from it."""

from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from stream_sr.models.camera import transcode

FRAMES = 30
CONDITIONS = ("box", "bicubic", "noisy", "coded")
NOISE_LEVELS = {"box": 0, "bicubic": 0, "noisy": 4, "coded": 2}


def clip_groups(folder: Path) -> dict[str, list[Path]]:
    """The videos below a folder, by the name of the folder that holds them."""
    groups: dict[str, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".mp4", ".mkv", ".avi", ".mov"):
            groups.setdefault(path.parent.name, []).append(path)
    if not groups:
        raise SystemExit(f"{folder} holds no videos")
    return dict(reversed(groups.items()))


def read_luma(path: Path, frames: int = FRAMES, multiple: int = 12) -> np.ndarray:
    """The stored 8-bit luma (frames, H, W), trimmed so that both sides divide by `multiple`."""
    with av.open(str(path)) as container:
        planes = [frame.planes[0] for frame in islice(container.decode(video=0), frames)]
    lumas = np.stack([np.frombuffer(bytes(p), np.uint8).reshape(p.height, -1)[:, : p.width] for p in planes])
    return lumas[:, : lumas.shape[1] // multiple * multiple, : lumas.shape[2] // multiple * multiple]


def degrade(truth: np.ndarray, scale: int, condition: str) -> np.ndarray:
    size = truth.shape[2] // scale, truth.shape[1] // scale
    kernel = Image.Resampling.BICUBIC if condition == "bicubic" else Image.Resampling.BOX
    low = np.stack([np.asarray(Image.fromarray(frame.astype(np.float32)).resize(size, kernel)) for frame in truth])
    low = low + np.random.default_rng(0).normal(0, NOISE_LEVELS[condition], low.shape)
    low = low.round().clip(0, 255).astype(np.uint8)
    if condition != "coded":
        return low
    even = np.pad(low, ((0, 0), (0, size[1] % 2), (0, size[0] % 2)), mode="edge")
    return transcode(even, "libx264", "yuv420p", {"crf": "20", "bf": "0"})[:, : size[1], : size[0]]
