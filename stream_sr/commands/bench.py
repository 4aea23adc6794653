import os
from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stream_sr.commands import live_options, options
from stream_sr.errors import StreamSRError
from stream_sr.outputs import require_writable
from stream_sr.settings import Settings

MOST_GENERATED_PIXELS = 3840 * 2160  # Its whole loop is held in memory.


def bench(
    source: Annotated[str | None, Argument(help="Anything that `play` takes.", show_default="a generated feed")] = None,
    seconds: Annotated[float, Option(metavar="N", help="How long to measure, after warming up.")] = 10,
    json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the latency into a .png, .svg or .pdf.")] = None,
    window: Annotated[bool, Option("--window", help="Show the picture, and measure the window too.")] = False,
    screen: Annotated[
        bool, Option("--screen", help="Show a counter for the camera to look at, and measure the whole loop.")
    ] = False,
    output: live_options.Outputs = None,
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
    overwrite: options.Overwrite = False,
) -> None:
    """Measure latency and throughput on this machine. It never steps down.

    The generated feed is 640x480 at 30 frames a second, unless --size and --fps say otherwise.
    """
    from stream_sr.live import launch, probe, report
    from stream_sr.live.cameras import Mode
    from stream_sr.live.enhancer import Enhancer
    from stream_sr.live.generated import GeneratedFeed
    from stream_sr.live.session import Session, say
    from stream_sr.live.sinks import Y4mSink

    settings = Settings(
        scale=scale,
        preset=preset or "balanced",
        method=method,
        sharpen=sharpen,
        model=model,
        motion=motion,
        device=device,
    )
    mode, stamps = Mode(size=size, fps=fps, format=format), list[float]()
    if not 0 < seconds <= 3600:
        raise StreamSRError(f"seconds is {seconds:g}; use a value above 0, up to 3600.")
    if "-" in (output or []):
        raise StreamSRError("bench prints its figures on standard output, so it cannot write Y4M there.")
    if screen and (window or source is None):
        raise StreamSRError("--screen needs a camera as the source, and takes the place of --window.")
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise StreamSRError(f"cannot write {plot}: end its name with .png, .svg or .pdf.")
        require_writable(plot, inputs=[Path(name) for name in (source, model) if name], overwrite=overwrite)
    if source is None:
        width, height = map(int, (size or "640x480").split("x"))
        if width * height > MOST_GENERATED_PIXELS:
            raise StreamSRError(f"size is {size}; the generated feed goes up to 3840x2160.")
        generated = GeneratedFeed(width, height, fps or 30, stamped=True)
        generated.prepare()
        stamps = generated.stamps
    opened = generated if source is None else launch.open_source(source, mode, loop=True)
    session = Session(opened, Enhancer(settings, pinned=True))
    with launch.prompt_exit(session):
        launch.add_outputs(session, output or [], overwrite=overwrite)
        if not (output or window):
            session.add(Y4mSink(Path(os.devnull).open("wb"), "Y4M to nowhere"))  # noqa: SIM115 (the sink closes it)
        meter = probe.Probe(session, seconds, stamps if screen or source is None else None, in_corner=not screen)
        session.add(meter)
        if screen:
            launch.show_counter(session, stamps, meter.done)
        elif window:
            launch.watch(session, until=meter.done)
        else:
            launch.wait(session, meter.done)
        figures = meter.report()
        if screen and probe.LOOP not in figures["latency_ms"]:
            say("the counter was never read: let it fill most of the camera's picture, in focus.")
        if plot:
            report.save_plot(figures, meter.series_ms(), plot)
        if json:
            print(dumps(figures, indent=2))
        else:
            report.print_table(figures)
