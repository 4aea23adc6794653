"""CPU time of a whole `Upscaler` call, by stage, beside the peers' networks in the same run.

python -m bench.speed CLIP [--peers PEERS] [--tables peers sizes scales frames border methods commands]
"""

import argparse
import time
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import torch

from bench import commands
from bench.peers import Peer
from stream_sr import Upscaler
from stream_sr.border import Border
from stream_sr.settings import METHODS, PRESETS, SCALES

SIZE = (640, 480)
SIZES = ((320, 240), SIZE, (1280, 720), (1920, 1080), (3840, 2160))
RIVALS = {"fast": "artcnn_c4f16", "balanced": "artcnn_c4f32", "quality": "span"}
TABLES = ("peers", "sizes", "scales", "frames", "border", "methods", "commands")


def mean_ms(work: Callable[[Any], object], frames: Sequence[Any], seconds: float = 2, warm_up: int = 3) -> float:
    """The mean over at least `seconds`, playing the frames forwards and backwards."""
    feed = cycle([*frames, *frames[-2:0:-1]])
    for frame in islice(feed, warm_up):
        work(frame)
    began, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        work(next(feed))
        count += 1
    return elapsed / count * 1000


def read_frames(path: Path, size: tuple[int, int], pixels: str = "gray") -> list[av.VideoFrame]:
    with av.open(str(path)) as container:
        return [frame.reformat(*size, pixels) for frame in islice(container.decode(video=0), 24)]


def lumas(path: Path, size: tuple[int, int] = SIZE) -> list[np.ndarray]:
    return [frame.to_ndarray() for frame in read_frames(path, size)]


def peers_table(options: argparse.Namespace) -> None:
    frames = lumas(options.clip)
    print("| preset | ms | stages | peer | its ms | times as fast |")
    for preset, rival in RIVALS.items():
        upscaler, stages = Upscaler(preset=preset, device="cpu"), []
        peer = Peer(options.peers / f"{rival}_x2.onnx") if options.peers else None
        floats = [frame / np.float32(255) for frame in frames]
        # Turns are taken, so that a slow spell of the machine falls on both.
        turns = [(mean_ms(upscaler, frames), mean_ms(peer, floats, warm_up=1) if peer else np.nan) for _ in range(3)]
        for frame in frames:
            upscaler(frame)
            stages.append(upscaler.stage_ms)
        split = ", ".join(f"{stage} {np.mean([row[stage] for row in stages]):.1f}" for stage in stages[0])
        ours, theirs = np.mean(turns, 0)
        print(f"| {preset} | {ours:.1f} | {split} | {rival} | {theirs:.1f} | {theirs / ours:.1f} |", flush=True)


def _row(label: str, times: Sequence[float]) -> None:
    print(f"| {label} | {' | '.join(f'{ms:.1f}' for ms in times)} |", flush=True)


def sizes_table(options: argparse.Namespace) -> None:
    print(f"| ms per million input pixels | {' | '.join(PRESETS)} |")
    for width, height in SIZES:
        frames = lumas(options.clip, (width, height))
        times = [mean_ms(Upscaler(preset=preset, device="cpu"), frames, warm_up=2) for preset in PRESETS]
        _row(f"{width}x{height}", [ms * 1e6 / (width * height) for ms in times])


def scales_table(options: argparse.Namespace) -> None:
    frames = lumas(options.clip)
    print(f"| ms | {' | '.join(PRESETS)} |")
    for scale in SCALES:
        _row(f"x{scale}", [mean_ms(Upscaler(scale, preset, device="cpu"), frames) for preset in PRESETS])


def frames_table(options: argparse.Namespace) -> None:
    grey = lumas(options.clip)
    colour = [
        cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420) for frame in read_frames(options.clip, SIZE, "yuv420p")
    ]
    kinds: dict[str, Sequence[Any]] = {
        "grey uint8": grey,
        "grey uint16": [frame * np.uint16(257) for frame in grey],
        "grey float tensor": [torch.from_numpy(frame)[None] / 255 for frame in grey],
        "RGB uint8": colour,
        "RGB float tensor": [torch.from_numpy(frame).permute(2, 0, 1).contiguous() / 255 for frame in colour],
        **{name: read_frames(options.clip, SIZE, name) for name in ("yuv420p", "yuv422p10le", "yuyv422")},
    }
    print(f"| ms | {' | '.join(PRESETS)} |")
    for kind, frames in kinds.items():
        _row(kind, [mean_ms(Upscaler(preset=preset, device="cpu"), frames) for preset in PRESETS])


def border_table(options: argparse.Namespace) -> None:
    print(f"| ms, 1280x720 | {' | '.join(PRESETS)} |")
    for label, bar in (("no border", 0), ("720x720 between black bars", 280)):
        pictures = lumas(options.clip, (1280 - 2 * bar, 720))
        frames = [np.pad(picture, ((0, 0), (bar, bar))) for picture in pictures]
        _row(label, [mean_ms(Upscaler(preset=preset, device="cpu"), frames) for preset in PRESETS])


def methods_table(options: argparse.Namespace) -> None:
    sizes = [lumas(options.clip, size) for size in ((160, 120), SIZE)]
    print("| ms, with a full window | 160x120 | 640x480 |")
    for method in METHODS:
        warm_up = 1 if method in ("tv", "freeman", "lle", "gpp-freeman") else 12
        _row(method, [mean_ms(Upscaler(method=method, device="cpu"), frames, 1, warm_up) for frames in sizes])


def commands_table(options: argparse.Namespace) -> None:
    commands.table(options.clip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clip", type=Path, help="a real video with motion, which is resized to each size")
    parser.add_argument("--peers", type=Path, help="a folder of NAME_x2.onnx")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    options = parser.parse_args()
    if Border().picture(lumas(options.clip)[0] / 255):
        raise SystemExit(f"{options.clip} has a black border, which would be skipped; use a clip with none")
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}")
    tables = peers_table, sizes_table, scales_table, frames_table, border_table, methods_table, commands_table
    for name, table in zip(TABLES, tables, strict=True):
        if name in options.tables:
            print()
            table(options)


if __name__ == "__main__":
    main()
