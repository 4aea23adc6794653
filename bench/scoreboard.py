"""PSNR of the presets and the peers on clips with ground truth, under four kinds of input.

python -m bench.scoreboard CLIPS [--peers PEERS] [--scale 2] [--rows balanced artcnn_c4f32 ...]
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from bench.clips import CONDITIONS, clip_groups, degrade, read_luma
from bench.peers import HQDN3D_STRENGTHS, Peer, hqdn3d
from stream_sr import Upscaler, metrics
from stream_sr.settings import PRESETS

BORDER = 8
CAP_DB = 50
ClipUpscaler = Callable[[np.ndarray], np.ndarray]
Scores = dict[str, float]


def resized(low: np.ndarray, scale: int, kind: int = cv2.INTER_CUBIC) -> np.ndarray:
    return np.stack([cv2.resize(frame, None, fx=scale, fy=scale, interpolation=kind) for frame in low])


def upscaled(upscaler: Upscaler, low: np.ndarray, *, alone: bool = False) -> np.ndarray:
    """A clip through an upscaler that remembers nothing of other clips or, if `alone`, of other frames."""
    large = []
    for index, frame in enumerate(low):
        if alone or not index:
            upscaler.reset()
        large.append(upscaler(frame))
    return np.stack(large)


def frame_psnrs(large: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.array([metrics.psnr(a, b, border=BORDER) for a, b in zip(large, truth, strict=True)])


def measure(large: np.ndarray, truth: np.ndarray, bicubic_db: np.ndarray, full: bool) -> Scores:
    psnrs = frame_psnrs(large, truth)
    scores = {
        "psnr": psnrs.mean(),
        "worst": (psnrs.clip(max=CAP_DB) - bicubic_db.clip(max=CAP_DB)).min(),
        "flicker": metrics.flicker(large, truth, border=BORDER),
    }
    if full:
        pairs = list(zip(large, truth, strict=True))
        scores["ssim"] = np.mean([metrics.ssim(a, b, border=BORDER) for a, b in pairs[2::5]])
        widths = [[metrics.edge_width(c, b, border=BORDER) for c in (a, b)] for a, b in pairs[7::15]]
        scores["edge"] = np.nanmean([ours - true for ours, true in widths])
    return {name: float(value) for name, value in scores.items()}


def variants(row: str, options: argparse.Namespace) -> list[ClipUpscaler]:
    """The ways to run a row, of which each condition takes the best."""
    name, *flags = row.split("+")
    if name in ("bicubic", "lanczos"):
        return [
            partial(resized, scale=options.scale, kind=cv2.INTER_CUBIC if name == "bicubic" else cv2.INTER_LANCZOS4)
        ]
    if name in PRESETS or name.endswith(".safetensors"):
        upscaler = Upscaler(
            scale=options.scale,
            preset=name if name in PRESETS else "balanced",
            model=None if name in PRESETS else name,
            sharpen=0.3 if "sharpen" in flags else 0,
            motion="affine" if "rigid" in flags else "flow",
            device=options.device,
        )
        return [partial(upscaled, upscaler, alone="alone" in flags)]
    if not options.peers or not (path := options.peers / f"{name}_x{options.scale}.onnx").exists():
        raise SystemExit(f"{row} is not a preset, a model file or a network in the folder given by --peers")
    peer = Peer(path, float32=True)
    strengths = HQDN3D_STRENGTHS if name.startswith("artcnn") else (0,)
    return [partial(lambda low, strength: peer.upscale_clip(hqdn3d(low, strength)), strength=s) for s in strengths]


def score_group(
    ways: list[ClipUpscaler], clips: list[Path], options: argparse.Namespace
) -> dict[str, dict[str, Scores]]:
    """By condition, then by clip."""
    truths = {path.stem: read_luma(path) for path in clips}
    results = {}
    for condition in options.conditions:
        lows = {name: degrade(truth, options.scale, condition) for name, truth in truths.items()}
        floors = {name: frame_psnrs(resized(lows[name], options.scale), truth) for name, truth in truths.items()}
        tried = [
            {name: measure(way(lows[name]), truths[name], floors[name], options.full) for name in truths}
            for way in ways
        ]
        results[condition] = max(tried, key=lambda by_clip: sum(scores["psnr"] for scores in by_clip.values()))
    return results


def summary(results: dict[str, dict[str, Scores]]) -> str:
    every = [scores for by_clip in results.values() for scores in by_clip.values()]
    columns = [f"{np.mean([scores['psnr'] for scores in by_clip.values()]):.2f}" for by_clip in results.values()]
    for name, form in (("psnr", ".2f"), ("flicker", ".3f"), ("ssim", ".4f"), ("edge", "+.3f")):
        columns += [f"{np.mean([scores[name] for scores in every]):{form}}"] if name in every[0] else []
    return " | ".join([*columns, f"{min(scores['worst'] for scores in every):+.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, help="a folder of clips; each subfolder is scored apart")
    parser.add_argument("--peers", type=Path, help="a folder of NAME_xSCALE.onnx")
    parser.add_argument("--scale", type=int, default=2)
    parser.add_argument("--rows", nargs="+", help="peers, presets or model files; ours take +sharpen, +alone, +rigid")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--full", action="store_true", help="add SSIM, and the edge width minus the truth's in pixels")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", type=Path, help="write every clip's scores here")
    options = parser.parse_args()
    networks = sorted(options.peers.glob(f"*_x{options.scale}.onnx")) if options.peers else []
    rows = options.rows or ["bicubic", "lanczos", *(path.stem.rpartition("_")[0] for path in networks), *PRESETS]
    extra = ["SSIM", "edge"] * options.full
    print("|", " | ".join(["row", "clips", *options.conditions, "mean", "flicker", *extra, "worst - bicubic"]), "|")
    everything = {}
    for row in rows:
        ways = variants(row, options)
        for group, clips in clip_groups(options.clips).items():
            everything[f"{row} {group}"] = results = score_group(ways, clips, options)
            print(f"| {row} | {group} | {summary(results)} |", flush=True)
        if options.json:
            options.json.write_text(json.dumps(everything, indent=1))


if __name__ == "__main__":
    main()
