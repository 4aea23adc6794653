"""The `stream-sr` command."""

import sys
from typing import Annotated

import typer

from stream_sr import __version__
from stream_sr.commands import bench, compare, demo, devices, options, play, still, train, upscale
from stream_sr.errors import StreamSRError

app = typer.Typer(
    epilog="Start with `stream-sr demo`. `stream-sr COMMAND --help` lists a command's options.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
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


def _print_version(asked: bool) -> None:
    if asked:
        print(f"stream-sr {__version__}")
        raise typer.Exit


@app.callback()
def _before_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Real-time video super-resolution."""


def main() -> None:
    """Run the command in `sys.argv`. Whatever the user can mend is said in one line."""
    try:
        sys.exit(app(None if sys.argv[1:] else ["--help"], prog_name="stream-sr", standalone_mode=False))
    except typer.TyperException as error:
        problem, status = f"{error.format_message()} (See --help.)", error.exit_code
    except StreamSRError as error:
        problem, status = str(error), 1
    print(f"stream-sr: {options.without_secrets(problem)}", file=sys.stderr)
    sys.exit(status)
