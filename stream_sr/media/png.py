"""Tagged PNG files of 8 or 16 bits."""

import io
import struct
import zlib
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import PngImagePlugin

from stream_sr.media import colour
from stream_sr.media.filters import ACCURATE, Chain

HEAD_BYTES = 33  # The signature and the IHDR chunk.


def encode(
    pixels: np.ndarray, tags: dict[str, str], source: av.VideoFrame | None = None, pixel_aspect: Fraction = Fraction(1)
) -> bytes:
    """Grey or RGB, uint8 or uint16. Of `source` it keeps only how the colours are to be shown."""
    # Pillow cannot write 16-bit colour and OpenCV cannot write tags, so each does its part.
    plain = cv2.imencode(".png", np.atleast_3d(pixels)[..., ::-1])[1].tobytes()
    chunks = [(b"iTXt", name.encode() + bytes(5) + text.encode(errors="replace")) for name, text in tags.items()]
    if pixel_aspect != 1:
        chunks.append((b"pHYs", struct.pack(">IIB", pixel_aspect.denominator, pixel_aspect.numerator, 0)))
    if source and (profile := source.side_data.get("ICC_PROFILE")):
        chunks.append((b"iCCP", b"ICC\0\0" + zlib.compress(bytes(profile))))
    elif source and source.color_primaries == colour.BT2020:
        chunks.append((b"cICP", bytes([source.color_primaries, source.color_trc, colour.RGB, 1])))
    extra = io.BytesIO()
    for name, body in chunks:
        PngImagePlugin.putchunk(extra, name, body)
    return plain[:HEAD_BYTES] + extra.getvalue() + plain[HEAD_BYTES:]


def pixels_of(frame: av.VideoFrame) -> np.ndarray:
    formats = ("gray", "gray16le") if colour.is_grey(frame.format) else ("rgb24", "rgb48le")
    filters = [f"scale={ACCURATE}:out_range=full", f"format={formats[colour.bits(frame.format) > 8]}"]
    return next(Chain(frame, filters)(frame)).to_ndarray()


def read_tags(path: Path) -> dict[str, str]:
    """The text before the pixels, which are not decoded. Empty if the file is not a PNG."""
    try:
        with PngImagePlugin.PngImageFile(path) as image:
            return {name: str(text) for name, text in image.info.items() if isinstance(name, str)}
    except SyntaxError:
        return {}
