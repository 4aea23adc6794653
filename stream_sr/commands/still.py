"""`stream-sr still`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from stream_sr.commands import options
from stream_sr.errors import SettingsError, StreamSRError
from stream_sr.media.options import Reading, parse_crop, parse_seconds
from stream_sr.outputs import require_writable, whole_file
from stream_sr.settings import METHODS, PRESETS, SCALES, Settings, require_choice

MAX_OUTPUT_PIXELS = 64_000_000  # Solving takes about 100 bytes for each,
MAX_SAMPLES = 250_000_000  # and about 30 for each pixel of each frame.

Input = Annotated[Path, Argument(metavar="INPUT", help="A video, a DICOM file or a folder of numbered pictures.")]
Number = Annotated[int | None, Option("--frame", metavar="N", min=0, help="The frame to show, counting from 0.")]
At = Annotated[str | None, Option(metavar="TIME", help="Or its time, as 90.5 or 1:02:30.", show_default="the middle")]
Crop = Annotated[str | None, Option(metavar="WxH+LEFT+TOP", help="The part to enlarge, in input pixels.")]


def _require_size(width: int, height: int, scale: int, frames: int) -> None:
    if width * height * scale**2 > MAX_OUTPUT_PIXELS:
        raise StreamSRError(
            f"{width}x{height} at x{scale} is over {MAX_OUTPUT_PIXELS:,} pixels; use --crop or a smaller --scale."
        )
    if width * height * frames > MAX_SAMPLES:
        raise StreamSRError(
            f"{frames} frames of {width}x{height} are over {MAX_SAMPLES:,} pixels; use --crop or fewer --frames."
        )


def still(
    input: Input,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.png", help="The picture to write.")],
    frame: Number = None,
    at: At = None,
    frames: Annotated[int, Option(metavar="N", min=1, max=200, help="How many frames to use, from both sides.")] = 25,
    crop: Crop = None,
    scale: Annotated[int, Option(metavar="2..8", help="How many times larger.")] = 2,
    method: Annotated[
        str | None, Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.", show_default="flow-map with fusion")
    ] = None,
    motion: options.Motion = "flow",
    bits: Annotated[int | None, Option(metavar="8|16", help="Per sample.", show_default="16 for deep input")] = None,
    preset: Annotated[
        str | None,
        Option(metavar="|".join(PRESETS), help="Of fusion.", show_default="quality; balanced for --method fusion"),
    ] = None,
    sharpen: options.Sharpen = None,
    model: options.Model = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Make one best picture from the frames round a moment."""
    require_choice("scale", scale, tuple(range(2, 9)))
    require_choice("bits", 8 if bits is None else bits, (8, 16))
    settings = Settings(
        method="fusion" if method is None else method,
        scale=scale if method == "fusion" else min(scale, max(SCALES)),
        motion=motion,
        preset=preset or ("balanced" if method else "quality"),
        sharpen=sharpen if method else 0,
        model=model,
        device=device,
    )
    if (sharpen and method != "fusion") or (preset and settings.method != "fusion"):
        raise SettingsError("--preset and --sharpen belong to --method fusion; the default still takes --preset only.")
    if output.suffix.lower() != ".png":
        raise SettingsError(f"a still is written as PNG; name it {output.stem}.png.")
    seconds, reading = None if at is None else parse_seconds(at), Reading(crop=parse_crop(crop) if crop else None)
    require_writable(output, inputs=[input, *input.glob("*")], overwrite=overwrite)

    from rich.console import Console

    from stream_sr.excerpt import read_excerpt
    from stream_sr.media import colour
    from stream_sr.media.reader import Reader

    reader = Reader(input, reading)
    _require_size(reader.width, reader.height, scale, frames)
    excerpt = read_excerpt(reader, frames, number=frame, seconds=seconds)
    _require_size(excerpt.chosen.width, excerpt.chosen.height, scale, frames)  # The size may change midway.
    for note in filter(None, (*reader.notes, reader.damage)):
        echo(note, err=True)
    with Console(stderr=True).status(f"Enlarging {reader.width}x{reader.height}. A smaller --crop is quicker."):
        from stream_sr.picture import encode_png, square_pixels
        from stream_sr.still import make_still

        result = make_still(excerpt, settings, scale, frames, with_flow_map=method is None)
    picture = square_pixels(result.picture, reader.pixel_aspect)
    bits = bits or (16 if colour.bits(excerpt.chosen.format) > 8 else 8)
    with whole_file(output) as partial:
        partial.write_bytes(encode_png(picture, bits, result.description, excerpt.chosen))

    height, width, _ = picture.shape
    unfit = result.frames_tried - result.frames_used
    echo(
        f"Wrote {output}: the frame at {excerpt.chosen.time:.3f} s, {width}x{height}, {bits} bits. "
        f"Used {result.frames_used} of {result.frames_tried} frames{f'; {unfit} did not register' * bool(unfit)}."
    )
