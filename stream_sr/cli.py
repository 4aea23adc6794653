"""The `stream-sr` command."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from stream_sr.errors import StreamSRError

app = typer.Typer(
    help="Real-time video super-resolution.", no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.callback()(lambda: None)
for name in ("demo", "play", "upscale", "still", "compare", "bench", "train", "devices"):
    if find_spec(f"stream_sr.commands.{name}"):
        app.command()(getattr(import_module(f"stream_sr.commands.{name}"), name))


def main() -> None:
    try:
        app(prog_name="stream-sr")
    except StreamSRError as error:
        sys.exit(f"stream-sr: {error}")
