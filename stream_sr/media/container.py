"""Decodes the video of a container file or of a pipe, from any time, past any damage."""

from bisect import bisect_right
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from stream_sr.errors import StreamSRError
from stream_sr.media import dicom
from stream_sr.media.clock import REORDER_FRAMES, TICKS_PER_SECOND, TIME_BASE, FrameClock, PacketClock, ticks
from stream_sr.settings import MAX_INPUT_PIXELS

PIPE = Path("-")
LIMIT = {"max_pixels": str(MAX_INPUT_PIXELS)}
NOT_VIDEO = {"tty", "bin", "xbin", "adf", "idf", "concat", "hls", "dash", "sdp"}  # FFmpeg plays text and playlists.
INDEXED = ("mov", "matroska", "avi")
MOST_HELD_BYTES = 64 << 20


def require_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_INPUT_PIXELS:
        raise StreamSRError(f"{path} has frames of {width}x{height}; the limit is {MAX_INPUT_PIXELS:,} pixels.")


@contextmanager
def open_container(path: Path, *, nvdec: bool = False) -> Iterator[InputContainer]:
    """Open a file, whatever its name, or the video inside a DICOM file, or Y4M on standard input."""
    options = {"pattern_type": "none", "protocol_whitelist": "file,pipe", **LIMIT}
    with dicom.embedded_video(path) as embedded:
        source: Any = "pipe:0" if path == PIPE else embedded or f"file:{path}"
        format = "yuv4mpegpipe" if path == PIPE else None
        open_as = partial(av.open, metadata_errors="surrogateescape", hwaccel=HWAccel("cuda") if nvdec else None)
        try:
            container = open_as(source, "r", format, options)
            if _is_wholly_indexed_avi(container):  # Go by the index: counting chunks goes wrong after a ruined one.
                container.close()
                container = open_as(source, "r", "avi", options | {"fflags": "+sortdts"})
        except av.FFmpegError as error:
            if nvdec:  # The CPU has opened the file before.
                raise StreamSRError(f"NVDEC cannot read {path}: no NVIDIA GPU answers; leave out --nvdec.") from error
            raise StreamSRError(_why_unreadable(path)) from error
        with container:
            if container.format.name in NOT_VIDEO:
                raise StreamSRError(_why_unreadable(path))
            yield container


def _is_wholly_indexed_avi(container: InputContainer) -> bool:
    """A recorder that loses power leaves its last gigabyte out of the index."""
    if container.format.name != "avi":
        return False
    indexes = [stream.index_entries for stream in container.streams if len(stream.index_entries)]
    indexed_bytes = max((index[-1].pos + index[-1].size for index in indexes), default=0)
    return (container.size or 0) - indexed_bytes < 16 * sum(map(len, indexes)) + 4096  # Only the index itself is left.


def _why_unreadable(path: Path) -> str:
    if path == PIPE:
        return "standard input is not a Y4M stream; make one with `ffmpeg -i FILE -f yuv4mpegpipe -`."
    if dicom.is_dicom(path):
        return f"{path} is damaged or unfinished: the video inside it cannot be opened."
    with path.open("rb") as file:
        if file.read(8)[4:] == b"ftyp":
            return f"{path} is damaged or unfinished: its MP4 index is missing or unreadable."
    return f"{path} is not a video or picture in a known format, or its start is damaged."


def video_of(container: InputContainer, path: Path) -> av.VideoStream:
    """The main picture, which is never the cover art."""
    videos = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not videos:
        raise StreamSRError(f"{path} has no video stream.")
    best = container.streams.best("video")
    video = next((stream for stream in videos if stream is best), videos[0])
    if video.codec_context is None:
        raise StreamSRError(f"{path} holds video in a codec that cannot be decoded.")
    require_size(path, video.width, video.height)
    return video


def packets_of(container: InputContainer, damage: list[bool]) -> Iterator[av.Packet]:
    """Every packet that can be read. Each failure to read one adds to `damage`."""
    failures = 0
    while failures < 100:  # Most demuxers find their feet after a bad stretch; some fail for ever.
        try:
            for packet in container.demux():
                if packet.size:
                    failures = 0
                    yield packet
            return
        except av.FFmpegError as error:
            if isinstance(error, OSError) and not isinstance(error, BlockingIOError):
                raise  # The disk or the network, not the file: a later try may read it all.
            damage.append(True)
            failures += 1


class ContainerSource:
    """Frames as stored, timed in ticks from the first."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: set[int] = set()  # The seconds at which damage was met.
        self.origin: int | None = None  # The first frame's time on the file's own clock.
        self.nvdec = False  # Applies from the next call of `frames`.
        self._start = 0

    def _describe(self, container: InputContainer, video: av.VideoStream) -> None:
        flags = av.format.Flags(container.format.flags)
        self.may_jump = av.format.Flags.ts_discont in flags
        self.indexed = container.format.name.startswith(INDEXED)
        self._counted = av.format.Flags.no_timestamps in flags or container.format.name == "avi"
        # A bare stream's average is FFmpeg's default, and DV's is its clock rate.
        rates = (None if self._counted else video.average_rate, video.guessed_rate, video.average_rate)
        self.rate = Fraction(next((rate for rate in rates if rate and rate <= 10_000), 25))
        self.pixel_aspect = Fraction(video.sample_aspect_ratio or 1)
        self.codec = video.codec_context.name
        self.centred_chroma = self.codec in ("mjpeg", "mpeg1video", "webp", "theora")
        self.duration_seconds = container.duration / av.time_base if container.duration else None
        self._step = max(2, ticks(1 / self.rate))
        # Counted frames take the time of the packet that pushes them out of the decoder.
        self.decoder_delay = video.codec_context.reorder_depth * self._step if self._counted else 0

    def new_clock(self) -> PacketClock:
        return PacketClock(self._step, counted=self._counted, may_jump=self.may_jump)

    def frames(self, start: int = 0) -> Generator[av.VideoFrame, None, None]:
        """Every frame from `start` on, after some earlier ones."""
        self._start, margin = start, REORDER_FRAMES * self._step if start else 0
        while True:
            with closing(self._decode(start - margin)) as frames:
                first = next(frames, None)
                # A stream that refreshes by slices shows nothing for a while after a jump.
                if start <= margin or (first is not None and (first.pts or 0) < start - self._step):
                    if first is not None:
                        yield from chain([first], frames)
                    return
            margin *= 8

    def _decode(self, skip_to: int) -> Generator[av.VideoFrame, None, None]:
        with open_container(self.path, nvdec=self.nvdec) as container:
            video = video_of(container, self.path)
            self._describe(container, video)
            decoder, clock = video.codec_context, FrameClock(self._step)
            decoder.options = dict(LIMIT)
            if decoder.name == "h264":  # Its slice threads neither report damage nor patch it.
                decoder.thread_count = 1
            packets = self._packets(container, video)
            if skip_to > 0 and self.origin is not None:
                self._seek(container, video, self.origin + skip_to)
                packets = _skim(packets, self.origin + skip_to)
            stored_aspect = decoder.sample_aspect_ratio
            place, stated_start = 0, ticks((video.start_time or 0) * (video.time_base or 0))
            for packet in chain(packets, [None]):
                place = packet.dts or 0 if packet else place
                try:
                    frames = decoder.decode(packet)
                except av.FFmpegError as error:
                    require_size(self.path, decoder.width, decoder.height)
                    if self.nvdec:  # The fault may be the card's, and then the frame is not lost.
                        raise StreamSRError(f"NVDEC failed on a frame of {self.path}; leave out --nvdec.") from error
                    self._damaged_at(place)
                    continue
                if decoder.sample_aspect_ratio != stored_aspect:
                    self.pixel_aspect = Fraction(decoder.sample_aspect_ratio or 1)
                    stored_aspect = decoder.sample_aspect_ratio
                for frame in frames:
                    time = clock.next(frame.dts if self._counted else frame.pts)
                    if self.origin is None:
                        self.origin = time
                    # Without its first keyframe, a decoder may wait for the next and say nothing.
                    late = time == self.origin and time - self.decoder_delay > stated_start + 4 * self._step
                    if frame.is_corrupt or (late and self.indexed):
                        self._damaged_at(time)
                    frame.pts, frame.time_base = time - self.origin, TIME_BASE
                    yield frame

    def _damaged_at(self, place: int) -> None:
        time = 0 if self.origin is None else place - self.origin
        if time >= self._start or not self._start:  # Just after a jump, frames lack their references.
            self.damage.add(max(time, 0) // TICKS_PER_SECOND)

    def _packets(self, container: InputContainer, video: av.VideoStream) -> Iterator[av.Packet]:
        """The video's packets from a keyframe on, timed in ticks. Notes the damage that decoders do not see."""
        clock, started = self.new_clock(), False
        faults: list[bool] = []
        matroska = container.format.name.startswith("matroska")
        read_to, unread, others_end, torn = 0, 0, 0, None
        for packet in packets_of(container, faults):
            unread = max(unread, (packet.pos or 0) - read_to) if started else 0
            read_to = max(read_to, packet.pos or 0) + packet.size
            if packet.stream is not video:
                others_end = max(others_end, ticks(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
                continue
            expected, stretches = clock.end, len(clock.offsets)
            place = clock.stamp(packet)
            # The Matroska demuxer steps over what it cannot parse without a word.
            if faults or (matroska and unread > 256 and place > expected + self._step // 2):
                self._damaged_at(min(place, expected))
                faults.clear()
            unread = 0
            # Where two broadcast streams were joined the packet counter breaks, though nothing is missing.
            if len(clock.offsets) > stretches:
                torn = None
            elif torn is not None and place > torn + 3 * self._step:
                self._damaged_at(torn)
                torn = None
            if packet.is_corrupt and torn is None and len(clock.offsets) == stretches:
                torn = place
            started = started or packet.is_keyframe
            if started:
                yield packet
        reached = max(clock.end, others_end) if matroska else clock.end
        if torn is not None or faults or reached + 1.5 * self._step < _stated_end(container, video):
            self._damaged_at(max(clock.end, (self.origin or 0) + self._start) if torn is None else torn)

    def _seek(self, container: InputContainer, video: av.VideoStream, place: int) -> None:
        """Jump to a keyframe before `place`, if the file has an index that can be believed."""
        if not self.indexed or not video.time_base:
            return
        try:
            container.seek(video.start_time or 0, stream=video)  # Matroska loads its index at the first seek.
        except av.FFmpegError:
            return
        keys = [(entry.timestamp, entry.pos) for entry in video.index_entries if entry.is_keyframe]
        if all(a[1] < b[1] for a, b in pairwise(keys)):  # Else the clock restarts, and a time names two places.
            # Never the last entry: FFmpeg would search on from it, into whatever was appended.
            index = min(bisect_right(keys, (place * TIME_BASE / video.time_base, 0)), len(keys) - 1) - 1
            if index > 0:
                container.seek(keys[index][0], stream=video)


def _stated_end(container: InputContainer, video: av.VideoStream) -> float:
    """Where the header says that the file ends, in ticks. Broadcast and bare streams do not say."""
    name, time_base = container.format.name, video.time_base or 0
    if name == "avi":
        return ticks((video.frames - 1) * time_base)
    if name.startswith("mov"):
        return ticks(((video.start_time or 0) + (video.duration or 0)) * time_base)
    return ticks((container.duration or 0) / av.time_base) if name.startswith("matroska") else -float("inf")


def _skim(packets: Iterator[av.Packet], place: int) -> Iterator[av.Packet]:
    """Drop, undecoded, what comes before the last keyframe at or before `place`."""
    held: list[av.Packet] = []
    held_bytes = 0
    for packet in packets:
        stopped = bool(held) and packet.is_keyframe and packet.dts == held[0].dts  # Then only counting tells the time.
        if stopped or (packet.dts or 0) > place or held_bytes > MOST_HELD_BYTES:
            held.append(packet)
            break
        if packet.is_keyframe:
            held, held_bytes = [], 0
        held.append(packet)
        held_bytes += packet.size
    while held:
        yield held.pop(0)
    yield from packets
