"""Where live frames come from: cameras, network streams and standard input."""

import errno
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from operator import attrgetter
from threading import Event
from typing import NamedTuple

import av
from av.container import InputContainer

from stream_sr.errors import StreamSRError
from stream_sr.live import addresses, cameras, y4m
from stream_sr.live.picture import Geometry
from stream_sr.media.container import LIMIT

RETRY_SECONDS = 0.3
TIMEOUT_SECONDS = (5.0, 2.0)  # To connect, and then between packets.
SCHEMES = ("rtsp", "rtsps", "udp", "http", "https")
QUICK_START = {"probesize": "32768", "analyzeduration": "100000", "fpsprobesize": "0"}  # The defaults queue a second.


class Arrival(NamedTuple):
    frame: av.VideoFrame
    geometry: Geometry
    at: float  # By `time.perf_counter`, before decoding.
    seconds: float | None  # On the source's own clock, if it has one.
    field_order: str | None = None  # "tff" or "bff" if it is interlaced.


class Source:
    """Read on the capture thread. Other threads may call `stop` and read the attributes."""

    live = True

    def __init__(self, name: str) -> None:
        self.name = name  # Safe to show.
        self.trouble: str | None = None
        self.dropped = 0
        self.stopped = Event()

    def arrivals(self) -> Iterator[Arrival]:
        raise NotImplementedError

    def stop(self) -> None:
        self.stopped.set()


class StandardInput(Source):
    def __init__(self) -> None:
        super().__init__("standard input")
        if not sys.stdin or sys.stdin.isatty():
            raise StreamSRError("- reads Y4M from a pipe, but none is connected to standard input.")

    def arrivals(self) -> Iterator[Arrival]:
        # Not `sys.stdin.buffer`: Python aborts at exit if a thread is still waiting inside that.
        with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
            y4m.widen(pipe, 1 << 20)
            seconds = 0.0
            for header, frame in y4m.read(pipe):
                yield Arrival(frame, header.geometry, time.perf_counter(), seconds, header.field_order)
                seconds += 1 / header.geometry.rate


class Feed(Source):
    """A source that FFmpeg opens. It must open the first time; after that it is reconnected for as long as it takes."""

    patient = False  # Whether to wait for it the first time too.
    timed = True  # Whether its timestamps mean anything.

    def connect(self) -> InputContainer:
        raise NotImplementedError

    def explain(self, error: av.FFmpegError) -> str:
        raise NotImplementedError

    def packets(self, container: InputContainer) -> Generator[av.Packet, None, None]:
        return (packet for packet in container.demux(video=0) if packet.size)

    def arrivals(self) -> Iterator[Arrival]:
        while not self.stopped.is_set():
            try:
                with self.connect() as container:
                    reason = "it has no video that can be decoded"
                    if container.streams.video and container.streams.video[0].codec_context:
                        self.patient, reason = True, "its stream ended"
                        yield from self._decode(container)
            except av.FFmpegError as error:
                reason = self.explain(error)
            if not self.patient:
                raise StreamSRError(f"cannot open {self.name}: {reason}.")
            self.trouble = f"waiting for {self.name}: {reason}."
            self.stopped.wait(RETRY_SECONDS)

    def _decode(self, container: InputContainer) -> Iterator[Arrival]:
        video = container.streams.video[0]
        decoder = video.codec_context
        decoder.thread_type, decoder.options = "SLICE", dict(LIMIT)  # Frame threads hold back a frame each.
        rate = next((r for r in (video.average_rate, video.guessed_rate) if r and 1 <= r <= 240), 30)
        siting = "center" if decoder.name == "mjpeg" else "left"
        # FFmpeg's AVFieldOrder: 3 and 5 have the bottom field first. PyAV has no such flag for a frame.
        order = "bff" if decoder.field_order in (3, 5) else "tff"
        with closing(self.packets(container)) as packets:
            for packet in self._current(packets, 0.1 if decoder.codec.intra_only else 1.0):
                at = time.perf_counter()
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError:  # One damaged packet; the next keyframe mends it.
                    self.dropped += 1
                    continue
                aspect = Fraction(decoder.sample_aspect_ratio or video.sample_aspect_ratio or 1)
                geometry = Geometry(rate=Fraction(rate), pixel_aspect=aspect, siting=siting)
                for frame in frames:
                    self.trouble = None
                    timed = self.timed and frame.pts is not None and video.time_base
                    seconds = float((frame.pts or 0) * (video.time_base or 0)) if timed else None
                    yield Arrival(frame, geometry, at, seconds, order if frame.interlaced_frame else None)

    def _current(self, packets: Iterator[av.Packet], busy_seconds: float) -> Iterator[av.Packet]:
        """Skip to the newest keyframe once decoding has gone on for `busy_seconds` without catching up.

        Else the backlog would grow unseen in the driver or the socket, and old frames would look live.
        """
        caught_up = time.thread_time()
        behind_since = None
        while not self.stopped.is_set():
            asked, asked_cpu = time.perf_counter(), time.thread_time()
            if (packet := next(packets, None)) is None:
                return
            now, now_cpu = time.perf_counter(), time.thread_time()
            if waited := (now - asked) - (now_cpu - asked_cpu) > 0.001:
                caught_up = now_cpu
            if behind_since is None and now_cpu - caught_up > busy_seconds:
                behind_since = now
            if behind_since is not None:
                if not (packet.is_keyframe and (waited or now - behind_since > busy_seconds)):
                    self.dropped += 1
                    continue
                caught_up, behind_since = now_cpu, None
            yield packet


class CameraFeed(Feed):
    def __init__(self, camera: cameras.Camera, mode: cameras.Mode) -> None:
        super().__init__(f"camera {camera.name}")
        self._camera, self._mode, self._plugged_in = camera, mode, cameras.list_cameras()

    def connect(self) -> InputContainer:
        camera = cameras.find_again(self._camera, self._plugged_in) if self.patient else self._camera
        if camera is None:
            raise av.FFmpegError(errno.ENODEV, "unplugged")
        address, options = cameras.request(camera, self._mode)
        return av.open(address, "r", format=cameras.DRIVER, options=options | QUICK_START)

    def explain(self, error: av.FFmpegError) -> str:
        return cameras.why_unusable(error)

    def packets(self, container: InputContainer) -> Generator[av.Packet, None, None]:
        """Copies: a V4L2 packet points into the open device, and freeing one after that is closed corrupts the heap.

        So no variable may hold an original either: the traceback of an unplugged camera would keep it alive.
        """
        heard = time.perf_counter()
        while not self.stopped.is_set() and time.perf_counter() - heard < TIMEOUT_SECONDS[1]:
            try:
                for packet in map(_copied, filter(attrgetter("size"), container.demux(video=0))):
                    yield packet
                    heard = time.perf_counter()
                return
            except av.BlockingIOError:  # AVFoundation never waits for a frame, nor says that a camera has gone.
                time.sleep(0.002)


def _copied(packet: av.Packet) -> av.Packet:
    copy = av.Packet(packet.size)
    copy.update(memoryview(packet))  # type: ignore[arg-type]
    copy.pts, copy.dts, copy.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
    return copy


class NetworkFeed(Feed):
    def __init__(self, url: str) -> None:
        super().__init__(addresses.public_name(url))
        scheme = addresses.scheme_of(url)
        if scheme not in SCHEMES:
            raise StreamSRError(f"cannot open {self.name}: use a URL that starts with {', '.join(SCHEMES)}.")
        self._url = scheme + url[len(scheme) :]
        self._options = QUICK_START | LIMIT | {"protocol_whitelist": "tcp,tls,udp,http,https,httpproxy"}
        self.patient = scheme == "udp"  # Nobody can be asked whether a sender will come.
        self.timed = not scheme.startswith("http")
        # RTSP over TCP opens no port, and loses no packet.
        self._options |= {"overrun_nonfatal": "1"} if scheme == "udp" else {"rtsp_transport": "tcp"}

    def connect(self) -> InputContainer:
        container = av.open(self._url, "r", options=self._options, timeout=TIMEOUT_SECONDS, metadata_errors="ignore")
        if not self.timed and container.duration and (container.size or 0) > 0:
            container.close()
            raise StreamSRError(f"{self.name} serves a file, not a live stream; download it and play that.")
        return container

    def explain(self, error: av.FFmpegError) -> str:
        return addresses.why_unreachable(error)
