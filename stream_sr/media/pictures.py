"""Separate pictures as the frames of a video."""

import re
from bisect import bisect_left
from collections.abc import Generator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av

from stream_sr.errors import StreamSRError
from stream_sr.media.clock import TICKS_PER_SECOND, TIME_BASE, ticks
from stream_sr.media.container import ContainerSource
from stream_sr.media.dicom import DicomPictures
from stream_sr.media.options import pictures_in


class NumberedPictures:
    """A folder's pictures in the order of their numbers, so that 9 comes before 10."""

    rate = times_seconds = None
    pixel_aspect = Fraction(1)

    def __init__(self, folder: Path) -> None:
        paths = pictures_in(folder)
        if not paths:
            raise StreamSRError(
                f"{folder} holds no numbered pictures. Name one of its videos, or upscale them all into a folder."
            )
        series = {re.sub(r"\d+", "#", path.name.lower()): path.name for path in paths}
        if len(series) > 1:
            names = " and ".join(list(series.values())[:2])
            raise StreamSRError(f"{folder} holds more than one series of pictures, such as {names}; keep one.")
        self.paths = sorted(paths, key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> av.VideoFrame:
        with closing(ContainerSource(self.paths[index]).frames()) as frames:
            for frame in frames:
                return frame
        raise StreamSRError(f"{self.paths[index]} cannot be decoded.")


class PictureSource:
    """Has the parts of `ContainerSource` that a reader uses."""

    indexed = centred_chroma = True

    def __init__(self, pictures: NumberedPictures | DicomPictures, rate: Fraction | None) -> None:
        self._pictures = pictures
        self.rate = rate or pictures.rate or Fraction(25)
        self._times_seconds = None if rate else pictures.times_seconds
        self.pixel_aspect = pictures.pixel_aspect
        self.duration_seconds: float | None = float(len(pictures) / self.rate)
        self.damage: set[int] = set()

    def _time(self, index: int) -> int:
        return ticks(self._times_seconds[index] if self._times_seconds else index / self.rate)

    def frames(self, start: int = 0) -> Generator[av.VideoFrame, None, None]:
        indices = range(len(self._pictures))
        for index in indices[max(0, bisect_left(indices, start, key=self._time) - 3) :]:  # Deinterlacing looks back.
            try:
                frame = self._pictures[index]
            except StreamSRError:
                self.damage.add(self._time(index) // TICKS_PER_SECOND)
                continue
            frame.pts, frame.time_base = self._time(index), TIME_BASE
            yield frame
