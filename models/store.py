"""Model files: safetensors, which hold numbers and text only, so loading one never runs code."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from stream_sr.errors import ModelError
from stream_sr.models.network import Architecture, FusionNet

FORMAT = "stream-sr fusion"
FORMAT_VERSION = 2


class Model(NamedTuple):
    net: FusionNet
    recipe: dict[str, Any]
    credit: str


def _digest(tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))).hexdigest()


def serialise(net: FusionNet, *, recipe: dict[str, Any], credit: str) -> bytes:
    tensors = {name: value.detach().cpu().contiguous() for name, value in net.state_dict().items()}
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "architecture": json.dumps(asdict(net.architecture)),
        "recipe": json.dumps(recipe),
        "credit": credit,
        "sha256": _digest(tensors),
    }
    return save(tensors, metadata)


def _from_version_1(tensors: dict[str, Tensor], net: FusionNet) -> dict[str, Tensor]:
    """Its verdict had two gates for each of four pixels, and lacked the next two, which do nothing at zero."""
    last = {name: tensors[name] for name in (f"convs.{len(net.convs) - 1}.{part}" for part in ("weight", "bias"))}
    return tensors | {name: torch.cat([rows[:8], 0 * rows[:8], rows[8:]]) for name, rows in last.items()}


def load(path: Path, scale: int | None = None) -> Model:
    """Refuses a model that was not trained for `scale`, if one is given."""
    if not path.is_file():
        raise ModelError(f"the model {path} is not a file.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ModelError(f"{path} is not a fusion model; make one with `stream-sr train`.")
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise ModelError(f"{path} has format version {version}, past {FORMAT_VERSION}; upgrade stream-sr.")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if _digest(tensors) != metadata["sha256"] or not all(value.isfinite().all() for value in tensors.values()):
            raise ModelError(f"{path} is damaged: its weights fail their checksum or are not finite.")
        # Loading must not draw on the caller's random numbers, as initialising the layers would.
        with torch.random.fork_rng(devices=[]):
            net = FusionNet(Architecture(**json.loads(metadata["architecture"])))
        net.load_state_dict(_from_version_1(tensors, net) if version == 1 else tensors)
        recipe, credit = json.loads(metadata["recipe"]), metadata["credit"]
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error}.") from error
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"{path} is damaged, or is not a model from `stream-sr train`.") from error
    shape = net.architecture
    if scale and shape.scale != scale:
        raise ModelError(
            f"{path} was trained for x{shape.scale}, but x{scale} was requested. "
            f"Use --scale {shape.scale}, or pass a x{scale} model."
        )
    return Model(net, recipe, credit)
