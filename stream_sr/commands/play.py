from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stream_sr.commands import live_options, options
from stream_sr.errors import StreamSRError
from stream_sr.settings import Settings, require_choice


def play(
    source: Annotated[str, Argument(help="A camera's number, path or name, a URL, a file, or - for Y4M.")] = "0",
    output: live_options.Outputs = None,
    no_window: live_options.NoWindow = False,
    scale: options.Scale = 2,
    preset: options.Preset = None,
    method: options.Method = "fusion",
    sharpen: options.Sharpen = None,
    model: options.Model = None,
    motion: options.Motion = "flow",
    device: options.Device = "auto",
    size: live_options.Size = None,
    fps: live_options.Fps = None,
    format: live_options.Format = None,
    fields: Annotated[
        str, Option(metavar="auto|tff|bff|none", help="A live feed's interlacing: top or bottom field first.")
    ] = "auto",
    loop: Annotated[bool, Option("--loop", help="Replay a file again and again.")] = False,
    full_screen: Annotated[bool, Option("--full-screen", help="Start in full screen.")] = False,
    save_to: Annotated[Path, Option(metavar="FOLDER", help="Where the snapshot and record keys save.")] = Path(),
    overwrite: options.Overwrite = False,
) -> None:
    """Watch a camera, a stream or a recording, enhanced as it plays. H shows the keys.

    With no --preset, it steps down when this machine cannot keep up.
    """
    from stream_sr.live import launch
    from stream_sr.live.cameras import Mode
    from stream_sr.live.enhancer import Enhancer
    from stream_sr.live.session import Session

    settings = Settings(
        scale=scale,
        preset=preset or "balanced",
        method=method,
        sharpen=sharpen,
        model=model,
        motion=motion,
        device=device,
    )
    require_choice("fields", fields, ("auto", "tff", "bff", "none"))
    if not save_to.is_dir():
        raise StreamSRError(f"--save-to is {save_to}, which is not a folder.")
    opened = launch.open_source(source, Mode(size=size, fps=fps, format=format), loop=loop)
    session = Session(opened, Enhancer(settings, pinned=preset is not None), field_order=fields)
    with launch.prompt_exit(session):
        launch.add_outputs(session, output or [], overwrite=overwrite)
        if no_window:
            launch.wait(session)
        else:
            launch.watch(session, folder=save_to, full_screen=full_screen)
        launch.summarise(session)
