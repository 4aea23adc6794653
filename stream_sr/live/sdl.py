"""SDL, without what it and the system's libraries print when all is well."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

with warnings.catch_warnings(action="ignore", category=UserWarning):  # It says where its binaries came from.
    import sdl2

__all__ = ["quietly", "sdl2"]


@contextmanager
def quietly() -> Iterator[None]:
    """Silence standard error while SDL tries its drivers in turn: ALSA and Wayland complain there of being absent."""
    standard_error = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(standard_error, 2)
        os.close(standard_error)
