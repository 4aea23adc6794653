"""How to read a recording and how to encode the result. Importing this loads no video library."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from stream_sr.errors import SettingsError
from stream_sr.settings import require_choice

CODECS = ("h264", "hevc", "vp9", "prores", "ffv1", "h264_nvenc", "hevc_nvenc")
PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True, kw_only=True)
class Reading:
    start_seconds: float = 0  # Counted from the first frame.
    end_seconds: float | None = None
    crop: tuple[int, int, int, int] | None = None  # Width, height, left and top, in pixels of the upright picture.
    deinterlace: bool | None = None  # Unset: frames that are flagged, and files whose motion proves it.
    field_order: str | None = None  # "tff" or "bff". Unset: as flagged or proved, else top field first.
    stereo: str | None = None  # "lines": the eyes are on alternate lines, so these must stay apart.
    rate: Fraction | None = None  # Frames a second of separate pictures. Unset: the file's own, else 25.
    nvdec: bool = False  # Decode on the first NVIDIA GPU, where that gives the same frames.

    def __post_init__(self) -> None:
        if self.end_seconds is not None and self.end_seconds <= self.start_seconds:
            raise SettingsError(f"the end, {self.end_seconds:g} s, is not after the start, {self.start_seconds:g} s.")
        if self.field_order is not None:
            require_choice("field order", self.field_order, ("tff", "bff"))
        if self.stereo is not None:
            require_choice("stereo", self.stereo, ("lines",))
            if self.deinterlace:
                raise SettingsError("--deinterlace would mix the eyes of --stereo lines; use one of them.")


@dataclass(frozen=True, kw_only=True)
class Encoding:
    codec: str | None = None  # Unset: FFV1 if lossless into Matroska, VP9 into WebM, else H.264.
    crf: int | None = None  # Lower is better and larger. Unset: the codec's own value in `plan.QUALITY`.
    lossless: bool = False
    keep_chroma: bool = False  # Else 8-bit video becomes 4:2:0, which is all that browsers play.

    def __post_init__(self) -> None:
        if self.codec is not None:
            require_choice("codec", self.codec, CODECS)
        if self.crf is not None and not 1 <= self.crf <= 51:
            raise SettingsError(f"crf is {self.crf}; use a value from 1 to 51, or --lossless.")
        if self.crf is not None and (self.lossless or self.codec in ("prores", "ffv1")):
            raise SettingsError(f"--crf has no meaning with {'--lossless' if self.lossless else self.codec}.")
        if self.lossless and (self.codec == "prores" or self.nvenc):
            raise SettingsError(f"{self.codec} cannot be lossless; use ffv1.")

    @property
    def nvenc(self) -> bool:
        return self.codec != self.standard

    @property
    def standard(self) -> str | None:
        """The chosen codec, whichever encoder makes it."""
        return self.codec and self.codec.removesuffix("_nvenc")


def pictures_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in PICTURE_SUFFIXES and not p.name.startswith("."))


def parse_seconds(text: str) -> float:
    if not re.fullmatch(r"(\d{1,6}:){0,2}(\d{1,9}(\.\d*)?|\.\d+)", text):
        raise SettingsError(f"{text!r} is not a time; use seconds, as 90.5, or hours, minutes and seconds, as 1:02:30.")
    return math.fsum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def parse_crop(text: str) -> tuple[int, int, int, int]:
    if not (match := re.fullmatch(r"([1-9]\d*)[x:]([1-9]\d*)[+:](\d+)[+:](\d+)", text)):
        raise SettingsError(f"crop is {text!r}; use WIDTHxHEIGHT+LEFT+TOP, as 640x480+320+120.")
    width, height, left, top = map(int, match.groups())
    return width, height, left, top


def parse_rate(text: str) -> Fraction:
    if not re.fullmatch(r"\d+(\.\d+|/[1-9]\d*)?", text) or not 0.01 <= Fraction(text) <= 1000:
        raise SettingsError(f"rate is {text!r}; use frames a second from 0.01 to 1000, as 25 or 30000/1001.")
    return Fraction(text).limit_denominator(1001)
