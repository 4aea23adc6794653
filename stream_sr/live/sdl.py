"""SDL, imported without the warning that it prints about where its binaries came from."""

import warnings

with warnings.catch_warnings(action="ignore", category=UserWarning):
    import sdl2

__all__ = ["sdl2"]
