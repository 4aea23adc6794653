"""Y4M on pipes. FFmpeg's own demuxer can neither follow a new header midway nor say where chroma is sited."""

import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from io import BufferedIOBase
from typing import IO, NamedTuple

import av
import numpy as np

from stream_sr.errors import StreamSRError
from stream_sr.live.picture import Canvas, Geometry, planes
from stream_sr.media import colour
from stream_sr.settings import MAX_INPUT_PIXELS

SIGNATURE, FRAME = b"YUV4MPEG2 ", b"FRAME"
SITINGS = {"420jpeg": "center", "420mpeg2": "left", "420paldv": "topleft", "420": "center"}
LONGEST_LINE = 1024


class Header(NamedTuple):
    width: int
    height: int
    format: str
    range: int
    geometry: Geometry
    field_order: str | None = None

    def __bytes__(self) -> bytes:
        kind = self.format.removeprefix("yuv").replace("gray", "mono").removesuffix("le").removesuffix("p")
        if kind == "420":
            kind = next(name for name, siting in SITINGS.items() if siting == self.geometry.siting)
        rate, aspect = (f"{n.numerator}:{n.denominator}" for n in (self.geometry.rate, self.geometry.pixel_aspect))
        range = "FULL" if self.range == colour.FULL else "LIMITED"
        # FFmpeg reads at most 128 bytes of a header, so the tag has no room for the settings.
        words = f"W{self.width} H{self.height} F{rate} Ip A{aspect} C{kind} XCOLORRANGE={range} XENHANCED=stream-sr"
        return SIGNATURE + words.encode() + b"\n"


def parse_header(line: bytes) -> Header:
    fields = {word[0]: word[1:] for word in line[len(SIGNATURE) :].decode("ascii", "replace").split()}
    kind = fields.get("C", "420")
    try:
        width, height = int(fields["W"]), int(fields["H"])
        rate, aspect = _ratio(fields.get("F", "0:0")), _ratio(fields.get("A", "0:0"))
    except (KeyError, ValueError) as error:
        raise StreamSRError("the Y4M header on standard input is damaged.") from error
    if min(width, height) < 1 or width * height > MAX_INPUT_PIXELS:
        raise StreamSRError(f"the Y4M frames are {width}x{height}; use 1 to {MAX_INPUT_PIXELS:,} pixels.")
    known = re.fullmatch(r"(?:mono|(411$|42[02]|444)(?:p|$))(9|10|12|14|16)?", "420" if kind in SITINGS else kind)
    if not known:
        raise StreamSRError(f"Y4M of the kind {kind!r} cannot be read; use 420, 422, 444 or mono.")
    format = (f"yuv{known[1]}p" if known[1] else "gray") + (f"{known[2]}le" if known[2] else "")
    range = colour.FULL if b"XCOLORRANGE=FULL" in line else colour.LIMITED if b"XCOLORRANGE=LIMITED" in line else 0
    geometry = Geometry(rate=rate or Fraction(30), pixel_aspect=aspect or Fraction(1), siting=SITINGS.get(kind, "left"))
    return Header(width, height, format, range, geometry, {"t": "tff", "b": "bff"}.get(fields.get("I", "p")))


def _ratio(text: str) -> Fraction | None:
    above, below = map(int, text.split(":"))
    return Fraction(above, below) if 0 < above < 2**31 and 0 < below < 2**31 else None


def read(pipe: BufferedIOBase) -> Iterator[tuple[Header, av.VideoFrame]]:
    """Each frame, the moment that its last byte is in. A frame that is cut short by the end is left out."""
    header = None
    while line := pipe.readline(LONGEST_LINE):
        if line.startswith(SIGNATURE):
            header = parse_header(line)
        elif header and line.startswith(FRAME):
            frame = av.VideoFrame(header.width, header.height, header.format)
            frame.color_range = header.range
            for plane in planes(frame):
                samples = np.ascontiguousarray(plane)  # The plane itself, unless its lines are padded.
                if pipe.readinto(samples.data) < plane.nbytes:
                    return
                plane[:] = samples
            yield header, frame
        elif not header:
            break
        elif not FRAME.startswith(line):
            raise StreamSRError("the Y4M on standard input is damaged: a frame is not where its header says.")
    if not header:
        raise StreamSRError("standard input is not a Y4M stream; make one with `ffmpeg -i FILE -f yuv4mpegpipe -`.")


def begin(pipe: IO[bytes], canvas: Canvas, geometry: Geometry) -> None:
    widen(pipe, canvas.width * canvas.height)  # Under a frame: none may grow old in there.
    pipe.write(bytes(Header(canvas.width, canvas.height, canvas.format, canvas.range, geometry)))


def write(pipe: IO[bytes], frame: av.VideoFrame) -> None:
    pipe.write(FRAME + b"\n")
    for plane in planes(frame):
        pipe.write(np.ascontiguousarray(plane).data)
    pipe.flush()


def widen(pipe: IO[bytes], size: int) -> None:
    """Let a pipe hold up to `size` bytes where the system allows it: 64 KiB takes 30 turns to pass a frame."""
    with suppress(ImportError, AttributeError, OSError):  # Only Linux can, and only for a real pipe.
        import fcntl

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << min(size.bit_length() - 1, 20))
