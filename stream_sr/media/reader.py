"""Any recording as upright, progressive, colour-tagged frames with rising times."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from itertools import chain, groupby, islice
from pathlib import Path

import av
import numpy as np

from stream_sr.errors import StreamSRError
from stream_sr.media import colour, dicom, fields
from stream_sr.media.clock import TIME_BASE, clock_time, ticks
from stream_sr.media.container import PIPE, ContainerSource, require_size
from stream_sr.media.filters import ACCURATE, Chain, kind_of
from stream_sr.media.options import Reading
from stream_sr.media.pictures import NumberedPictures, PictureSource

PIPE_SAMPLE_FRAMES = 12  # Held back to be searched for combing.
SAMPLE_PLACES = (0.25, 0.5, 0.75)  # Besides the start, which is often black or still.
# These standards fix every decoded value, and the card hands these formats back whole.
NVDEC_CODECS, NVDEC_FORMATS = ("h264", "hevc", "vp9"), ("yuv420p", "yuvj420p", "yuv420p10le")


class Reader:
    """Reads a video, a picture, a DICOM file, a folder of numbered pictures, or Y4M from "-".

    Iterate over it for `av.VideoFrame`s in planar YUV, grey or RGB, timed in `clock.TIME_BASE` from the file's first
    frame. Their size may change midway, but the shape that they are shown at does not. A reader holds no file open
    between iterations, and any but a pipe's can be iterated again.
    """

    def __init__(self, path: Path | str, reading: Reading | None = None) -> None:
        self.path, self.reading = Path(path), reading or Reading()
        self.notes: list[str] = []  # Sentences for the user about what was seen and decided.
        with self._errors():
            self.source = _source(self.path, self.reading)
            stored = self.source.frames()
            head = list(islice(stored, PIPE_SAMPLE_FRAMES if self.path == PIPE else 1))
            if not head:
                raise StreamSRError(
                    f"{self.path} has no frame that can be decoded: it is damaged or over the size limit."
                )
            first, self._stored_aspect = head[0], self.source.pixel_aspect
            self._turns = _turns(first)
            self._transposed = "transpose" in self._turns
            self._full_size = (first.height, first.width) if self._transposed else (first.width, first.height)
            self._piped = chain(head, stored) if self.path == PIPE else None
            self._unflagged_order = self._field_order(first, iter(head) if self._piped else chain(head, stored))
            if not self._piped:
                stored.close()
                self.source.damage.clear()  # Only damage inside the part that is read counts.
            self._check_crop()
            if self.reading.nvdec:  # Only now, so that all that was decided above is the same with and without it.
                self._use_nvdec(first)
            colour.tag(first)
            self.first = next(self._shape([first]))  # Shows the size, format and colour tags of what follows.
        self.width, self.height = self.first.width, self.first.height
        self.pixel_aspect = 1 / self._stored_aspect if self._transposed else self._stored_aspect
        self.rate: Fraction = self.source.rate * (2 if self._deinterlaces(first) else 1)  # Nominal, in frames a second.
        self.siting = (
            "center" if self.source.centred_chroma or colour.subsampling(self.first.format) == "444" else "left"
        )

    def __iter__(self) -> Generator[av.VideoFrame, None, None]:
        end = self.reading.end_seconds
        return self.between(ticks(self.reading.start_seconds), None if end is None else ticks(end))

    def between(self, start: int, end: int | None) -> Generator[av.VideoFrame, None, None]:
        """The frames with `start <= pts < end`: the same ones, at the same times, wherever reading begins."""
        with self._errors(), closing(self.source.frames(start)) as stored:
            for frame in self._shape(map(_tagged, self._piped or stored)):
                if end is not None and (frame.pts or 0) >= end:
                    return
                if (frame.pts or 0) >= start:
                    yield frame

    @property
    def duration_seconds(self) -> float | None:
        """Of the chosen part, going by the file's header, which may be wrong or silent."""
        ends = [end for end in (self.source.duration_seconds, self.reading.end_seconds) if end is not None]
        return max(0.0, min(ends) - self.reading.start_seconds) if ends else None

    @property
    def damage(self) -> str | None:
        """A warning, if damage has been met so far."""
        if not (seconds := sorted(self.source.damage)):
            return None
        places = ", ".join(f"{clock_time(second)[:-2]}-{clock_time(second + 1)[:-2]}" for second in seconds[:5])
        places += " and later" if seconds[5:] else ""
        return f"{self.path} is damaged or cut short within {places}; every frame that could be decoded is kept."

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            raise StreamSRError(f"cannot read {self.path}: {error.strerror}.") from error

    def _field_order(self, first: av.VideoFrame, opening: Iterator[av.VideoFrame]) -> str | None:
        """The field order of frames that are flagged progressive, or None if they are."""
        reading = self.reading
        if reading.stereo or reading.deinterlace is False:
            return None
        if first.interlaced_frame or (reading.deinterlace and reading.field_order):
            return (reading.field_order or "tff") if reading.deinterlace else None
        frame_count = (self.source.duration_seconds or 0) * self.source.rate
        places = SAMPLE_PLACES if self.source.indexed and frame_count > 2 * fields.MOST_FRAMES_PER_RUN else ()
        # These runs begin at the keyframe before each place, which spares decoding up to it.
        later = (self.source.frames(ticks(place * frame_count / self.source.rate)) for place in places)
        lines = fields.classify(chain([opening], later))
        if lines in ("tff", "bff"):
            self.notes.append(
                f"{self.path} is flagged progressive, but its motion shows that it is interlaced "
                f"({'top' if lines == 'tff' else 'bottom'} field first). Each field becomes a frame; "
                "--no-deinterlace prevents that."
            )
            return reading.field_order or lines
        if lines == "combed" and not reading.deinterlace:
            self.notes.append(
                f"{self.path} looks combed, but its motion does not show why, so it is left as it is. "
                "Use --deinterlace if it is interlaced, or --stereo lines if it is 3D with the eyes on alternate lines."
            )
        return "tff" if reading.deinterlace else None

    def _use_nvdec(self, first: av.VideoFrame) -> None:
        source = self.source
        if isinstance(source, ContainerSource) and source.codec in NVDEC_CODECS and first.format.name in NVDEC_FORMATS:
            source.nvdec = True
        else:
            self.notes.append(f"{self.path} is decoded on the CPU: --nvdec is for 4:2:0 H.264, HEVC and VP9.")

    def _check_crop(self) -> None:
        full_width, full_height = self._full_size
        width, height, left, top = self.reading.crop or (*self._full_size, 0, 0)
        if left + width > full_width or top + height > full_height:
            raise StreamSRError(f"the crop reaches outside {self.path}, which is {full_width}x{full_height}.")
        if self.reading.stereo and (height % 2 or top % 2):
            raise StreamSRError(f"--stereo lines needs an even height and top; in {self.path}, crop to such a part.")

    def _deinterlaces(self, frame: av.VideoFrame) -> bool:
        flagged = frame.interlaced_frame and self.reading.deinterlace is not False and not self.reading.stereo
        return bool(flagged or self._unflagged_order) and min(frame.width, frame.height) >= 8

    def _shape(self, stored: Iterator[av.VideoFrame] | list[av.VideoFrame]) -> Iterator[av.VideoFrame]:
        """Pass each run of like frames through its filters."""
        field_step, latest = ticks(1 / self.source.rate) // 2, -1
        for (_, aspect), run in groupby(stored, lambda frame: (kind_of(frame), self.source.pixel_aspect)):
            first = next(run)
            filters, by_field = Chain(first, self._filters(first, aspect)), self._deinterlaces(first)
            for index, frame in enumerate(chain.from_iterable(map(filters, chain([first], run, [None])))):
                time = round((frame.pts or 0) * (frame.time_base or TIME_BASE) / TIME_BASE)
                # bwdif puts a second field halfway to the next frame, even across a pause.
                if by_field and index % 2 and not latest < time < latest + 3 * field_step:
                    time = latest + field_step
                latest = max(time, latest + 1)
                frame.pts, frame.time_base, frame.duration = latest, TIME_BASE, 0
                yield frame

    def _filters(self, frame: av.VideoFrame, pixel_aspect: Fraction) -> list[str]:
        filters = [f"scale={ACCURATE}:interl={int(self._deinterlaces(frame))}"]
        crop, chroma = self.reading.crop, None
        if self._turns or (crop and (crop[2] % 2 or crop[3] % 2)):  # These would move subsampled chroma off its sites.
            chroma = "444"
        elif self.reading.stereo and colour.subsampling(frame.format) == "420":  # Each line needs chroma of its own.
            chroma = "422"
        format = f"format={colour.working_format(frame.format, chroma=chroma)}"
        if self._deinterlaces(frame):
            order = self.reading.field_order or ("auto" if frame.interlaced_frame else self._unflagged_order)
            filters += [f"bwdif=mode=send_field:parity={order}", f"scale={ACCURATE}"]
        filters += [format, "setfield=prog", *self._turns, "sidedata=mode=delete:type=DISPLAYMATRIX"]

        width, height = (frame.height, frame.width) if self._transposed else (frame.width, frame.height)
        full_width, full_height = self._full_size
        widening = (pixel_aspect / self._stored_aspect) ** (-1 if self._transposed else 1)
        widening *= Fraction(width * full_height, height * full_width)
        if abs(widening - 1) > 0.01:  # The picture changed shape midway: black bars keep it whole and true.
            width, height = max(width, round(width / widening)), max(height, round(height * widening))
            width, height = width + width % 2, height + height % 2
            filters.append(f"pad={width}:{height}:-1:-1")
        if crop:
            scales = (width / full_width, height / full_height) * 2
            filters.append(
                "crop={}:{}:{}:{}:exact=1".format(*(max(int(n * s), n > 0) for n, s in zip(crop, scales, strict=True)))
            )
        return filters


def _tagged(frame: av.VideoFrame) -> av.VideoFrame:
    colour.tag(frame)
    return frame


def _source(path: Path, reading: Reading) -> ContainerSource | PictureSource:
    if path == PIPE:
        return ContainerSource(path)
    if path.is_dir():
        return PictureSource(NumberedPictures(path), reading.rate)
    size = path.stat().st_size
    if not path.is_file():
        raise StreamSRError(f"{path} is not a regular file. To read a pipe, send Y4M to standard input and name it -.")
    if not size:
        raise StreamSRError(f"{path} is empty.")
    with dicom.embedded_video(path) as video:
        if video or not dicom.is_dicom(path):
            return ContainerSource(path)
    pictures = dicom.DicomPictures(path)
    require_size(path, *pictures.size)
    try:
        pictures[0]
    except StreamSRError:
        pictures[len(pictures) - 1]  # Says why, if it is not just the first frame that cannot be decoded.
    return PictureSource(pictures, reading.rate)


def _turns(frame: av.VideoFrame) -> list[str]:
    """The filters that do what the frame's display matrix asks, to the nearest quarter turn."""
    side = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(bytes(side), np.int32)[:5].tolist() if side else (1, 0, 0, 0, 1)
    transposed = abs(b) > abs(a)
    across, down = (c, b) if transposed else (a, d)
    # vflip alone only makes the line size negative.
    return ["transpose"] * transposed + ["hflip"] * (across < 0) + ["vflip", "copy"] * (down < 0)
