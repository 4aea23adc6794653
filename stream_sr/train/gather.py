"""Reads pictures and recordings into training material of bounded size."""

from collections.abc import Callable, Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

import av
import numpy as np

from stream_sr.errors import StreamSRError
from stream_sr.media.clock import ticks
from stream_sr.media.footage import is_footage
from stream_sr.media.reader import Reader
from stream_sr.models.material import SOURCE_SIDE_PX, Material

CLIP_FRAMES = 40
MAX_CLIPS = 128  # With the two limits beside it, material takes about 2 GB at most.
MAX_FILES = 2000
PICTURE_SIDE_PX = 720


def list_files(data: list[Path]) -> list[Path]:
    found = []
    for path in data:
        if path.is_dir():
            inside = (file for file in path.rglob("[!.]*") if file.is_file() and is_footage(file))
            if not (files := sorted(inside, key=lambda file: (file.name, file))):
                raise StreamSRError(f"{path} holds no pictures or videos.")
            found += files
        else:
            found.append(path)
    return found


def read_material(files: list[Path], seed: int, *, named: list[Path], note: Callable[[str], None]) -> Material:
    """Each picture, and runs of frames from all along each recording; past the limits, a random choice of them.

    A file that cannot be opened is passed over with a note, unless the user `named` it.
    """
    rng = np.random.default_rng(seed)
    pictures: list[np.ndarray] = []
    places: list[tuple[Path, float, int]] = []
    for index in np.sort(rng.permutation(len(files))[:MAX_FILES]):
        try:
            reader = Reader(files[index])
            with closing(iter(reader)) as frames:
                opening = sum(1 for _ in islice(frames, 2 * CLIP_FRAMES))
        except StreamSRError as error:
            if files[index] in named:
                raise
            note(f"passed over: {error}")
            continue
        if opening == 1:
            pictures.append(_lumas([reader.first], PICTURE_SIDE_PX, rng)[0])
            continue
        length = opening // 2  # Even a short video gives two runs, so that one can be held out.
        runs = max(2, int((reader.duration_seconds or 0) * reader.rate / length))
        places += [(files[index], float(run * length / reader.rate), length) for run in range(runs)]

    clips = []
    for index in np.sort(rng.permutation(len(places))[:MAX_CLIPS]):
        path, start_seconds, length = places[index]
        with closing(Reader(path).between(ticks(start_seconds), None)) as frames:
            if len(clip := _lumas(islice(frames, length), SOURCE_SIDE_PX, rng)):
                clips.append(clip)
    return Material(pictures, clips)


def _lumas(frames: Iterable[av.VideoFrame], side: int, rng: np.random.Generator) -> np.ndarray:
    """The same square of each frame, near the middle, where a scope's picture is. A change of size ends the run."""
    place, parts, size = rng.uniform(0.25, 0.75, 2), [], None
    for frame in frames:
        luma = frame.to_ndarray(format="gray")
        if luma.shape != (size := size or luma.shape):
            break
        y, x = (place * np.maximum(0, np.subtract(size, side))).astype(int)
        parts.append(luma[y : y + side, x : x + side].copy())
    return np.array(parts)
