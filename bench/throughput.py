"""Whole-file jobs: speed beside a peer, growth with length, and what the default encoding loses.

python -m bench.throughput speed CLIP PEER.onnx
python -m bench.throughput length CLIP
python -m bench.throughput encoding CLIPS
"""

import os
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from functools import partial
from pathlib import Path
from statistics import mean, median

import av
import cv2
import numpy as np
import typer

from bench.clips import CONDITIONS, clip_groups, degrade, read_luma
from bench.peers import Peer
from stream_sr.jobs.console import ConsoleReport
from stream_sr.jobs.job import Job
from stream_sr.jobs.recording import Runner
from stream_sr.jobs.segments import Enlarger
from stream_sr.media.options import Encoding, Reading, parse_crop
from stream_sr.media.reader import Reader
from stream_sr.media.writer import Writer
from stream_sr.settings import Settings

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def planes(frame: av.VideoFrame) -> list[np.ndarray]:
    return [np.ndarray((p.height, p.width), np.uint8, memoryview(p), strides=(p.line_size, 1)) for p in frame.planes]


class PeerEnlarger(Enlarger):
    """An x2 network on 8-bit limited-range luma, and bicubic chroma, with OpenCV's quickest conversions."""

    def __init__(self, path: Path) -> None:
        self._peer, self._eyes = Peer(path), []
        self._levels = (np.arange(256, dtype=np.float32) - 16) / 219

    def __call__(self, frame: av.VideoFrame, siting: str) -> av.VideoFrame:
        large = av.VideoFrame(2 * frame.width, 2 * frame.height, frame.format.name)
        for name in ("pts", "time_base", "colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(large, name, getattr(frame, name))
        (luma, *chroma), (large_luma, *large_chroma) = planes(frame), planes(large)
        cv2.convertScaleAbs(self._peer(cv2.LUT(luma, self._levels)), large_luma, 219, 16)
        for plane, target in zip(chroma, large_chroma, strict=True):
            cv2.resize(plane, target.shape[::-1], target, interpolation=cv2.INTER_CUBIC)
        return large


@app.command()
def speed(clip: Path, peer: Path, seconds: float = 4, crop: str | None = None, rounds: int = 3) -> None:
    """Frames a second from file to file. All three run as the same job, so only the upscaler differs."""
    reading = Reading(end_seconds=seconds, crop=parse_crop(crop) if crop else None)
    frames = sum(1 for _ in Reader(clip, reading))
    with tempfile.TemporaryDirectory() as folder:
        runners = {
            name: Runner(
                Job(input=clip, output=Path(folder, "out.mp4"), reading=reading, settings=Settings(method=method)),
                ConsoleReport(),
                overwrite=True,
            )
            for name, method in {"stream-sr": "fusion", peer.stem: "bicubic", "bicubic": "bicubic"}.items()
        }
        runners[peer.stem].enlarge = PeerEnlarger(peer)
        first = Reader(clip, reading).first
        for runner in runners.values():
            for _ in range(3):  # Compiles.
                runner.enlarge(first, "left")
        rates: dict[str, list[float]] = {name: [] for name in runners}
        for _ in range(rounds):
            for name, runner in runners.items():
                start = time.perf_counter()
                runner.run(runner.like)
                rates[name].append(frames / (time.perf_counter() - start))
    print(f"{clip.name}, {frames} frames of {first.width}x{first.height}, x2, median of {rounds} rounds")
    for name, rate in rates.items():
        print(f"{name:<16}{median(rate):7.1f} frames/s {median(rate) / median(rates[peer.stem]):6.2f}x {peer.stem}")


def repeat(clip: Path, target: Path, times: int) -> None:
    with av.open(str(target), "w") as output, av.open(str(clip)) as source:
        video = source.streams.video[0]
        copy, length = output.add_stream_from_template(video), video.duration or 0
        for turn in range(times):
            source.seek(0)
            for packet in source.demux(video):
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts, packet.stream = packet.pts + turn * length, packet.dts + turn * length, copy
                    output.mux(packet)


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and peak MiB of one run of the command. Linux counts the peak in KiB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "stream_sr", "upscale", "--overwrite", *map(str, arguments)])
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit("the command failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


@app.command()
def length(clip: Path, crop: str = "480x360+400+180") -> None:
    """Time and peak memory of the command on an MP4 clip, and on the clip ten times over."""
    with tempfile.TemporaryDirectory() as folder:
        source, options = Path(folder, "in.mp4"), ["-o", Path(folder, "out.mp4"), "--crop", crop]
        start_up = min(measure(clip, *options, "--end", "0.001")[0] for _ in range(2))
        print(f"{clip.name}, cropped to {crop}; a job of one frame takes {start_up:.1f} s")
        results = []
        for times in (1, 10):
            repeat(clip, source, times)
            results.append(measure(source, *options))
            print("{:>2} times: {:6.1f} s, {:5.0f} MiB".format(times, *results[-1]))
    (short, short_peak), (long, long_peak) = results
    print(f"time less start-up {(long - start_up) / (short - start_up):.1f}x, memory {long_peak / short_peak:.2f}x")


@app.command()
def encoding(clips: Path, codec: str = "h264", crf: int | None = None) -> None:
    """PSNR of the scoreboard's results as they are, and after encoding. Chroma is flat, so sizes count luma only."""
    from stream_sr import Upscaler
    from stream_sr.metrics import psnr

    print("clip                       lossless dB  loss dB  worst condition  bits/pixel")
    for group, paths in clip_groups(clips).items():
        losses = []
        for path in paths:
            truth, rows = read_luma(path), []
            for condition in CONDITIONS:
                upscaler = Upscaler(sharpen=0)
                exact = np.stack([upscaler(frame) for frame in degrade(truth, 2, condition)])
                coded, size = round_trip(exact, Encoding(codec=codec, crf=crf))
                before, after = (mean(map(partial(psnr, border=8), result, truth)) for result in (exact, coded))
                rows.append((before, before - after, 8 * size / exact.size))
            score, loss, bits = np.mean(rows, 0)
            losses.append(loss)
            print(f"{path.stem:<28}{score:9.2f}{loss:9.2f}{max(row[1] for row in rows):14.2f}{bits:14.2f}")
        print(f"{group + ', mean':<37}{mean(losses):9.2f}")


def round_trip(lumas: np.ndarray, how: Encoding) -> tuple[np.ndarray, int]:
    with tempfile.TemporaryDirectory() as folder:
        with Writer(path := Path(folder, "out.mkv"), description="", rate=Fraction(25), encoding=how) as writer:
            for luma in lumas:
                writer.write(av.VideoFrame.from_ndarray(np.vstack([luma, np.full_like(luma[::2], 128)]), "yuv420p"))
        return read_luma(path), path.stat().st_size


if __name__ == "__main__":
    app()
