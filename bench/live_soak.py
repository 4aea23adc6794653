"""Whether latency or memory grows over a long live run: python -m bench.live_soak [--minutes 30]

Exits with 1 if the last sixth of the run is worse than the first by more than the allowances below.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from bench.live_feed import Footage, Run, measure
from stream_sr.live.probe import spread

PARTS = 6
MOST_LATENCY_RATIO = 1.15  # Medians of a steady run differ by a few per cent.
MOST_GROWTH_MIB = 16  # Ten output frames. A leak of 400 bytes a frame passes it in half an hour.


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--preset", default="balanced")
    parser.add_argument("--clip", type=Path, help="real footage, in place of the generated scene")
    arguments = parser.parse_args()
    run = measure(Footage(arguments.clip), ["--preset", arguments.preset], rate=30, seconds=60 * arguments.minutes)
    print("| until minute | p50 ms | p95 | p99 | worst | dropped | enhanced | memory MiB |\n" + "| --- " * 8 + "|")
    medians, memories = [], []
    for indices in np.array_split(np.arange(len(run.samples)), PARTS):
        part = Run(samples=run.samples[indices[0] : indices[-1] + 1])
        latency = spread([sample.latency_ms for sample in part.samples])
        medians.append(latency["p50"])
        memories.append(np.median([sample.memory_mib for sample in part.samples]))
        figures = " | ".join(
            f"{n:.1f}" for n in ((part.samples[-1].sent - run.samples[0].sent) / 60, *latency.values())
        )
        enhanced = f"{sum(sample.enhanced for sample in part.samples)} of {len(part.samples)}"
        print(f"| {figures} | {part.dropped} | {enhanced} | {memories[-1]:.1f} |")
    ratio, growth_mib = medians[-1] / medians[0], memories[-1] - memories[0]
    print(f"\nLast part against first: median latency x{ratio:.2f}, memory {growth_mib:+.1f} MiB.")
    if ratio > MOST_LATENCY_RATIO or growth_mib > MOST_GROWTH_MIB:
        raise SystemExit("That is growth.")


if __name__ == "__main__":
    main()
