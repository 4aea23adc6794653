"""Feeds a real `stream-sr play - --no-window -o -` like a camera, and times what comes out."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count, islice
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, NamedTuple, cast

import cv2
import numpy as np
import psutil

from stream_sr.live import counter, y4m
from stream_sr.live.generated import GeneratedFeed
from stream_sr.live.picture import Converter, Geometry, planes
from stream_sr.media import colour
from stream_sr.media.reader import Reader
from stream_sr.scene import LOOP_FRAMES
from stream_sr.stream import Worker

WIDTH, HEIGHT, SCALE = 640, 480, 2
SETTLE_SECONDS = 1.0  # After the first enhanced frame, before measuring.
GIVE_UP_SECONDS = 120.0
PATCH = np.s_[HEIGHT : HEIGHT + 32, WIDTH // 2 :]  # Of the output, clear of the counter.


class Footage:
    """A loop of frames as Y4M bytes, each with what its plain enlargement looks like."""

    def __init__(self, clip: Path | None = None) -> None:
        convert = Converter()
        if clip:  # There and back, so that the loop has no cut.
            filters = f"scale={WIDTH}:{HEIGHT}:flags=area:out_range=tv", "format=yuv420p"
            frames = [convert(frame, *filters) for frame in islice(Reader(clip), LOOP_FRAMES // 2)]
            frames += frames[-2:0:-1]
        else:
            frames = list(map(GeneratedFeed(WIDTH, HEIGHT).frame, range(LOOP_FRAMES)))
        self._packed = [bytearray(b"FRAME\n" + frame.to_ndarray().tobytes()) for frame in frames]
        self._plain = [planes(convert.plain(frame, SCALE))[0][PATCH].copy() for frame in frames]

    def packed(self, number: int) -> bytearray:
        packed = self._packed[number % len(self._packed)]
        counter.stamp(np.ndarray((HEIGHT, WIDTH), np.uint8, packed, len(b"FRAME\n")), number)
        return packed

    def is_plain(self, number: int, luma: np.ndarray) -> bool:
        return np.array_equal(luma[PATCH], self._plain[number % len(self._plain)])


class Sample(NamedTuple):
    number: int
    sent: float  # Just before its first byte was written.
    latency_ms: float  # Until the last byte of its result had been read.
    enhanced: bool
    memory_mib: float


@dataclass
class Run:
    first_picture_seconds: float = 0.0  # From starting the process.
    first_enhanced_seconds: float = 0.0
    samples: list[Sample] = field(default_factory=list)

    @property
    def dropped(self) -> int:
        return self.samples[-1].number - self.samples[0].number + 1 - len(self.samples)

    @property
    def frames_per_second(self) -> float:
        return (len(self.samples) - 1) / (self.samples[-1].sent - self.samples[0].sent)


def measure(footage: Footage, options: list[str], *, rate: int, seconds: float) -> Run:
    command = [sys.executable, "-m", "stream_sr", "play", "-", "--no-window", *options, "-o", "-"]
    started, sent, run = time.perf_counter(), list[float](), Run()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        stdin, stdout, child = (
            cast(IO[bytes], process.stdin),
            cast(IO[bytes], process.stdout),
            psutil.Process(process.pid),
        )

        def enough() -> bool:
            due = (
                run.first_enhanced_seconds + SETTLE_SECONDS + seconds if run.first_enhanced_seconds else GIVE_UP_SECONDS
            )
            return time.perf_counter() - started > due

        feeder = Worker("feeder", lambda: _feed(stdin, footage, rate, sent, enough))
        stdout.readline()
        packed = bytearray(len(b"FRAME\n") + SCALE**2 * WIDTH * HEIGHT * 3 // 2)
        luma: np.ndarray = np.ndarray((SCALE * HEIGHT, SCALE * WIDTH), np.uint8, packed, len(b"FRAME\n"))
        while stdout.readinto(packed) == len(packed):  # type: ignore[attr-defined]
            now, latest = time.perf_counter(), len(sent) - 1
            counted = counter.read(np.ascontiguousarray(counter.corner(luma)[::4, ::4]))
            if counted is None:
                cv2.imwrite(kept := f"{mkdtemp()}/frame.png", luma)
                raise SystemExit(f"a frame's counter could not be read; its picture is {kept}")
            number = latest - (latest - counted) % counter.PERIOD
            enhanced = not footage.is_plain(number, luma)
            run.first_picture_seconds = run.first_picture_seconds or now - started
            run.first_enhanced_seconds = run.first_enhanced_seconds or enhanced * (now - started)
            if run.first_enhanced_seconds and now - started > run.first_enhanced_seconds + SETTLE_SECONDS:
                memory_mib = (
                    child.memory_info().rss / 2**20
                    if feeder.is_alive() or not run.samples
                    else run.samples[-1].memory_mib
                )
                run.samples.append(Sample(number, sent[number], 1000 * (now - sent[number]), enhanced, memory_mib))
        feeder.finish()
    if process.returncode or len(run.samples) < 2:
        raise SystemExit(
            f"play {' '.join(options)} gave {len(run.samples)} frames to measure; status {process.returncode}"
        )
    return run


def _feed(pipe: IO[bytes], footage: Footage, rate: int, sent: list[float], enough: Callable[[], bool]) -> None:
    with suppress(BrokenPipeError), pipe:
        pipe.write(bytes(y4m.Header(WIDTH, HEIGHT, "yuv420p", colour.LIMITED, Geometry(rate=Fraction(rate)))))
        due = time.perf_counter()
        for number in count():
            if enough():
                return
            time.sleep(max(0.0, due - time.perf_counter()))
            packed = footage.packed(number)
            sent.append(time.perf_counter())
            pipe.write(packed)
            pipe.flush()
            due = max(due + 1 / rate, time.perf_counter() - 0.1)  # No burst after the wait for the process to start.
