"""Carries a recording's sound, subtitles, chapters and tags over to the output."""

import heapq
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer

from stream_sr.errors import StreamSRError
from stream_sr.media.clock import LONGEST_PAUSE, TICKS_PER_SECOND, TIME_BASE, ticks
from stream_sr.media.container import ContainerSource, open_container, packets_of, video_of
from stream_sr.media.reader import Reader

COPIED_SOUND = {  # What players of each format take; Matroska's take anything.
    "mp4": r"aac|mp3|opus|flac",
    "mov": r"aac|mp3|alac|ac3|pcm_([su]\d+[lb]e|u8|alaw|mulaw)",
    "webm": r"opus|vorbis",
    "matroska": r"aac|mp[23]|opus|vorbis|flac|alac|e?ac3|dts|truehd|pcm_(s(16|24|32)[lb]e|f32le|u8)",
}
# FFmpeg's own choices for these counts are refused by Opus, and make a third microphone a bass channel in AAC.
LAYOUTS = {3: "3.0", 4: "quad"}
SUBTITLE_CODEC = {"mp4": "mov_text", "mov": "mov_text", "webm": "webvtt", "matroska": "subrip"}
BOOKKEEPING = ("bin_data", "dvd_nav_packet")  # Data tracks that only find chapters and places in the old file.
# These describe the old encoding, not the recording.
STALE_TAGS = re.compile(
    r"encoder|duration|major_brand|minor_version|compatible_brands|vendor_id|rotate|bps.*|number_of_.*|_statistics.*",
    re.IGNORECASE,
)


class _Copied:
    def __init__(self, stream: Any, output: OutputContainer) -> None:
        self.stream = output.add_stream_from_template(stream)

    def convert(self, packet: av.Packet | None) -> list[av.Packet]:
        return [] if packet is None else [packet]


class _Sound:
    """Sound that the output cannot hold as it is."""

    stream: Any

    def __init__(self, stream: Any, output: OutputContainer) -> None:
        codec = {"webm": "libopus", "matroska": "flac"}.get(output.format.name, "aac")
        rates = av.Codec(codec, "w").audio_rates or [stream.rate]
        rate = min((rate for rate in rates if rate >= stream.rate), default=max(rates))
        channels = min(stream.channels, 8)
        layout, bit_rate = LAYOUTS.get(channels, f"{channels}c"), min(96_000, 4 * rate) * channels
        self.stream = output.add_stream(codec, rate, layout=layout, time_base=Fraction(1, rate), bit_rate=bit_rate)
        self._decoder = stream.codec_context
        self._kind: tuple[object, ...] = ()
        self._end_seconds = 0.0

    def convert(self, packet: av.Packet | None) -> list[av.Packet]:
        packets = []
        for frame in self._decoder.decode(packet):
            start = self._end_seconds if frame.time is None else frame.time
            self._end_seconds = start + frame.samples / frame.rate
            if layout := LAYOUTS.get(frame.layout.nb_channels):  # Only renamed: a remix would drop the "bass".
                rate, frame = frame.rate, av.AudioFrame.from_ndarray(frame.to_ndarray(), frame.format.name, layout)
                frame.rate = rate
            if (kind := (frame.format.name, frame.layout.name, frame.rate)) != self._kind:
                self._kind = kind
                self._resampler = av.AudioResampler(self.stream.format, self.stream.layout, self.stream.rate)
            frame.pts, frame.time_base = round(start * frame.rate), Fraction(1, frame.rate)
            for part in self._resampler.resample(frame):
                packets += self.stream.encode(part)
        return packets if packet else packets + self.stream.encode(None)


class _Subtitles:
    """Text in another form than the output's."""

    stream: Any

    def __init__(self, stream: Any, output: OutputContainer) -> None:
        self._decoder = stream.codec_context
        self._decoder.open()
        codec, header = SUBTITLE_CODEC[output.format.name], self._decoder.subtitle_header
        self.stream = output.add_stream(codec, time_base=Fraction(1, 1000), subtitle_header=header)

    def convert(self, packet: av.Packet | None) -> list[av.Packet]:
        if packet is None or not (cue := self._decoder.decode2(packet)):
            return []
        text = self.stream.codec_context.encode_subtitle(cue)
        text.time_base, text.pts, text.dts, text.duration = packet.time_base, packet.pts, packet.pts, packet.duration
        return [text]


Track = _Copied | _Sound | _Subtitles


class Tracks:
    """Adds to `output` all that `reader`'s file holds beside its video. Close it after use.

    `first` is the reader's time of the first frame written. The output starts there, or with sound that leads it.
    """

    def __init__(self, reader: Reader, output: OutputContainer, *, first: int, strip_metadata: bool) -> None:
        self.tags: dict[str, str] = {}
        self.notes: list[str] = []
        self._reader, self._output, self._strip = reader, output, strip_metadata
        self._tracks: dict[int, Track] = {}
        self._zero = first  # The reader's time at which the output starts.
        end = reader.reading.end_seconds
        self._end = float("inf") if end is None else ticks(end)
        with ExitStack() as stack:
            if isinstance(reader.source, ContainerSource):
                self._source = reader.source
                self._origin = (reader.source.origin or 0) - reader.source.decoder_delay
                self._input = stack.enter_context(open_container(reader.path))
                self._add_streams(self._input)
            self.close = stack.pop_all().close

    def _kept(self, tags: dict[str, str]) -> dict[str, str]:
        if self._strip:
            return {key: value for key, value in tags.items() if key == "language"}
        moved = "timecode" if self._reader.reading.start_seconds else None
        return {key: value for key, value in tags.items() if not STALE_TAGS.fullmatch(key) and key.lower() != moved}

    def _add_streams(self, container: InputContainer) -> None:
        self._video = video_of(container, self._reader.path)
        timecode = {key: value for key, value in self._video.metadata.items() if key == "timecode"}
        self.tags = self._kept(timecode | container.metadata)
        self._output.streams.video[0].metadata.update(self._kept(self._video.metadata))
        for stream in container.streams:
            if stream is self._video or (stream.type == "attachment" and self._strip):
                continue
            if track := self._track_for(stream):
                track.stream.metadata.update(self._kept(stream.metadata))
                track.stream.disposition = stream.disposition
                self._tracks[stream.index] = track
            elif not (stream.type == "data" and (stream.name in BOOKKEEPING or "timecode" in stream.metadata)):
                self.notes.append(f"{self._reader.path}: stream {stream.index} ({stream.type}) is not carried over.")
        starts = [ticks((s.start_time or 0) * (s.time_base or 0)) - self._origin for s in container.streams.audio]
        if not self._reader.reading.start_seconds:
            self._zero = min([self._zero, *(start for start in starts if start > -LONGEST_PAUSE)])
        self._output.set_chapters(list(self._chapters(container)))

    def _track_for(self, stream: Any) -> Track | None:
        format = self._output.format.name
        if stream.type == "attachment" and format == "matroska":
            return _Copied(stream, self._output)
        if stream.type not in ("audio", "subtitle") or stream.codec_context is None:
            return None
        codec = stream.codec_context.codec
        if stream.type == "audio":
            if not stream.rate or not stream.channels:  # Announced, but never sent.
                return None
            copied = re.fullmatch(COPIED_SOUND[format], codec.canonical_name)
            return _Copied(stream, self._output) if copied else _Sound(stream, self._output)
        tagged = self._strip and codec.canonical_name == "ass"  # Its header holds a title and authors.
        if codec.name == SUBTITLE_CODEC[format] or (format == "matroska" and codec.name != "mov_text" and not tagged):
            with suppress(ValueError):
                return _Copied(stream, self._output)
        if codec.text_sub:
            return _Subtitles(stream, self._output)
        if format == "matroska":
            return None
        raise StreamSRError(f"{format} cannot hold the picture subtitles of {self._reader.path}; write a .mkv file.")

    def _chapters(self, container: InputContainer) -> Iterator[Any]:
        for number, chapter in enumerate(container.chapters(), 1):
            start, end = (
                ticks(n * (chapter["time_base"] or 0)) - self._origin for n in (chapter["start"], chapter["end"])
            )
            if end > self._zero and start < self._end:
                times = (
                    round((n - self._zero) * 1000 * TIME_BASE) for n in (max(start, self._zero), min(end, self._end))
                )
                fields = {"id": number, "time_base": Fraction(1, 1000), "metadata": self._kept(chapter["metadata"])}
                yield fields | dict(zip(("start", "end"), times, strict=True))

    def mux(self, stream: av.VideoStream, video: Iterable[av.Packet]) -> None:
        """Write the video's packets, which are on the reader's clock, and the other tracks' between them."""

        def moved(packet: av.Packet) -> av.Packet:
            packet.pts = packet.dts = (packet.pts or 0) - self._zero
            packet.stream = stream
            return packet

        self._output.start_encoding()
        for packet in heapq.merge(map(moved, video), self._rising(), key=lambda p: (p.dts or 0) * p.time_base):
            try:
                self._output.mux(packet)
            except av.FFmpegError as error:  # Muxers parse AAC, and refuse a ruined packet.
                if packet.stream.type == "video" or isinstance(error, OSError):
                    raise
                self._source.damage.add(self._second)

    def _rising(self) -> Iterator[av.Packet]:
        """Muxers refuse a packet that is not after the one before."""
        latest: dict[int, int] = {}
        for track, source in self._packets():
            try:
                packets = track.convert(source)
            except av.FFmpegError:
                self._source.damage.add(self._second)
                continue
            for packet in packets:
                index, base = track.stream.index, track.stream.time_base
                packet.rescale_ts(av.AVRational(base.numerator, base.denominator))
                time = packet.pts or 0
                packet.pts = packet.dts = latest[index] = max(time, latest.get(index, time - 1) + 1)
                packet.stream = track.stream
                yield packet

    def _packets(self) -> Iterator[tuple[Track, av.Packet | None]]:
        """The packets inside the chosen part, in ticks of the output, then None for each track."""
        if not self._tracks:
            return
        offsets = self._clock_offsets()
        self._video.discard = av.stream.Discard.all
        clocks = {index: _TrackClock(offsets, jumps=self._source.may_jump) for index in self._tracks}
        # MP4 hides what comes before zero, so there the decoder can be given a run-up.
        run_up = ticks(0.1) if self._output.format.name in ("mp4", "mov") else 0
        for packet in packets_of(self._input, []):
            if (track := self._tracks.get(packet.stream.index)) is None:
                continue
            packet.rescale_ts(av.AVRational(1, TICKS_PER_SECOND))
            start = clocks[packet.stream.index].place(packet) - self._origin
            end, self._second = start + (packet.duration or 0), max(0, start) // TICKS_PER_SECOND
            if start > self._end + LONGEST_PAUSE:
                break
            if packet.stream.type == "subtitle":
                start, end = max(start, self._zero), int(min(end, self._end))
                wanted, packet.duration = end > start or (end == start and not packet.duration), max(0, end - start)
            else:
                wanted = end >= self._zero - run_up
            if wanted and start < self._end:
                packet.pts = packet.dts = start - self._zero
                yield track, packet
        yield from ((track, None) for track in self._tracks.values())

    def _clock_offsets(self) -> list[int]:
        """What the video's clock added to each stretch. The other tracks must use the same, to stay in step."""
        clock = self._source.new_clock()
        with open_container(self._reader.path) as container:
            video = video_of(container, self._reader.path)
            if not container.format.name.startswith(("mov", "avi")):  # These store durations, and cannot restart.
                for packet in packets_of(container, []):
                    if packet.stream is video and clock.stamp(packet) - self._origin > self._end + LONGEST_PAUSE:
                        break
        return clock.offsets


class _TrackClock:
    def __init__(self, offsets: list[int], *, jumps: bool) -> None:
        self._offset, *self._later = offsets
        self._longest_pause = LONGEST_PAUSE if jumps else float("inf")
        self._latest: int | None = None
        self._end = 0

    def place(self, packet: av.Packet) -> int:
        if packet.pts is None:
            place = self._end
        else:
            place = packet.pts + self._offset
            jumped = self._latest is not None and not -ticks(0.1) < place - self._latest < self._longest_pause
            if jumped and self._later:  # Follow the jump of the video that best explains this one.
                fits = [abs(packet.pts + offset - self._end) for offset in self._later]
                if min(fits) < abs(place - self._end) or place < self._end:
                    self._offset, *self._later = self._later[fits.index(min(fits)) :]
                    place = packet.pts + self._offset
        self._latest, self._end = place, place + (packet.duration or 0)
        return place
