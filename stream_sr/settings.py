"""The options that every command and `Upscaler` share."""

import hashlib
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from stream_sr import __version__
from stream_sr.errors import ModelError, SettingsError

SCALES = (2, 3, 4)
PRESETS = ("fast", "balanced", "quality")
MOTIONS = ("translation", "affine", "homography", "flow")
METHODS = (
    "fusion",
    "nearest",
    "bilinear",
    "bicubic",
    "seq-nn",
    "mlp-pnn",
    "map",
    "tikhonov",
    "flow-map",
    "tv",
    "gpp",
    "freeman",
    "lle",
    "gpp-freeman",
)
METHODS_WITH_MODELS = ("fusion", "freeman", "lle", "gpp-freeman")
MAX_INPUT_PIXELS = 8192 * 8192  # About twice an 8K frame.


def require_choice(name: str, value: object, accepted: tuple[object, ...]) -> None:
    if value not in accepted or type(value) is float:
        raise SettingsError(f"{name} is {value!r}; use one of {', '.join(map(str, accepted))}.")


def shipped_model(preset: str, scale: int) -> Path:
    return Path(str(files("stream_sr.models") / "weights" / f"{preset}_x{scale}.safetensors"))


@dataclass(frozen=True, kw_only=True)
class Settings:
    scale: int = 2
    preset: str = "balanced"  # Chooses the shipped weights of `fusion`.
    method: str = "fusion"
    sharpen: float | None = None  # 0 skips the stage. Unset: 0.3, and 0 for `fast`. Only `fusion` sharpens.
    model: Path | None = None  # A file from `stream-sr train`, used in place of the preset's weights.
    motion: str = "flow"  # Any other choice takes the scene as rigid, and registers it by ECC alone.
    device: str = "auto"  # The first GPU if there is one, else the CPU.

    def __post_init__(self) -> None:
        require_choice("scale", self.scale, SCALES)
        require_choice("preset", self.preset, PRESETS)
        require_choice("method", self.method, METHODS)
        require_choice("motion", self.motion, MOTIONS)
        if self.sharpen is not None and not 0 <= self.sharpen <= 1:
            raise SettingsError(f"sharpen is {self.sharpen}; use a value from 0 to 1.")
        if self.model and self.method not in METHODS_WITH_MODELS:
            raise SettingsError(f"{self.method} takes no model; {', '.join(METHODS_WITH_MODELS)} do.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise SettingsError(f"device is {self.device!r}; use auto, cpu, cuda or cuda:N.")

    @property
    def sharpen_strength(self) -> float:
        """The strength in force."""
        if self.method != "fusion":
            return 0.0
        if self.sharpen is None:
            return 0.0 if self.preset == "fast" else 0.3
        return self.sharpen

    @property
    def model_path(self) -> Path | None:
        """The model in force: the user's, or else the preset's for `fusion`."""
        return self.model or (shipped_model(self.preset, self.scale) if self.method == "fusion" else None)

    @property
    def description(self) -> str:
        """One line for the tags of what is written. A digest stands for the model, whose name may say too much."""
        line = f"enhanced by stream-sr {__version__}: method={self.method} scale={self.scale} motion={self.motion}"
        if self.method == "fusion":
            line += f" preset={self.preset} sharpen={self.sharpen_strength:g}"
        if path := self.model_path:
            try:
                with path.open("rb") as file:
                    line += f" model={hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
            except OSError as error:
                raise ModelError(f"cannot read the model {path}: {error.strerror}.") from error
        return line
