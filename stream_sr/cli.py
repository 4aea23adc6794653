"""The `stream-sr` command."""

import sys

import typer

from stream_sr.commands import bench, compare, demo, devices, play, still, train, upscale
from stream_sr.errors import StreamSRError

app = typer.Typer(
    help="Real-time video super-resolution.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for command in (
    demo.demo,
    play.play,
    upscale.upscale,
    still.still,
    compare.compare,
    bench.bench,
    train.train,
    devices.devices,
):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="stream-sr")
    except StreamSRError as error:
        sys.exit(f"stream-sr: {error}")
