"""The network of Miravet and Rodríguez, its training, and its restoration filters.

A 1-25-1 perceptron turns a pixel's distance from an output site into its weight. One is trained for each noise level.
`python -m stream_sr.models.mlp_pnn STILLS OUTPUT CREDIT` remakes the shipped file from a folder of pictures.
"""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import load, save_file
from scipy import ndimage, optimize, sparse

from stream_sr.kernels.cpu.gather import TABLE_SIZE, TABLE_STEPS, gather_shifted

Array = NDArray[np.floating]

NOISES = (0, 5, 10, 20)  # In 8-bit levels, as are the pictures here.
HIDDEN = 25
FRAMES, SCALE = 25, 3  # Of the training patterns. The paper finds that the kernel hardly depends on either.
FILTER_FRAMES = (1, 2, 4, 8, 16, 25)  # The filter does: fewer frames leave more noise and more jagged edges.
FILTER_CONTRASTS = (2, 4, 7, 11, 17, 28)  # The best filter smooths a plain picture and sharpens a busy one.
CONTRAST_SPREAD = 0.25  # A picture counts towards the filters within about this logarithm of its own contrast.
FILTER_SCALES = range(2, 9)
DISTANCES = np.sqrt(np.arange(TABLE_SIZE) / TABLE_STEPS)  # Of a kernel table's entries, in input pixels.
INPUTS = 4 * DISTANCES - 1  # Centred, for tanh.
FAINTEST = 1e-4  # The linear output dips below zero far from the site; a weight is at least this share of the peak.


class Patterns(NamedTuple):
    entries: NDArray[np.intp]  # (P, FRAMES): each frame's nearest pixel's distance, as an index into DISTANCES.
    values: Array  # (P, FRAMES)
    targets: Array  # (P,): what a noiseless pixel centred on the site would measure.

    def error(self, table: Array | None) -> float:
        """The RMS error of interpolating by a kernel table or, for None, by the nearest pixel of all."""
        weights = np.eye(FRAMES)[self.entries.argmin(1)] if table is None else table[self.entries]
        return float(np.sqrt(np.mean((np.average(self.values, 1, weights) - self.targets) ** 2)))


def make_patterns(pictures: Sequence[Array], count: int, noise: float, rng: np.random.Generator) -> Patterns:
    """Scatter coarse pixels round sites, which are drawn in proportion to the gradient."""
    parts = []
    for picture in pictures:
        sensed = ndimage.uniform_filter(picture, SCALE)
        slope = np.hypot(*np.gradient(sensed))[SCALE:-SCALE, SCALE:-SCALE].astype(np.float64)
        chosen = rng.choice(slope.size, count // len(pictures), p=slope.ravel() / slope.sum())
        sites = np.array(np.unravel_index(chosen, slope.shape)) + SCALE + rng.uniform(-0.5, 0.5, (2, len(chosen)))
        offsets = rng.uniform(-0.5, 0.5, (2, len(chosen), FRAMES))
        values = ndimage.map_coordinates(sensed, sites[..., None] + SCALE * offsets, order=1)
        entries = np.rint((offsets**2).sum(0) * TABLE_STEPS).astype(np.intp)
        targets = ndimage.map_coordinates(sensed, sites, order=1)
        parts.append((entries, values + rng.normal(0, noise, values.shape), targets))
    return Patterns(*map(np.concatenate, zip(*parts, strict=True)))


def _forward(parameters: Array) -> tuple[Array, Array]:
    """The hidden units and the output at every distance of the table."""
    slopes, offsets, mix = parameters[:-1].reshape(3, HIDDEN)
    hidden = np.tanh(INPUTS[:, None] * slopes + offsets)
    return hidden, hidden @ mix + parameters[-1]


def kernel_table(parameters: Array) -> NDArray[np.float32]:
    """The perceptron's output at DISTANCES, with a peak of 1."""
    output = _forward(parameters)[1]
    return np.maximum(output / output[np.abs(output).argmax()], FAINTEST).astype(np.float32)


def train_kernel(patterns: Patterns, rng: np.random.Generator, *, restarts: int = 4, steps: int = 200) -> Array:
    """Minimise the whole network's squared error by conjugate gradient, from several starts; keep the best."""
    count = len(patterns.targets)
    where = np.arange(count).repeat(FRAMES), patterns.entries.ravel()
    misses = sparse.csr_array(((patterns.values - patterns.targets[:, None]).ravel(), where), (count, TABLE_SIZE))
    pixels = sparse.csr_array((np.ones(count * FRAMES), where), (count, TABLE_SIZE))

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        hidden, output = _forward(parameters)
        sums = pixels @ output
        errors = misses @ output / sums
        # An estimate changes with one pixel's weight by (pixel - estimate) / (sum of weights).
        by_output = 2 / count * (errors / sums @ misses - errors**2 / sums @ pixels)
        by_hidden = by_output[:, None] * parameters[2 * HIDDEN : -1] * (1 - hidden**2)
        gradient = np.concatenate([INPUTS @ by_hidden, by_hidden.sum(0), by_output @ hidden, [by_output.sum()]])
        return float(np.mean(errors**2)), gradient

    def descend() -> Array:
        start = np.concatenate([rng.normal(0, 2, 2 * HIDDEN), rng.normal(0, 0.02, HIDDEN), [1]])
        return optimize.minimize(loss_and_gradient, start, jac=True, method="CG", options={"maxiter": steps}).x

    return min((descend() for _ in range(restarts)), key=lambda parameters: patterns.error(kernel_table(parameters)))


def film(picture: Array, shifts_lr_px: Array, scale: int, noise: float, rng: np.random.Generator) -> Array:
    """8-bit frames (N, H / scale, W / scale) of `picture`, shifted by each (dy, dx), through square pixels."""
    size = picture.shape[1], picture.shape[0]
    frames = []
    for dy, dx in shifts_lr_px * scale:
        move = np.array([[1, 0, dx], [0, 1, dy]])
        moved = cv2.warpAffine(picture, move, size, None, cv2.INTER_LANCZOS4, cv2.BORDER_REFLECT)
        frames.append(cv2.resize(moved, (size[0] // scale, size[1] // scale), interpolation=cv2.INTER_AREA))
    clean = np.stack(frames)
    return np.rint(clean + rng.normal(0, noise, clean.shape)).clip(0, 255).astype(np.float32)


def contrast(fused: Array, scale: int) -> float:
    """The RMS difference between sites an input pixel apart, once interpolation has taken out most of the noise."""
    coarse = np.ascontiguousarray(fused[::scale, ::scale])
    return float(np.sqrt(sum(np.square(np.diff(coarse, axis=axis)).sum() for axis in (0, 1)) / (2 * coarse.size)))


def fit_filters(pictures: Sequence[Array], tables: Sequence[Array], scale: int, rng: np.random.Generator) -> Array:
    """(NOISES, FILTER_FRAMES, FILTER_CONTRASTS, reach + 1, reach + 1): least-squares filters, interpolation to truth.

    Each has the symmetry of a square and sums to 1. It reaches an input pixel and a half: four gain under 0.1 dB.
    """
    reach, side = -(-3 * scale // 2), scale * max(20, 128 // scale)
    away = np.abs(np.mgrid[-reach : reach + 1, -reach : reach + 1])
    rings, ring = np.unique(away.max(0) * (reach + 1) + away.min(0), return_inverse=True)
    members = np.eye(len(rings), dtype=np.float32)[ring.ravel(), 1:]
    members[len(members) // 2] = -members.sum(0)  # The centre tap balances the others.
    inner = (slice(2 * scale, -2 * scale, 3 if scale % 3 else 4),) * 2  # A stride that visits every phase.
    contrasts = np.empty((len(NOISES), len(FILTER_FRAMES), len(pictures)))
    grams = np.empty((*contrasts.shape, len(rings), len(rings)))
    for index, picture in enumerate(pictures):
        y, x = (rng.integers(n - side + 1) for n in picture.shape)
        truth = picture[y : y + side, x : x + side]
        shifts = rng.uniform(-0.5, 0.5, (FRAMES, 2)).astype(np.float32)
        shifts[0] = 0
        clean = film(truth, shifts, scale, 0, rng)
        for level, (noise, table) in enumerate(zip(NOISES, tables, strict=True)):
            frames = (clean + noise * rng.standard_normal(clean.shape, np.float32)).clip(0, 255)
            for length, count in enumerate(FILTER_FRAMES):
                fused = gather_shifted(frames[:count], shifts[:count], table, scale)
                windows = sliding_window_view(np.pad(fused, reach), ring.shape)[inner].reshape(-1, ring.size)
                rows = np.column_stack([windows @ members, (truth - fused)[inner].ravel()]).astype(np.float64)
                # Errors count relative to the picture's own, as in dB, or the busiest pictures would decide alone.
                grams[level, length, index] = rows.T @ rows / (np.mean(rows[:, -1] ** 2) + 0.1)
                contrasts[level, length, index] = contrast(fused, scale) + 0.1
    # A contrast that hardly occurs at some noise level gets the filter of the nearest that does.
    centres = np.clip(FILTER_CONTRASTS, *np.quantile(contrasts, (0.05, 0.95), axis=2, keepdims=True))
    shares = np.exp(-0.5 * (np.log(contrasts[..., None, :] / centres[..., None]) / CONTRAST_SPREAD) ** 2)
    gram = np.einsum("nfcp,nfpij->nfcij", shares, grams)
    taps = np.linalg.solve(gram[..., :-1, :-1], gram[..., :-1, -1:])[..., 0] @ members.T
    taps[..., ring.size // 2] += 1
    return np.ascontiguousarray(taps.reshape(*taps.shape[:-1], *ring.shape)[..., reach:, reach:], np.float32)


def read_stills(folder: Path) -> list[NDArray[np.float32]]:
    return [
        np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.float32) for path in sorted(folder.glob("*.png"))
    ]


def train(stills: Path, output: Path, credit: str, seed: int = 0) -> None:
    """Train the perceptrons, fit the filters, and write both."""
    rng, pictures = np.random.default_rng(seed), read_stills(stills)
    perceptrons = np.stack([train_kernel(make_patterns(pictures, 30_000, noise, rng), rng) for noise in NOISES])
    tables = list(map(kernel_table, perceptrons))
    filters = {f"filters_x{n}": fit_filters(pictures, tables, n, np.random.default_rng(seed)) for n in FILTER_SCALES}
    recipe = f"conjugate gradient, best of 4 starts, 30000 patterns from {len(pictures)} stills, seed {seed}"
    metadata = {"format": "stream-sr mlp-pnn 2", "recipe": recipe, "credit": credit}
    save_file({"perceptrons": perceptrons, **filters}, output, metadata)


@cache
def shipped() -> dict[str, NDArray]:
    """The shipped tensors, with the perceptrons baked into "tables"."""
    tensors = load(files("stream_sr.models").joinpath("weights/mlp_pnn.safetensors").read_bytes())
    return {**tensors, "tables": np.stack(list(map(kernel_table, tensors["perceptrons"])))}


if __name__ == "__main__":
    import typer

    typer.run(train)
