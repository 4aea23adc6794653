"""Single pictures, and names for what a key saves."""

from itertools import count
from pathlib import Path

import av
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from stream_sr.live.picture import Converter
from stream_sr.media.filters import ACCURATE
from stream_sr.outputs import whole_file


def unused_path(folder: Path, stem: str, suffix: str) -> Path:
    names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(folder / name for name in names if not (folder / name).exists())


def to_image(frame: av.VideoFrame, pixel_aspect: float = 1.0) -> Image.Image:
    """In RGB with square pixels, and with nothing but the pixels."""
    width, height = round(frame.width * max(pixel_aspect, 1)), round(frame.height / min(pixel_aspect, 1))
    return Image.fromarray(Converter()(frame, f"scale={width}:{height}:{ACCURATE}", "format=rgb24").to_ndarray())


def save_png(image: Image.Image, path: Path, description: str) -> None:
    tags = PngInfo()
    tags.add_text("Comment", description)
    with whole_file(path) as partial:
        image.save(partial, "PNG", pnginfo=tags, compress_level=1)
