"""Colour tags and pixel formats. The numbers are those of ITU-T H.273, which FFmpeg shares."""

import av

RGB, BT709, UNSPECIFIED, SMPTE170M, BT2020 = 0, 1, 2, 6, 9
LIMITED, FULL = 1, 2


def usual_matrix(width: int, height: int) -> int:
    """The matrix that players assume for untagged video of this size."""
    return BT709 if width >= 1280 or height > 576 else SMPTE170M


def is_rgb(format: av.VideoFormat) -> bool:
    return format.is_rgb or format.has_palette


def is_grey(format: av.VideoFormat) -> bool:
    return len(format.components) < 3 and not format.has_palette


def bits(format: av.VideoFormat) -> int:
    return max(component.bits for component in format.components)


def tag(frame: av.VideoFrame) -> None:
    """Fill in missing tags as a player would. It goes by the size, so this must come before upscaling."""
    if is_rgb(frame.format):
        frame.colorspace, frame.color_range = RGB, FULL
    elif frame.colorspace in (RGB, UNSPECIFIED, 3):
        frame.colorspace = BT2020 if frame.color_primaries == BT2020 else usual_matrix(frame.width, frame.height)
    if frame.color_range not in (LIMITED, FULL):
        frame.color_range = FULL if is_grey(frame.format) or frame.format.name.startswith("yuvj") else LIMITED
    # A guess at older primaries would make colour-managed players shift what the others leave alone.
    if frame.color_primaries in (0, UNSPECIFIED, 3):
        frame.color_primaries = BT2020 if frame.colorspace == BT2020 else BT709
    if frame.color_trc in (0, UNSPECIFIED, 3):
        frame.color_trc = BT709


def subsampling(format: av.VideoFormat) -> str:
    """The nearest of "420", "422" and "444" that loses no chroma."""
    if format.chroma_width(8) == 8:
        return "444"
    return "422" if format.chroma_height(8) == 8 else "420"


def yuv(chroma: str, depth: int) -> str:
    return f"yuv{chroma}p" if depth <= 8 else f"yuv{chroma}p{depth}le"


def working_format(format: av.VideoFormat, *, chroma: str | None = None) -> str:
    """The plain format that holds all of `format` but its alpha: planar YUV, grey or packed RGB."""
    depth = next((n for n in (8, 10, 12) if bits(format) <= n), 16)
    if is_rgb(format):
        return "rgb24" if depth == 8 else "rgb48le"
    if is_grey(format):
        return "gray" if depth == 8 else f"gray{depth}le"
    name = yuv(chroma or subsampling(format), depth)
    return name.replace("yuv", "yuvj") if format.name.startswith("yuvj") else name
