"""The first paper's methods on stills shaken by known shifts: 25 frames, x3.

Times leave registration out: each method starts from the true shifts and the same noise estimate, and `map` does not
refine them. `map` runs the fewest rounds that come within 0.05 dB of twenty.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import repeat

import numpy as np
import typer

from stream_sr.kernels.spec import CELL
from stream_sr.methods import flow_map, mlp_pnn, seq_nn, tikhonov
from stream_sr.methods import map as hardie
from stream_sr.methods.burst import Burst, make_burst
from stream_sr.methods.planes import Plane, enlarge
from stream_sr.metrics import psnr
from stream_sr.models.mlp_pnn import FRAMES, NOISES, SCALE, film, read_stills

SIDE_PX = 384
MANY_ROUNDS = 20


def measure(truth: Plane, noise: float, rng: np.random.Generator) -> dict[str, tuple[float, float]]:
    """Each method's PSNR and seconds."""
    shifts = rng.uniform(-1, 1, (FRAMES, 2)).astype(np.float32)
    shifts[0] = 0
    cells = np.broadcast_to(shifts[..., None, None], (FRAMES, 2, *[SIDE_PX // SCALE // CELL] * 2))
    burst = make_burst(film(truth, shifts, SCALE, noise, rng) / 255, cells, "translation")

    def score(fuse: Callable[[Burst, int], Plane]) -> float:
        return psnr(255 * fuse(burst, SCALE).clip(0, 1), truth, border=8)

    fixed = partial(hardie.fuse, reregister=False)
    limit = score(partial(fixed, rounds=MANY_ROUNDS))
    rounds = next(n for n in range(1, MANY_ROUNDS + 1) if abs(score(partial(fixed, rounds=n)) - limit) < 0.05)
    methods: dict[str, Callable[[Burst, int], Plane]] = {
        "bilinear": lambda burst, scale: enlarge(burst.frames[0], scale, "bilinear"),
        "bicubic": lambda burst, scale: enlarge(burst.frames[0], scale),
        "seq-nn": seq_nn.fuse,
        "mlp-pnn": mlp_pnn.fuse,
        "map, converged": partial(fixed, rounds=rounds),
        "map, as shipped (refines registration)": hardie.fuse,
        "tikhonov": tikhonov.fuse,
        "flow-map (refines registration)": flow_map.fuse,
    }
    return {
        name: (score(fuse), min(repeat(partial(fuse, burst, SCALE), number=1, repeat=2)))
        for name, fuse in methods.items()
    }


def main(stills: Path, count: int = 8) -> None:
    pictures = [picture[:SIDE_PX, :SIDE_PX] for picture in read_stills(stills) if min(picture.shape) >= SIDE_PX]
    if not pictures:
        raise SystemExit(f"{stills} holds no PNG file of {SIDE_PX} pixels a side")
    rng = np.random.default_rng(0)
    chosen = [pictures[index] for index in rng.permutation(len(pictures))[:count]]
    runs = [[measure(picture, noise, rng) for picture in chosen] for noise in NOISES]
    means = {name: np.mean([[run[name] for run in level] for level in runs], axis=1) for name in runs[0][0]}
    print(f"| Method | {' | '.join(f'dB at noise {noise}' for noise in NOISES)} | ms | Times mlp-pnn's |")
    print("| --- " * (len(NOISES) + 3) + "|")
    for name, (scores, seconds) in ((name, mean.T) for name, mean in means.items()):
        ratio = seconds.mean() / means["mlp-pnn"][:, 1].mean()
        print(f"| {name} | {' | '.join(f'{dB:.2f}' for dB in scores)} | {1000 * seconds.mean():.2f} | {ratio:.1f} |")


if __name__ == "__main__":
    typer.run(main)
