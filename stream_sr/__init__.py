"""Real-time multi-frame video super-resolution."""

from typing import TYPE_CHECKING, Any

from stream_sr.errors import StreamSRError

if TYPE_CHECKING:
    from stream_sr.upscaler import Upscaler

__version__ = "0.2.1"
__all__ = ["StreamSRError", "Upscaler", "__version__"]


def __getattr__(name: str) -> Any:
    """Import `Upscaler` on first use: torch takes seconds to load, and `--help` has no need of it."""
    if name == "Upscaler":
        from stream_sr.upscaler import Upscaler

        return Upscaler
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
