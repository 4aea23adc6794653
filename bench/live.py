"""Live latency and start-up, measured from outside the process: python -m bench.live [--seconds N] [--clip FILE]

Latency runs from just before a frame is written to `play`'s input until the last byte of its result has been read.
A frame counts as enhanced if it differs from the plain enlargement.
"""

from argparse import ArgumentParser
from pathlib import Path

from bench.live_feed import Footage, measure
from stream_sr.live.probe import spread

CASES = {  # The first is the peer: the same path with the least work in it.
    "bilinear, 30/s": (["--method", "bilinear", "--preset", "balanced"], 30),
    "balanced, 30/s": (["--preset", "balanced"], 30),
    "no preset, 30/s": ([], 30),
    "fast, 60/s": (["--preset", "fast"], 60),
    "balanced, overloaded at 120/s": (["--preset", "balanced"], 120),
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each case")
    parser.add_argument("--clip", type=Path, help="real footage, in place of the generated scene")
    parser.add_argument("--only", default="", help="run the peer, and the cases whose name holds this")
    arguments = parser.parse_args()
    footage, peer_ms = Footage(arguments.clip), 0.0
    headings = ["640x480 to 1280x960", "p50 ms", "p95", "p99", "worst", "p50 / peer's", "p99 / time between results"]
    headings += ["frames/s", "dropped", "enhanced", "first picture s", "first enhanced s"]
    rows = [headings, ["---"] * len(headings)]
    for name, (options, rate) in CASES.items():
        if peer_ms and arguments.only not in name:
            continue
        run = measure(footage, options, rate=rate, seconds=arguments.seconds)
        latency = spread([sample.latency_ms for sample in run.samples])
        peer_ms = peer_ms or latency["p50"]
        figures = [*latency.values(), latency["p50"] / peer_ms, latency["p99"] * run.frames_per_second / 1000]
        counts = [str(run.dropped), f"{sum(sample.enhanced for sample in run.samples)} of {len(run.samples)}"]
        starts = [f"{seconds:.2f}" for seconds in (run.first_picture_seconds, run.first_enhanced_seconds)]
        rows.append([name, *(f"{figure:.1f}" for figure in (*figures, run.frames_per_second)), *counts, *starts])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
