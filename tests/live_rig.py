"""What the live tests share. Run as a script, it is `stream-sr` with `Brightener` in place of `Upscaler`."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count
from queue import SimpleQueue

import av
import numpy as np

from stream_sr.live import enhancer, y4m
from stream_sr.live.picture import Converter, Geometry, planes
from stream_sr.live.sinks import Sink
from stream_sr.live.sources import Arrival, Source

LIFT = {"fast": 20, "balanced": 40, "quality": 60}
REAL = [sys.executable, "-m", "stream_sr"]
BRIGHTENING = [sys.executable, __file__]


class Brightener:
    """Starts at once, and leaves a mark that a test can see: luma is lifted by preset, and by sharpness."""

    path = "a test"

    def __init__(self, settings):
        self.settings, self.sharpen, self.stage_ms = settings, settings.sharpen_strength, {"lift": 0.1}
        self.calls, self._convert = [], Converter()

    def __call__(self, frame, siting=None):
        self.calls.append((frame.width, frame.height))
        large = self._convert.plain(frame, self.settings.scale)
        luma, lift = planes(large)[0], LIFT[self.settings.preset] + (10 if self.sharpen > 0.35 else 0)
        luma[:] = luma.clip(0, np.iinfo(luma.dtype).max - lift) + lift
        return large

    def reset(self):
        self.calls.append("reset")

    def contribution(self):
        return np.ones((4, 4), np.float32)


def flat(level, size=(64, 48), *, number=None, chroma=(128, 128), format="yuv420p"):
    """One shade. With `number`, a corner pixel differs from frame to frame, as a sensor's noise would."""
    frame = av.VideoFrame(*size, format)
    for plane, value in zip(planes(frame), (level, *chroma), strict=False):
        plane[:] = value
    if number is not None:
        planes(frame)[0][-1, -1] = level + number % 7
    return frame


def level_of(frame):
    return int(np.median(planes(frame)[0]))


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return result


def is_banner(rgb):
    """Whether the picture is dark but for a red band across its middle."""
    band, rest = (np.median(rgb[round(len(rgb) * place)], axis=0) for place in (0.36, 0.27))
    return band[0] > 160 and band[1:].max() < 50 and rest.max() < 70


class Scripted(Source):
    """Sends what the test gives it, and ends at None."""

    def __init__(self):
        super().__init__("a script")
        self._given = SimpleQueue()

    def send(self, frame, seconds=None, order=None):
        self._given.put(frame and Arrival(frame, Geometry(), time.perf_counter(), seconds, order))

    def arrivals(self):
        return iter(self._given.get, None)

    def stop(self):
        self.send(None)


class Collector(Sink):
    def __init__(self):
        super().__init__("a list")
        self.pictures = []

    def put(self, picture):
        self.pictures.append(picture)


class Player:
    """A running command. While `draw` is set, it is fed 25 of its frames a second as Y4M."""

    def __init__(self, process, errors):
        self.process, self._errors, self.draw, self.sent, self._ending = process, errors, None, 0, False
        self.feeder = threading.Thread(target=self._feed, daemon=True)
        self.feeder.start()

    def _feed(self):
        header = None
        with suppress(BrokenPipeError), self.process.stdin as pipe:
            for number in count():
                if self._ending:
                    return
                if draw := self.draw:
                    frame = draw(number)
                    before, header = (
                        header,
                        y4m.Header(frame.width, frame.height, frame.format.name, 0, Geometry(rate=25)),
                    )
                    pipe.write(bytes(header) * (header != before))
                    y4m.write(pipe, frame)
                    self.sent += 1
                time.sleep(0.04)

    @property
    def said(self):
        return self._errors.read_text()

    def end_input(self):
        self._ending = True

    def status(self):
        return self.process.wait(60)


@contextmanager
def playing(folder, *arguments, command=BRIGHTENING, **options):
    errors = folder / f"errors-{time.monotonic_ns()}.txt"
    with errors.open("w") as file:
        process = subprocess.Popen(
            [*command, *map(str, arguments)], stdin=subprocess.PIPE, stderr=file, cwd=folder, **options
        )
    player = Player(process, errors)
    try:
        yield player
    finally:
        player.end_input()
        process.kill()
        process.wait()
        player.feeder.join()
        if process.stdout:
            process.stdout.close()
        print(player.said)
    assert "Traceback" not in player.said


def write_clip(path, frames, *, rate=25, sound=None, aspect=None):
    """Lossless. `sound` is mono int16 at 48 kHz."""
    with av.open(str(path), "w") as container:
        container.metadata["title"] = "Patient Jane Roe"
        video, first = container.add_stream("libx264", rate, {"qp": "0", "g": "10", "preset": "ultrafast"}), frames[0]
        video.width, video.height = first.width, first.height
        video.codec_context.colorspace, video.codec_context.color_range = first.colorspace, first.color_range
        if aspect:
            video.codec_context.sample_aspect_ratio = aspect
        if sound is not None:
            audio = container.add_stream("pcm_s16le", 48000, layout="mono")
            for start in range(0, len(sound), 960):
                chunk = av.AudioFrame.from_ndarray(sound[None, start : start + 960], "s16", "mono")
                chunk.sample_rate, chunk.pts = 48000, start
                container.mux(audio.encode(chunk))
        for frame in [*frames, None]:
            container.mux(video.encode(frame))
    return path


def decoded(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0)), {key.lower(): value for key, value in container.metadata.items()}


if __name__ == "__main__":
    from stream_sr.cli import main

    enhancer.build = Brightener
    main()
