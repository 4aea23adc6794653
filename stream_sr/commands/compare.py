"""`stream-sr compare`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, echo

from stream_sr.commands import options
from stream_sr.commands.still import At, Input, Number
from stream_sr.errors import SettingsError, StreamSRError
from stream_sr.media.options import Reading, parse_crop, parse_seconds
from stream_sr.outputs import require_writable, whole_file
from stream_sr.settings import METHODS, Settings

USUAL_SIZE = 480, 360  # With every method, the page for this is about 20 MB.
MAX_OUTPUT_PIXELS = 3840 * 2160


def compare(
    input: Input,
    output: Annotated[Path, Option("--output", "-o", metavar="REPORT.html", help="The page to write.")],
    method: Annotated[
        list[str] | None, Option(metavar="NAME,...", help=f"Any of {', '.join(METHODS)}.", show_default="all")
    ] = None,
    frame: Number = None,
    at: At = None,
    frames: Annotated[int, Option(metavar="N", min=1, max=60, help="How many frames to feed, up to that one.")] = 12,
    crop: Annotated[
        str | None, Option(metavar="WxH+LEFT+TOP", help="The part to compare.", show_default="the middle 480x360")
    ] = None,
    scale: options.Scale = 2,
    motion: options.Motion = "flow",
    preset: options.Preset = None,
    sharpen: options.Sharpen = None,
    model: options.Model = None,
    dictionary: Annotated[Path | None, Option(metavar="FILE", help="From `stream-sr train --method lle`.")] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Write one page that shows and scores the methods side by side."""
    shared = Settings(scale=scale, motion=motion, preset=preset or "balanced", sharpen=sharpen, device=device)
    models = {"fusion": model, "freeman": dictionary, "lle": dictionary, "gpp-freeman": dictionary}
    names = dict.fromkeys(",".join(method or METHODS).split(","))
    chosen = [replace(shared, method=name, model=models.get(name)) for name in names]
    if any(path and path not in (settings.model for settings in chosen) for path in (model, dictionary)):
        raise SettingsError("--model is for fusion and --dictionary for freeman, lle and gpp-freeman; add the method.")
    if output.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"the report is a web page; name it {output.stem}.html.")
    seconds, reading = None if at is None else parse_seconds(at), Reading(crop=parse_crop(crop) if crop else None)
    require_writable(output, inputs=[input, *filter(None, (model, dictionary))], overwrite=overwrite)

    from stream_sr.excerpt import read_excerpt
    from stream_sr.media.reader import Reader

    reader = Reader(input, reading)
    excerpt = read_excerpt(reader, frames, number=frame, seconds=seconds)
    for note in filter(None, (*reader.notes, reader.damage)):
        echo(note, err=True)

    from rich.progress import track

    from stream_sr.comparison import SMALLEST_PX, Comparison
    from stream_sr.picture import colours, luma_of

    size = excerpt.chosen.width, excerpt.chosen.height
    width, height = (side // scale * scale for side in (size if crop else map(min, size, USUAL_SIZE)))
    if min(width, height) < SMALLEST_PX or width * height * scale**2 > MAX_OUTPUT_PIXELS:
        raise StreamSRError(
            f"cannot compare {width}x{height} at x{scale}: use at least {SMALLEST_PX} pixels a side, "
            f"and at most {MAX_OUTPUT_PIXELS // scale**2:,} in all."
        )
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    part = slice(top, top + height), slice(left, left + width)
    lumas = [luma_of(colours(each)[part]) for each in (*reversed(excerpt.before), excerpt.chosen)]

    comparison = Comparison(lumas, colours(excerpt.chosen)[part], scale)
    results = [comparison.measure(settings) for settings in track(chosen, "Comparing", transient=True)]
    where = f"The part {crop or f'{width}x{height}+{left}+{top}'} of the frame at {excerpt.chosen.time:.3f} s"
    with whole_file(output) as partial:
        partial.write_text(comparison.page(results, input.name, where, reader.pixel_aspect), "utf-8", "replace")
    echo(f"Wrote {output}. {where}, by {len(results)} method{'s' * (len(results) > 1)}.")
