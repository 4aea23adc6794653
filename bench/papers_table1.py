"""Table 1 and Figure 3 of Miravet and Rodríguez: interpolation errors, and the kernel widening with noise.

The kernels are trained afresh on half of the stills and scored on the other half: 25 frames, x3.
"""

from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure

from stream_sr.models.mlp_pnn import DISTANCES, NOISES, kernel_table, make_patterns, read_stills, train_kernel

PAPER = {0: (7.736, 4.458), 5: (9.279, 5.254), 10: (12.635, 6.143), 20: (21.498, 7.690)}


def main(stills: Path, plot: Path = Path("kernels.png"), patterns: int = 20_000, seed: int = 0) -> None:
    pictures, rng = read_stills(stills), np.random.default_rng(seed)
    half = len(pictures) // 2
    if not half:
        raise SystemExit(f"{stills} holds fewer than two PNG files")
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Distance, input pixels", "ylabel": "Weight", "xlim": (0, 0.7)})
    print("| Noise | SEQ NN | MLP-PNN | Ratio | Paper: SEQ NN | MLP-PNN | Ratio | Half-height radius, px |")
    print("| --- " * 8 + "|")
    for noise in NOISES:
        table = kernel_table(train_kernel(make_patterns(pictures[:half], patterns, noise, rng), rng))
        unseen = make_patterns(pictures[half:], 2 * patterns, noise, rng)
        rows = (unseen.error(None), unseen.error(table)), PAPER[noise]
        errors = " | ".join(f"{nearest:.2f} | {learned:.2f} | {nearest / learned:.2f}" for nearest, learned in rows)
        print(f"| {noise} | {errors} | {DISTANCES[table >= 0.5].max():.2f} |", flush=True)
        axes.plot(DISTANCES, table, label=f"noise {noise}")
    axes.legend()
    figure.savefig(plot)


if __name__ == "__main__":
    typer.run(main)
