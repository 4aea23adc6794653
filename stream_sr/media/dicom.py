"""Video and multi-frame pictures inside DICOM files. No attribute of the patient is read."""

import io
import struct
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from stream_sr.errors import StreamSRError


def is_dicom(path: Path) -> bool:
    if str(path) == "-" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@contextmanager
def _quietly(path: Path) -> Iterator[None]:
    """pydicom's warnings and errors quote the values they dislike, and these may name the patient."""
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except Exception:  # A malformed file can raise nearly any type.
            raise StreamSRError(
                f"{path} is a DICOM file with no picture, or with one that cannot be decoded."
            ) from None


def _holds_video(file: BinaryIO) -> bool:
    """Leaves the file at its pixel data."""
    import pydicom

    header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["Rows"])
    return header.file_meta.TransferSyntaxUID in pydicom.uid.MPEGTransferSyntaxes


class _Fragments(io.RawIOBase):
    """The fragments of encapsulated pixel data, read in place as one file."""

    def __init__(self, file: BinaryIO) -> None:
        from pydicom.encaps import parse_basic_offsets, parse_fragments

        file.seek(12, io.SEEK_CUR)  # The element's tag, type and length.
        parse_basic_offsets(file)
        self._file, self._position = file, 0
        self._starts = [offset + 8 for offset in parse_fragments(file)[1]]
        lengths: list[int] = []
        for start in self._starts:
            file.seek(start - 4)
            lengths += struct.unpack("<I", file.read(4))
        self._edges = [0, *accumulate(lengths)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._edges[-1])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._edges, self._position) - 1
        if index >= len(self._starts):
            return 0
        self._file.seek(self._starts[index] + self._position - self._edges[index])
        data = self._file.read(min(len(buffer), self._edges[index + 1] - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def embedded_video(path: Path) -> Iterator[io.RawIOBase | None]:
    """The MPEG stream inside `path`, or None if it is not a DICOM file that holds one."""
    if not is_dicom(path):
        yield None
        return
    with path.open("rb") as file:
        with _quietly(path):
            video = _Fragments(file) if _holds_video(file) else None
        yield video


class DicomPictures:
    """The frames of a DICOM file that stores them one by one."""

    def __init__(self, path: Path) -> None:
        import pydicom

        self._path = path
        with _quietly(path):
            self._header = header = pydicom.dcmread(path, stop_before_pixels=True)
            self.size = int(header.Columns), int(header.Rows)
            self._count = int(header.get("NumberOfFrames") or 1)
            frame_ms = float(header.get("FrameTime") or 0)
            self.times_seconds: list[float] | None = None
            gaps_ms = np.ravel(header.get("FrameTimeVector") or 0)[1:]  # From each frame to the next.
            if not frame_ms and 0 < len(gaps_ms) == self._count - 1 and gaps_ms.min() > 0:
                frame_ms, self.times_seconds = float(gaps_ms.mean()), [0.0, *(gaps_ms.cumsum() / 1000).tolist()]
            rate = 1000 / frame_ms if frame_ms > 0 else max(0, int(header.get("CineRate") or 0))
            self.rate = Fraction(rate).limit_denominator(1001) or None
            down, across = header.get("PixelAspectRatio") or (1, 1)
            self.pixel_aspect = Fraction(int(across), int(down))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> av.VideoFrame:
        from pydicom.pixels import apply_color_lut, pixel_array

        with _quietly(self._path):
            pixels, depth = pixel_array(self._path, index=index), int(self._header.BitsStored)
            if self._header.PhotometricInterpretation == "PALETTE COLOR":
                pixels = apply_color_lut(pixels, self._header)[..., :3]
                depth = 8 * pixels.itemsize
            levels = (pixels.astype(np.float32) + (pixels.dtype.kind == "i") * 2 ** (depth - 1)) / (2**depth - 1)
            if self._header.PhotometricInterpretation == "MONOCHROME1":
                levels = 1 - levels
            dtype, formats = (np.uint8, ("gray", "rgb24")) if depth <= 8 else (np.uint16, ("gray16le", "rgb48le"))
            pixels = np.rint(levels.clip(0, 1) * np.iinfo(dtype).max).astype(dtype, order="C")
            return av.VideoFrame.from_ndarray(pixels, format=formats[pixels.ndim - 2])
