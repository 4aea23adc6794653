"""Sends pictures to a network stream or a V4L2 loopback device, under a banner whenever they are not live."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, cast

import av
from PIL import Image

from stream_sr.errors import StreamSRError
from stream_sr.live import addresses, overlay, y4m
from stream_sr.live.picture import STALE_SECONDS, Canvas, Converter, Picture
from stream_sr.live.sinks import Sink
from stream_sr.media import colour
from stream_sr.stream import Worker

MUXERS = {"rtsp": "rtsp", "rtsps": "rtsp", "udp": "mpegts"}
IDLE_SECONDS = 0.05  # How often to look whether the banner is due, and to send it.
WEBCAM_COLOUR = colour.SMPTE170M, colour.LIMITED  # V4L2's default, which is all that FFmpeg lets a device say.


def is_loopback_device(target: str) -> bool:
    return target.startswith(("/dev/video", "/dev/v4l/"))


class Broadcast(Sink):
    """The sending is done by `sender`, in another process: PyAV holds the GIL for as long as it takes to connect."""

    def __init__(self, target: str, *, alarm: Callable[[Picture], str | None], description: Callable[[], str]) -> None:
        super().__init__(addresses.public_name(target))
        format = "v4l2" if is_loopback_device(target) else MUXERS.get(addresses.scheme_of(target) or "")
        if format is None:
            raise StreamSRError(f"cannot send to {self.name}: use a URL that starts with {', '.join(MUXERS)}.")
        self._request, self._alarm, self._description = {"target": target, "format": format}, alarm, description
        self._sender: subprocess.Popen[bytes] | None = None
        self._connected = False
        self._to_rgb, self._to_yuv = Converter(), Converter()
        self.start(self._send)

    def finish(self, hurried: Callable[[], bool]) -> None:
        deadline = time.perf_counter() + 3
        super().finish(lambda: hurried() or time.perf_counter() > deadline)
        if self._sender:
            self._sender.kill()

    def _send(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only this process. It ends when its input does.
        command = [sys.executable, "-P", "-m", "stream_sr.live.sender"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as sender:
            self._sender = sender
            listener = Worker("sender's reports", lambda: self._listen(cast(IO[bytes], sender.stdout)))
            try:
                with suppress(BrokenPipeError), cast(IO[bytes], sender.stdin) as pipe:
                    self._feed(pipe)
            finally:
                listener.join()
        if sender.returncode > 0 or not self.ring.closed:
            self.trouble = self.failure = self.failure or f"the sender for {self.name} has stopped."

    def _listen(self, reports: IO[bytes]) -> None:
        """Each line is why the sender cannot send; an empty one means that it can, and "!" that it has given up."""
        for line in reports:
            reason = line.decode().strip()
            self._connected = self._connected or not reason
            problem = f"cannot send to {self.name}: {reason.lstrip('!')}." if reason else None
            if reason.startswith("!"):
                self.failure = problem
            else:
                self.trouble, self.failure = problem, None if self._connected else problem

    def _feed(self, pipe: IO[bytes]) -> None:
        if not (picture := self.ring.get()) or not (large := picture.large):
            return
        fixed = WEBCAM_COLOUR if self._request["format"] == "v4l2" else None
        canvas = Canvas(large, picture.shape, format="yuv420p", tags=fixed)
        tags = {"description": self._description(), "matrix": canvas.matrix}
        tags |= {"primaries": large.color_primaries, "transfer": large.color_trc}
        pipe.write(json.dumps(self._request | tags).encode() + b"\n")
        y4m.begin(pipe, canvas, picture.geometry)
        is_new, covered_with, covered = True, None, large
        while True:
            late = time.perf_counter() - picture.timing.arrived > max(STALE_SECONDS, 3 / float(picture.geometry.rate))
            if words := self._alarm(picture) or ("PAUSED" if late else None):
                if covered_with != (words, picture.fresh):
                    covered_with, covered = (words, picture.fresh), canvas.fit(self._cover(large, words), picture.shape)
                y4m.write(pipe, covered)
            elif is_new:
                y4m.write(pipe, canvas.fit(large, picture.shape))
                picture.timing.handed[self.name] = time.perf_counter()
            following = self.ring.get(IDLE_SECONDS)
            if following is None and self.ring.finished:
                return
            is_new = following is not None
            if following and following.large:
                picture, large = following, following.large

    def _cover(self, frame: av.VideoFrame, words: str) -> av.VideoFrame:
        image = Image.fromarray(self._to_rgb(frame, "scale", "format=rgba").to_ndarray())
        image = Image.alpha_composite(image, overlay.banner(words, image.size))
        return self._to_yuv.planar(av.VideoFrame.from_image(image))
