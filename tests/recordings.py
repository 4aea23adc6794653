"""Makes small recordings whose frames show their own number, runs `upscale` on them, and reads the results."""

from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np

from stream_sr.cli import app
from stream_sr.jobs.console import ConsoleReport
from stream_sr.media.filters import Chain

COLOUR = (200, 60, 40)
TEXTURE = cv2.GaussianBlur(np.random.default_rng(0).uniform(-400, 650, (256, 512)), None, 2).clip(0, 255)


def picture(number, size=(64, 48), shift=None):
    """RGB: moving texture below, and above it a patch of `COLOUR` on the left and the number as eight bits."""
    width, height = size
    rgb = np.repeat(np.roll(TEXTURE, number if shift is None else shift, 1)[:height, :width, None], 3, 2)
    rgb[: height // 3, : width // 2] = COLOUR
    bits = (number >> np.arange(8) & 1) * 200 + 25
    rgb[height // 3 : height // 2] = bits[np.arange(width) * 8 // width, None]
    return rgb.round().astype(np.uint8)


def write(
    path,
    count=12,
    *,
    pictures=None,
    times_ms=None,
    codec="libx264",
    format="yuv420p",
    matrix="ITU709",
    full_range=False,
    options=None,
    container=None,
    muxer_options=None,
    sound=None,
    beep=0.2,
    prepare=None,
    flag="prog",
    **attributes,
):
    """`matrix=None` is BT.601 without tags. `sound` is a codec. `prepare(output)` may return more packets to write."""
    pictures = [picture(number) for number in range(count)] if pictures is None else pictures
    with av.open(f"file:{path}", "w", container, options=muxer_options, metadata_errors="surrogateescape") as output:
        height, width = pictures[0].shape[:2]
        own = {"crf": "8", "g": "8", "threads": "1"} if codec == "libx264" else {"qmax": "2"}
        base = Fraction(1, 25 if times_ms is None else 1000)
        video = output.add_stream(codec, 25, own | (options or {}), width=width, height=height, time_base=base)
        video.pix_fmt = format
        yuv = "yu" in format
        if matrix and yuv:
            video.colorspace, video.color_range = {"ITU709": 1, "ITU601": 6, "BT2020": 9}[matrix], 1 + full_range
        for name, value in attributes.items():
            setattr(video, name, value)
        start = times_ms[0] / 1000 if times_ms else 0
        packets = beep_track(output, sound, start, beep, len(pictures) / 25) if sound else []
        packets += (prepare(output) if prepare else None) or []
        for index, rgb in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            colour = {"dst_colorspace": matrix or "ITU601", "dst_color_range": 1 + full_range} if yuv else {}
            frame = frame.reformat(format=format, **colour)
            frame = frame if flag == "prog" else next(Chain(frame, [f"setfield={flag}"])(frame))
            frame.pts, frame.time_base = times_ms[index] if times_ms else index, base
            packets += video.encode(frame)
        packets += video.encode(None)
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


def beep_track(output, codec, start, beep, seconds):
    """Silence, but for a tenth of a second from `beep`."""
    rate = 8000 if codec == "pcm_alaw" else 48000
    stream = output.add_stream(codec, rate, layout="mono")
    time, packets = np.arange(round(seconds * rate)) / rate, []
    wave = (0.5 * np.sin(2 * np.pi * 440 * time) * (time >= beep) * (time < beep + 0.1)).astype(np.float32)
    for offset in range(0, len(wave), rate // 50):
        frame = av.AudioFrame.from_ndarray(wave[None, offset : offset + rate // 50], format="flt", layout="mono")
        frame.rate, frame.pts, frame.time_base = rate, round(start * rate) + offset, Fraction(1, rate)
        packets += stream.encode(frame)
    return packets + stream.encode(None)


def remux(source, target, retime):
    """Copy the video, with `retime` applied to each time in milliseconds."""
    with av.open(source) as old, av.open(target, "w") as new:
        video = new.add_stream_from_template(old.streams.video[0])
        for packet in filter(lambda packet: packet.size, old.demux(video=0)):
            packet.rescale_ts(av.AVRational(1, 1000))
            packet.pts, packet.dts, packet.stream = retime(packet.pts), retime(packet.dts), video
            new.mux(packet)
    return target


def upscale(*arguments, method="bicubic"):
    """The command's exit status."""
    *inputs, output = [a for a in arguments if not isinstance(a, list)]
    options = [word for a in arguments if isinstance(a, list) for word in a]
    words = ["upscale", *inputs, "-o", output, "--method", method, "--device", "cpu", *options]
    return app(list(map(str, words)), standalone_mode=False)


def stop_after(monkeypatch, frames):
    """As Ctrl-C does, once. Returns the times of all frames saved from now on."""
    saved = []

    def progress(self, job, stage, done_seconds, total_seconds):
        if stage == "upscaling":
            saved.append(done_seconds)
            if len(saved) == frames:
                raise KeyboardInterrupt

    monkeypatch.setattr(ConsoleReport, "progress", progress)
    return saved


class Video(NamedTuple):
    frames: list
    pixel_aspect: Fraction
    tags: dict

    @property
    def rgb(self):
        return [frame.to_ndarray(format="rgb24", src_color_range=frame.color_range) for frame in self.frames]

    @property
    def times(self):
        return [frame.time - self.frames[0].time for frame in self.frames]

    @property
    def numbers(self):
        cells = [rgb[len(rgb) * 5 // 12, (np.arange(8) * 2 + 1) * rgb.shape[1] // 16, 1] for rgb in self.rgb]
        return [int((cell > 125) @ (1 << np.arange(8))) for cell in cells]

    @property
    def colour(self):
        rgb = self.rgb[-1]
        return rgb[len(rgb) // 6, rgb.shape[1] // 4].tolist()

    @property
    def size(self):
        return self.frames[0].width, self.frames[0].height


def read(path):
    with av.open(f"file:{path}", metadata_errors="surrogateescape") as file:
        tags = {name.lower(): value for name, value in file.metadata.items()}
        return Video(list(file.decode(video=0)), file.streams.video[0].sample_aspect_ratio or 1, tags)


def beeps(path, track=0):
    """When each beep starts, from the first frame."""
    with av.open(path, metadata_errors="replace") as file:
        mono = av.AudioResampler("flt", "mono")
        parts = [part for frame in file.decode(audio=track) for part in mono.resample(frame)]
    loud = np.concatenate([p.time + np.flatnonzero(abs(p.to_ndarray()[0]) > 0.2) / p.rate for p in parts])
    return (loud[np.diff(loud, prepend=-1) > 0.1] - read(path).frames[0].time).tolist()
