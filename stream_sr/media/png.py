"""Tagged PNG files of 8 or 16 bits."""

import io
import struct
import zlib
from fractions import Fraction
from pathlib import Path

import av
import cv2
from PIL import PngImagePlugin

from stream_sr.media import colour
from stream_sr.media.filters import ACCURATE, Chain

HEAD_BYTES = 33  # The signature and the IHDR chunk.


def write(
    path: Path,
    frame: av.VideoFrame,
    tags: dict[str, str],
    *,
    pixel_aspect: Fraction = Fraction(1),
    icc_profile: bytes | None = None,
) -> None:
    """Pillow cannot write 16-bit colour and OpenCV cannot write tags, so each does its part."""
    formats = ("gray", "gray16le") if colour.is_grey(frame.format) else ("bgr24", "bgr48le")
    filters = [f"scale={ACCURATE}:out_range=full", f"format={formats[colour.bits(frame.format) > 8]}"]
    encoded = cv2.imencode(".png", next(Chain(frame, filters)(frame)).to_ndarray())[1].tobytes()
    chunks = io.BytesIO()
    for name, text in tags.items():
        PngImagePlugin.putchunk(chunks, b"iTXt", name.encode(), bytes(5), text.encode(errors="replace"))
    if pixel_aspect != 1:
        PngImagePlugin.putchunk(
            chunks, b"pHYs", struct.pack(">IIB", pixel_aspect.denominator, pixel_aspect.numerator, 0)
        )
    if icc_profile:
        PngImagePlugin.putchunk(chunks, b"iCCP", b"ICC\0\0", zlib.compress(icc_profile))
    path.write_bytes(encoded[:HEAD_BYTES] + chunks.getvalue() + encoded[HEAD_BYTES:])


def read_tags(path: Path) -> dict[str, str]:
    """The text before the pixels, which are not decoded. Empty if the file is not a PNG."""
    try:
        with PngImagePlugin.PngImageFile(path) as image:
            return {name: str(text) for name, text in image.info.items() if isinstance(name, str)}
    except SyntaxError:
        return {}
