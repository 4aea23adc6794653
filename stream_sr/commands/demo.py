from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from stream_sr.commands import live_options, options
from stream_sr.errors import StreamSRError
from stream_sr.outputs import require_writable
from stream_sr.settings import Settings

SIZE = 480, 360  # Small enough for a modest machine to keep up.
HISTORY_FRAMES = 16


def demo(
    no_window: live_options.NoWindow = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Write a PNG picture, with no window.", show_default="stream-sr-demo.png"),
    ] = None,
    scale: options.Scale = 2,
    preset: options.Preset = None,
    method: options.Method = "fusion",
    sharpen: options.Sharpen = None,
    model: options.Model = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Show a generated scene, before and after. With no window or no display, write it as a picture."""
    from stream_sr.live import launch, snapshot
    from stream_sr.live.enhancer import Enhancer
    from stream_sr.live.generated import GeneratedFeed
    from stream_sr.live.session import Session
    from stream_sr.live.window import NoDisplayError

    settings = Settings(
        scale=scale, preset=preset or "balanced", method=method, sharpen=sharpen, model=model, device=device
    )
    if not (no_window or output):
        # Pinned: this is for looking at, so dropped frames are better than no enhancement.
        session = Session(GeneratedFeed(*SIZE), Enhancer(settings, pinned=True))
        with suppress(NoDisplayError), launch.prompt_exit(session):
            return launch.watch(session, split=True)
    path = output or (
        Path("stream-sr-demo.png") if overwrite else snapshot.unused_path(Path(), "stream-sr-demo", ".png")
    )
    if path.suffix.lower() != ".png":
        raise StreamSRError(f"cannot write {path}: end its name with .png.")
    require_writable(path, inputs=[model] if model else [], overwrite=overwrite)
    _write_picture(settings, path)
    return print(f"Wrote {path.absolute()}: bicubic on the left, enhanced on the right.")


def _write_picture(settings: Settings, path: Path) -> None:
    from PIL import Image

    from stream_sr.live import overlay, snapshot
    from stream_sr.live.enhancer import build, name_of
    from stream_sr.live.generated import GeneratedFeed
    from stream_sr.live.picture import Converter

    feed, upscaler = GeneratedFeed(*SIZE), build(settings)
    for number in range(HISTORY_FRAMES):
        large = upscaler(frame := feed.frame(number))
    sides = {"before: bicubic": Converter().plain(frame, settings.scale), f"after: {name_of(settings)}": large}
    picture = Image.new("RGB", (2 * large.width + 8, large.height), "white")
    for left, (words, side) in zip((0, large.width + 8), sides.items(), strict=True):
        picture.paste(snapshot.to_image(side), (left, 0))
        picture.paste(overlay.label(words, large.height // 30, overlay.BLACK), (left + 12, 12))
    snapshot.save_png(picture, path, upscaler.description)
