"""Guards for every file that a command writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stream_sr.errors import StreamSRError


def require_writable(output: Path, *, inputs: Iterable[Path] = (), overwrite: bool) -> None:
    """Refuse, before any work is done, an output that is an input, is in the way or cannot be made."""
    try:
        if output.is_dir():
            raise StreamSRError(f"{output} is a folder; name a file.")
        if output.exists():
            if any(path.exists() and output.samefile(path) for path in inputs):
                raise StreamSRError(f"{output} is also an input; name another output.")
            if not overwrite:
                raise StreamSRError(f"{output} exists; pass --overwrite to replace it.")
        if not output.parent.is_dir():
            raise StreamSRError(f"cannot write {output}: the folder {output.parent} does not exist.")
        if not os.access(output.parent, os.W_OK):
            raise StreamSRError(f"cannot write {output}: the folder {output.parent} is not writable.")
    except OSError as error:
        raise StreamSRError(f"cannot write {output}: {error.strerror}.") from error


@contextmanager
def whole_file(output: Path) -> Iterator[Path]:
    """Yield a hidden path, with the same suffix, that takes the name `output` only if the block succeeds."""
    partial = output.with_name(f".{output.stem[:48]}.{os.getpid()}.partial{output.suffix}")
    try:
        try:
            yield partial
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise StreamSRError(f"cannot write {output}: {error.strerror}.") from error
