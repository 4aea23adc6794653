"""Whether the picture can be believed: checks on generated scenes, and for the worst frame and spots on real clips.

python -m bench.trust [CLIPS] [--scales 2 3 4] [--presets fast balanced quality]
"""

import argparse
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from bench.clips import CONDITIONS, clip_groups, degrade, read_luma
from bench.scoreboard import CAP_DB, frame_psnrs, resized, upscaled
from stream_sr import Upscaler
from stream_sr.scene import Scene
from stream_sr.settings import PRESETS, SCALES

SPOT_PX, SPOT_LEVELS, NOISE_LEVELS = 3, 30, 4
SPOT_PITCH_PX = 21  # Far enough apart to be independent, and odd, so that spots meet every position in a cell.


@cache
def generated_truth(frames: int = 30) -> np.ndarray:
    scene = Scene(192, 144)
    return np.stack([cv2.cvtColor(scene.truth(number), cv2.COLOR_RGB2GRAY) for number in range(frames)])


def with_mishaps(truth: np.ndarray) -> np.ndarray:
    """30 frames, given a flash, a cut, smoke, moving glare, a thin tool and a fast pan."""
    frames = truth.astype(np.float32)
    y, x = np.indices(truth.shape[1:]) / truth.shape[1]
    frames[5] = frames[5] * 1.8 + 40
    frames[9:] = frames[9:, ::-1, ::-1]
    for step, frame in enumerate(frames[12:18]):
        frame += (200 - frame) * 0.12 * step * (1 + np.sin(5 * x + 3 * y + step)) / 2
    for step, frame in enumerate(frames[18:24]):
        frame += 300 * np.exp(-((y - 0.4) ** 2 + (x - 0.3 - 0.06 * step) ** 2) / 0.002)
        cv2.line(frame, (40 + 17 * step, 0), (90 + 9 * step, truth.shape[1]), 215, 2)
    for step, frame in enumerate(frames[24:]):
        frame[:] = np.roll(frame, (11 * step, -37 * step), (0, 1))
    return frames.round().clip(0, 255).astype(np.uint8)


def worst_frame_db(upscaler: Upscaler, truth: np.ndarray, condition: str) -> float:
    """The worst frame's PSNR minus bicubic's."""
    low = degrade(truth, upscaler.settings.scale, condition)
    ours, plain = (
        frame_psnrs(large, truth) for large in (upscaled(upscaler, low), resized(low, upscaler.settings.scale))
    )
    return float((ours.clip(max=CAP_DB) - plain.clip(max=CAP_DB)).min())


def grain_db(upscaler: Upscaler) -> float:
    """The worst frame against bicubic, on flat fields whose only detail is grain that is new in every frame."""
    worst = []
    for size_px in (0.5, 1):
        white = np.random.default_rng(0).normal(0, 1, (12, 144, 192))
        grain = np.stack([cv2.GaussianBlur(frame, (0, 0), size_px) for frame in white])
        fields = [(100 + levels * grain / grain.std()).round().astype(np.uint8) for levels in (1.5, 3, 5)]
        worst += [worst_frame_db(upscaler, field, "box") for field in fields]
    return min(worst)


def spot_contrast(upscaler: Upscaler, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a grid of spots that show for one frame: each one's contrast over bicubic's in that frame, and in the next.

    Contrast is the mean difference, over the spot, from a run with the same noise and no spots.
    """
    scale = upscaler.settings.scale
    plain = degrade(truth[:14], scale, "noisy")
    corners = [
        (y, x) for y in range(6, plain.shape[1] - 8, SPOT_PITCH_PX) for x in range(6, plain.shape[2] - 8, SPOT_PITCH_PX)
    ]
    spots = [np.s_[y : y + SPOT_PX, x : x + SPOT_PX] for y, x in corners]
    spots = [spot for spot in spots if plain[12][spot].min() >= SPOT_LEVELS]
    spotted = plain.copy()
    for spot in spots:
        spotted[12][spot] -= SPOT_LEVELS

    def contrasts(with_spots: np.ndarray, without: np.ndarray) -> np.ndarray:
        difference = cv2.resize(
            without - with_spots.astype(np.float32), plain.shape[:0:-1], interpolation=cv2.INTER_AREA
        )
        return np.array([difference[spot].mean() for spot in spots])

    bicubic = contrasts(*resized(np.stack([spotted[12], plain[12]]), scale))
    ours, clean = upscaled(upscaler, spotted), upscaled(upscaler, plain)
    return contrasts(ours[12], clean[12]) / bicubic, contrasts(ours[13], clean[13]) / bicubic


def flat_field(upscaler: Upscaler) -> tuple[float, float]:
    """On noisy grey: the deviation over bicubic's, and the deviation in levels of any pattern that repeats by cell."""
    scale = upscaler.settings.scale
    low = (128 + np.random.default_rng(0).normal(0, NOISE_LEVELS, (40, 96, 128))).round().astype(np.uint8)
    period = 4 * scale
    ours = upscaled(upscaler, low)[10:, period:-period, period:-period].astype(float)
    pattern = ours.mean(0).reshape(-1, period, ours.shape[2] // period, period).mean((0, 2))
    return float(ours.std() / resized(low, scale).std()), float(pattern.std())


def drift_db(upscaler: Upscaler, noise_levels: float, frames: int = 10_000) -> float:
    """On a still scene: the PSNR of the last 20 frames minus that of frames 80 to 100, which get the same noise."""
    scale = upscaler.settings.scale
    truth = generated_truth()[:1, 36:180, 48:192][:, : 36 * scale, : 36 * scale]
    low = degrade(truth, scale, "box")[0]
    noisy = (low + np.random.default_rng(0).normal(0, noise_levels, (100, *low.shape))).round().astype(np.uint8)
    upscaler.reset()
    results = ((number, upscaler(noisy[number % 100])) for number in range(frames))
    kept = np.stack([large for number, large in results if 80 <= number < 100 or number >= frames - 20])
    psnrs = frame_psnrs(kept, truth.repeat(40, 0))
    return float(psnrs[20:].mean() - psnrs[:20].mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path, nargs="?", help="a folder of real clips; without it, a generated scene")
    parser.add_argument("--scales", type=int, nargs="+", default=SCALES)
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    options = parser.parse_args()
    paths = [path for group in clip_groups(options.clips).values() for path in group] if options.clips else []
    truths = [read_luma(path) for path in paths] or [generated_truth()]
    print("| preset | scale | worst frame - bicubic, dB | on grain | spot: mean, 1st percentile", end="")
    print(" | after it: mean, 99th | flat: noise left, pattern | drift: clean, noisy, dB |")
    for scale in options.scales:
        for preset in options.presets:
            upscaler = Upscaler(scale=scale, preset=preset, sharpen=0)
            worst = min(worst_frame_db(upscaler, with_mishaps(truth), kind) for truth in truths for kind in CONDITIONS)
            during, after = np.hstack([spot_contrast(upscaler, truth) for truth in truths])
            columns = [
                f"{worst:+.2f}",
                f"{grain_db(upscaler):+.1f}",
                f"{during.mean():.0%}, {np.quantile(during, 0.01):.0%}",
                f"{after.mean():.0%}, {np.quantile(after, 0.99):.0%}",
                "{:.0%}, {:.2f}".format(*flat_field(upscaler)),
                f"{drift_db(upscaler, 0):+.2f}, {drift_db(upscaler, NOISE_LEVELS):+.2f}",
            ]
            print(f"| {preset} | x{scale} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
