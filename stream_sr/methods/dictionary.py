"""Examples of what bicubic enlargement misses, for `freeman`, `lle` and `gpp-freeman`.

An example pairs the features of a 7x7 input patch, scaled to unit length, with the detail that its enlargement lacks,
scaled alike. It then serves at any contrast, and of either sign.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy import sparse

from stream_sr.errors import ModelError, StreamSRError
from stream_sr.kernels.cpu.patches import FEATURES, PATCH, Indices, describe, paste
from stream_sr.kernels.spec import LEVEL
from stream_sr.methods.planes import Plane, blur, enlarge, shrink

FORMAT = "stream-sr dictionary 1"
ATOMS = 256  # Twice as many gain a few hundredths of a dB, and double the search.
OWN_EXAMPLES = 40_000  # From the input itself. More slow the search and change little.
TRAINING_EXAMPLES = 200_000
FAINTEST = 1.5 * LEVEL  # Fainter features are rounding noise, which scaling up would turn into texture.
PAD = 2 * (PATCH // 2)  # Every patch that overlaps the picture takes part.


class Dictionary(NamedTuple):
    basis: Plane  # (FEATURES, PATCH, PATCH)
    atoms: Plane  # (K, FEATURES), of unit length
    details: Plane  # (K, PATCH * scale, PATCH * scale), column by column as `paste` reads them

    def features(self, luma: Plane, stride: int) -> Plane:
        """(rows, FEATURES, columns) for the patches of `luma`."""
        return describe(np.pad(_band(luma), PAD), self.basis, stride)

    def blend(self, indices: Indices, gains: Plane, shape: tuple[int, ...], stride: int) -> Plane:
        """The detail for a picture of `shape`: the average over all the patches, (rows, columns, neighbours)."""
        scale = self.details.shape[1] // PATCH
        # A box two pixels wide, smoothed, sums to a constant at a stride of 1 or 2, and favours the patch's centre.
        ramp = np.convolve(np.ones(2 * scale), np.ones(5 * scale + 1))
        window = (ramp * stride * scale / ramp.sum()).astype(np.float32)
        total = paste(self.details * np.outer(window, window), indices, gains, stride * scale)
        return total[PAD * scale :, PAD * scale :][: shape[0] * scale, : shape[1] * scale]


def _band(luma: Plane) -> Plane:
    """The highest frequencies of the input, which say most about the ones it lacks."""
    return luma - blur(luma, 0.8)


def _examples(pictures: Sequence[Plane], scale: int, count: int, rng: np.random.Generator) -> tuple[Dictionary, Plane]:
    """About `count` random examples, and the length that the features of each had."""
    side = PATCH * scale
    patches, details = [np.empty((0, PATCH, PATCH), np.float32)], [np.empty((0, side, side), np.float32)]
    for picture in (picture for picture in pictures if min(picture.shape) >= side):
        small = shrink(picture, scale)
        base = enlarge(small, scale)
        missing = picture[: base.shape[0], : base.shape[1]] - base
        windows = sliding_window_view(_band(small), (PATCH, PATCH))
        total = windows.shape[0] * windows.shape[1]
        y, x = np.divmod(rng.choice(total, min(total, -(-count // len(pictures))), replace=False), windows.shape[1])
        patches.append(windows[y, x])
        details.append(sliding_window_view(missing, (side, side))[y * scale, x * scale].mT)

    taper = np.exp(-0.5 * (np.arange(PATCH) - PATCH // 2) ** 2 / 1.5**2).astype(np.float32)
    taper = np.outer(taper, taper).ravel()
    tapered = np.concatenate(patches).reshape(-1, PATCH**2) * taper
    axes = np.linalg.eigh(tapered.T @ tapered).eigenvectors[:, ::-1][:, :FEATURES]
    features = tapered @ axes
    lengths = np.linalg.norm(features, axis=1)
    kept = lengths > FAINTEST
    lengths = lengths[kept]
    basis = np.ascontiguousarray(axes.T * taper).reshape(FEATURES, PATCH, PATCH)
    scaled = np.ascontiguousarray(np.concatenate(details)[kept] / lengths[:, None, None])
    return Dictionary(basis, features[kept] / lengths[:, None], scaled), lengths


def _clustered(examples: Dictionary, lengths: Plane, rng: np.random.Generator, rounds: int) -> Dictionary:
    """Spherical k-means, blind to sign. Each atom's detail is the least-squares fit to those of its members."""
    count = len(lengths)
    if count <= ATOMS:
        return examples
    atoms = examples.atoms[rng.choice(count, ATOMS, replace=False)]
    for _ in range(rounds):
        along = examples.atoms @ atoms.T
        cluster = np.abs(along).argmax(1)
        gains = along[np.arange(count), cluster]
        members = sparse.csr_array((gains * lengths, (cluster, np.arange(count))), shape=(ATOMS, count))
        members = members[members @ gains > 0]
        atoms = members @ examples.atoms
        atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    details = members @ examples.details.reshape(count, -1) / (members @ gains)[:, None]
    return Dictionary(examples.basis, atoms, details.reshape(-1, *examples.details.shape[1:]))


def of_input(luma: Plane, scale: int, *, clustered: bool) -> Dictionary:
    """Learn from the input alone, against copies of itself made smaller. Empty for a tiny or flat input."""
    rng = np.random.default_rng(0)
    examples, lengths = _examples([luma[shift:, shift:] for shift in range(scale)], scale, OWN_EXAMPLES, rng)
    return _clustered(examples, lengths, rng, rounds=6) if clustered else examples


def train(pictures: Sequence[Plane], scale: int, output: Path, seed: int) -> None:
    """Learn a dictionary from sharp grey pictures in 0..1, and write it to `output`."""
    rng = np.random.default_rng(seed)
    examples, lengths = _examples(pictures, scale, TRAINING_EXAMPLES, rng)
    if len(lengths) <= ATOMS:
        raise StreamSRError(
            f"the pictures hold {len(lengths)} patches with any detail; a dictionary needs {ATOMS + 1}."
        )
    recipe = f"k-means on {len(lengths)} patches of {len(pictures)} pictures, scale {scale}, seed {seed}"
    output.write_bytes(save(_clustered(examples, lengths, rng, 20)._asdict(), {"format": FORMAT, "recipe": recipe}))


def load(path: Path | None, scale: int) -> Dictionary | None:
    """The dictionary in a file from `train`, or None for no file."""
    if path is None:
        return None
    cure = "make one with `stream-sr train --method lle`."
    try:
        with safe_open(path, "numpy") as file:
            if (found := (file.metadata() or {}).get("format")) != FORMAT:
                raise ModelError(f"{path} has the format {found!r}, not {FORMAT!r}; {cure}")
            basis, atoms, details = (file.get_tensor(name).astype(np.float32) for name in Dictionary._fields)
    except (OSError, SafetensorError, TypeError) as error:
        raise ModelError(f"cannot read {path} as a dictionary ({error}); {cure}") from error
    count, side = (*details.shape, 0, 0)[:2]
    expected = (FEATURES, PATCH, PATCH), (count, FEATURES), (count, side, side)
    arrays = Dictionary(basis, atoms, details)
    if not count or tuple(a.shape for a in arrays) != expected or not all(np.isfinite(a).all() for a in arrays):
        raise ModelError(f"{path} is damaged; {cure}")
    if side != PATCH * scale:
        raise ModelError(f"{path} was learned for {side // PATCH}x, but {scale}x was requested; {cure}")
    return arrays
