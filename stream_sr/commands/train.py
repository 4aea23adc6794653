"""`stream-sr train`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from stream_sr.commands import options
from stream_sr.errors import SettingsError
from stream_sr.outputs import require_writable
from stream_sr.settings import PRESETS, SCALES, Settings, require_choice, shipped_model


def train(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Sharp recordings or pictures, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file; with --all, a folder.")],
    scale: Annotated[
        int | None, Option(metavar="2|3|4", help="How many times larger.", show_default="2; with --all, each")
    ] = None,
    preset: options.Preset = None,
    method: Annotated[str, Option(metavar="fusion|lle", help="A fusion model, or a patch dictionary.")] = "fusion",
    model: Annotated[Path | None, Option(help="Start from this model or checkpoint; with --all, folder.")] = None,
    scratch: Annotated[bool, Option("--scratch", help="Start from random weights, not the preset's.")] = False,
    every: Annotated[bool, Option("--all", help="Train every preset, side by side.")] = False,
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Length of the schedule.", show_default="3000; 10000 on a GPU")
    ] = None,
    batch: Annotated[
        int | None,
        Option(
            min=3, max=300, metavar="N", help="Crops in a step: a multiple of 3.", show_default="by device and scale"
        ),
    ] = None,
    minutes: Annotated[float | None, Option(min=0.01, help="Shorten the schedule to end within this time.")] = None,
    rate: Annotated[
        float | None, Option(min=0, max=0.1, help="Learning rate.", show_default="2e-4; 2e-3 from scratch")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the data and the order of steps.")] = 0,
    credit: Annotated[str, Option(help="Whose material this is; stored in the model.")] = "",
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> None:
    """Fine-tune or train a model on your own material."""
    settings = Settings(scale=2 if scale is None else scale, preset=preset or "balanced", device=device)
    require_choice("method", method, ("fusion", "lle"))
    if every and method == "lle":
        raise SettingsError("--all trains fusion models; leave it out to make a dictionary.")
    if batch and batch % 3:
        raise SettingsError(f"the batch is {batch}; use a multiple of 3.")
    if scratch and model:
        raise SettingsError("--scratch and --model name two starting points; use one.")

    from rich.console import Console
    from rich.progress import Progress

    from stream_sr.devices import resolve_device
    from stream_sr.methods import dictionary
    from stream_sr.train import job
    from stream_sr.train.gather import list_files, read_material

    def target(preset: str, scale: int, single_frame: bool = False) -> job.Target:
        shipped = shipped_model(preset, scale)
        name = f"{shipped.stem}{'_single_frame' * single_frame}{shipped.suffix}"
        start = (model / name if every else model) if model else None if scratch else shipped
        if model and every and not (model / name).exists():
            start = model / shipped_model(preset, 2).name
        path = output / name if every else output
        return job.Target(output=path, preset=preset, scale=scale, parent=start, single_frame=single_frame)

    targets = [target(settings.preset, settings.scale)]
    if every:
        scales = [scale] if scale else SCALES
        targets = [target(preset, each) for each in scales for preset in PRESETS]
        targets += [target("balanced", 2, single_frame=True)] if 2 in scales else []
    files = list_files(data)
    for each in targets:
        require_writable(each.output, inputs=[*files, *filter(None, [each.parent])], overwrite=overwrite)
        require_writable(each.checkpoint, inputs=files, overwrite=overwrite or each.checkpoint == each.parent)
    place = resolve_device(settings.device)
    material = read_material(files, seed, named=data, note=partial(echo, err=True))
    if method == "lle":
        pictures = material.pictures + [clip[0] for clip in material.clips]
        dictionary.train([picture.astype("float32") / 255 for picture in pictures], settings.scale, output, seed)
        echo(f"{output}: a dictionary from {len(pictures)} pictures")
        return
    plan = job.Plan(
        steps=steps, batch=batch, limit_seconds=60 * (minutes or float("inf")), rate=rate, seed=seed, credit=credit
    )
    with Progress(console=Console(stderr=True)) as progress:
        lines = job.run(targets, material, plan, place, progress)
    echo("\n".join(lines))
