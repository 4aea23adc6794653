"""The float pictures of `still` and `compare`: from a decoded frame, to luma and back, and into a PNG."""

from fractions import Fraction

import av
import cv2
import numpy as np

from stream_sr.media import colour, png
from stream_sr.media.filters import ACCURATE, Chain
from stream_sr.methods.planes import Plane, enlarge
from stream_sr.pipeline import LUMA_WEIGHTS

LUMA_SHARES = {colour.BT709: (0.2126, 0.0722), colour.SMPTE170M: (0.299, 0.114), colour.BT2020: (0.2627, 0.0593)}


def colours(frame: av.VideoFrame) -> Plane:
    """(H, W, 1) grey or (H, W, 3) RGB, in 0..1. FFmpeg's own conversion to deep RGB stops a level short of white."""
    peak = 2 ** colour.bits(frame.format) - 1
    if colour.is_rgb(frame.format):
        return frame.to_ndarray() / np.float32(peak)
    format = colour.working_format(frame.format, chroma="444")
    full = next(Chain(frame, [f"scale={ACCURATE}", f"format={format}"])(frame))
    stored = (np.frombuffer(memoryview(plane), np.min_scalar_type(peak)) for plane in full.planes)
    luma, *chroma = (rows.reshape(frame.height, -1)[:, : frame.width].astype("f") for rows in stored)
    level = (peak + 1) // 256
    black, white, swing = (
        (16 * level, 235 * level, 224 * level) if full.color_range == colour.LIMITED else (0, peak, peak)
    )
    luma = (luma - black) / (white - black)
    if not chroma:
        return luma[..., None].clip(0, 1)
    red_share, blue_share = LUMA_SHARES.get(frame.colorspace, LUMA_SHARES[colour.SMPTE170M])
    blue, red = (
        2 * (1 - k) * (plane - 128 * level) / swing for k, plane in zip((blue_share, red_share), chroma, strict=True)
    )
    green = -(red_share * red + blue_share * blue) / (1 - red_share - blue_share)
    return np.stack([luma + red, luma + green, luma + blue], axis=2).clip(0, 1)


def luma_of(picture: Plane) -> Plane:
    return picture @ np.array(LUMA_WEIGHTS["rgb"] if picture.shape[2] == 3 else [1], np.float32)


def recolour(luma: Plane, small: Plane) -> Plane:
    """Give an enlarged `luma` the interpolated colours of the `small` picture that it came from."""
    tints = np.moveaxis(small, 2, 0) - luma_of(small)
    return np.stack([luma + enlarge(tint, len(luma) // len(small)) for tint in tints], axis=2).clip(0, 1)


def square_pixels(picture: Plane, pixel_aspect: Fraction) -> Plane:
    """Stretch the shorter side of anamorphic pixels, since picture viewers take all pixels as square."""
    across, down = max(float(pixel_aspect), 1), max(float(1 / pixel_aspect), 1)
    return np.atleast_3d(cv2.resize(picture, None, fx=across, fy=down, interpolation=cv2.INTER_CUBIC))


def encode_png(picture: Plane, bits: int, description: str, source: av.VideoFrame | None = None) -> bytes:
    """A PNG with our tag. Of `source` it keeps only how the colours are to be shown."""
    levels = np.rint(picture.clip(0, 1) * (2**bits - 1)).astype(f"uint{bits}")
    return png.encode(levels, {"Comment": description}, source)
