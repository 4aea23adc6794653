"""Options that several commands share. `Settings` checks their values."""

import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from stream_sr.settings import METHODS, MOTIONS, PRESETS

Scale = Annotated[int, Option(metavar="2|3|4", help="How many times larger.")]
Preset = Annotated[
    str | None, Option(metavar="|".join(PRESETS), help="Speed against picture.", show_default="balanced")
]
Method = Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")]
Sharpen = Annotated[
    float | None, Option(metavar="0..1", help="Edge sharpening, for fusion.", show_default="0.3; 0 for fast")
]
Model = Annotated[Path | None, Option(metavar="FILE", help="A model from `stream-sr train`.")]
Motion = Annotated[str, Option(metavar="KIND", help=f"One of {', '.join(MOTIONS)}. All but flow are for rigid scenes.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda[:N]", help="Where to compute; auto takes a GPU if there is one.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output. An input is never replaced.")]


def without_secrets(message: str) -> str:
    """Cut each URL of the command line down to its host: one that was typed in the wrong place gets quoted back."""
    from stream_sr.live.addresses import public_name

    urls = (url for word in sys.argv[1:] for url in re.findall(r"[a-zA-Z][\w+.-]+://.+", word, re.DOTALL))
    for url in sorted(urls, key=len, reverse=True):
        for quoted in (url, repr(url)[1:-1], str(Path(url))):
            message = message.replace(quoted, public_name(url))
    return message
