"""`stream-sr still`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from stream_sr.commands import options
from stream_sr.errors import SettingsError
from stream_sr.media.options import Reading, parse_crop, parse_seconds
from stream_sr.outputs import require_writable, whole_file
from stream_sr.settings import Settings, require_choice

Input = Annotated[Path, Argument(metavar="INPUT", help="A video, a DICOM file or a folder of numbered pictures.")]
Number = Annotated[int | None, Option("--frame", metavar="N", min=0, help="The frame to show, counting from 0.")]
At = Annotated[str | None, Option(metavar="TIME", help="Or its time, as 90.5 or 1:02:30.", show_default="the middle")]
Crop = Annotated[str | None, Option(metavar="WxH+LEFT+TOP", help="The part to enlarge, in input pixels.")]


def still(
    input: Input,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.png", help="The picture to write.")],
    frame: Number = None,
    at: At = None,
    frames: Annotated[int, Option(metavar="N", min=1, max=200, help="How many frames to use, from both sides.")] = 25,
    crop: Crop = None,
    scale: Annotated[int, Option(metavar="2..8", help="How many times larger.")] = 2,
    method: options.Method = "flow-map",
    motion: options.Motion = "flow",
    bits: Annotated[int | None, Option(metavar="8|16", help="Per sample.", show_default="16 for deep input")] = None,
    preset: options.Preset = None,
    sharpen: options.Sharpen = None,
    model: options.Model = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Make one best picture from the frames round a moment."""
    require_choice("scale", scale, tuple(range(2, 9)))
    require_choice("bits", 8 if bits is None else bits, (8, 16))
    settings = Settings(
        method=method, motion=motion, preset=preset or "balanced", sharpen=sharpen, model=model, device=device
    )
    if method != "fusion" and (preset or sharpen):
        raise SettingsError(f"--preset and --sharpen belong to --method fusion, and {method} would ignore them.")
    if output.suffix.lower() != ".png":
        raise SettingsError(f"a still is written as PNG; name it {output.stem}.png.")
    seconds = None if at is None else parse_seconds(at)
    require_writable(output, inputs=[input, *input.glob("*")], overwrite=overwrite)

    from stream_sr.excerpt import read_excerpt
    from stream_sr.media import colour
    from stream_sr.media.reader import Reader
    from stream_sr.still import encode_png, make_still, require_size, square_pixels

    reader = Reader(input, Reading(crop=parse_crop(crop) if crop else None))
    require_size(reader.width, reader.height, scale, frames)
    excerpt = read_excerpt(reader, frames, number=frame, seconds=seconds)
    for note in filter(None, (*reader.notes, reader.damage)):
        echo(note, err=True)
    result = make_still(excerpt, settings, scale, frames)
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
