"""The net on tensor cores, and the restored picture; see `reference.restore`."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import reference, spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.cells import of_pixel
from stream_sr.kernels.cuda.common import NET_DTYPE, Value, any_size, clamp, place, tiles
from stream_sr.kernels.cuda.patches import pool
from stream_sr.kernels.cuda.runs import read_run, write_run
from stream_sr.kernels.spec import Layer
from stream_sr.kernels.workspace import buffer

GAIN, CUES, GATES = tl.constexpr(spec.FEATURE_GAIN), tl.constexpr(spec.CUES), tl.constexpr(spec.GATES)
DEPTH = 32  # Of one matrix product.
MOST_SUMS = 256  # A program's rows times channels: with more, the sums outgrow the registers.


class Tile(NamedTuple):
    """One program's share of a layer."""

    rows: int
    columns: int
    warps: int
    stages: int


NET_TILE = Tile(rows=4, columns=64, warps=4, stages=2)


def _before_ampere(values: Tensor) -> bool:
    """Triton leaves such a card's tensor cores idle, so cuDNN runs the net there."""
    return values.is_cuda and torch.cuda.get_device_capability(values.device) < (8, 0)


def prepare_layer(layer: Layer) -> Layer:
    """Weights become (3 rows, 3 columns * in, out), padded for the matrix units."""
    if _before_ampere(layer.weight):
        return reference.prepare_layer(Layer(*(each.to(NET_DTYPE) for each in layer)))
    weight = layer.weight.permute(2, 3, 1, 0).flatten(1, 2)
    padding = 0, triton.next_power_of_2(len(layer.bias)) - len(layer.bias), 0, -weight.shape[1] % DEPTH
    return Layer(F.pad(weight, padding).to(NET_DTYPE).contiguous(), layer.bias)


@any_size
def _convolve(
    source: Value, weights: Value, bias: Value, out: Value, height: Value, width: Value,
    IN: tl.constexpr, OUT: tl.constexpr, PADDED: tl.constexpr, RELU: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """With channels last, the three taps of a kernel row are one run of 3 * IN values: a plain matrix product.

    Its operands bypass the first-level cache, so each row that is loaded serves up to three rows of results.
    """
    runs: tl.constexpr = (3 * IN + DEPTH - 1) // DEPTH
    x = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    y = tl.program_id(1) * ROWS + tl.zeros_like(x)
    k, n = tl.arange(0, DEPTH), tl.arange(0, PADDED)[None, :]
    sums = ()  # type: tuple
    for _ in tl.static_range(ROWS):
        sums += (tl.zeros((COLUMNS, PADDED), tl.float32),)
    for run in range(runs):
        tap = run * DEPTH + k[None, :]
        along = (x - 1) * IN + tap
        inside = (along >= 0) & (along < width * IN) & (tap < 3 * IN)
        factors = [tl.load(weights + ((i * runs + run) * DEPTH + k[:, None]) * PADDED + n) for i in (0, 1, 2)]
        lines, grown = (), ()  # type: tuple, tuple
        for i in tl.static_range(-1, ROWS + 1):
            wanted = inside & (y + i >= 0) & (y + i < height)
            lines += (tl.load(source + (y + i) * width * IN + along, mask=wanted, other=0.0),)
        for i in tl.static_range(ROWS):
            total = sums[i]
            for j in tl.static_range(3):
                total = tl.dot(lines[i + j], factors[j], total)
            grown += (total,)
        sums = grown
    offset = tl.load(bias + n, mask=n < OUT, other=0.0)
    for i in tl.static_range(ROWS):
        result = tl.maximum(sums[i] + offset, 0.0) if RELU else sums[i] + offset
        tl.store(out + ((y + i) * width + x) * OUT + n, result, mask=(y + i < height) & (x < width) & (n < OUT))


def run_net(features: Tensor, layers: list[Layer]) -> Tensor:
    if _before_ampere(features):
        return reference.run_net(features, layers).contiguous()
    _, height, width, _ = features.shape
    rooms = buffer(features, 2, height * width * max(len(layer.bias) for layer in layers), dtype=NET_DTYPE)
    for index, layer in enumerate(layers):
        out = rooms[index % 2, : height * width * len(layer.bias)].view(1, height, width, -1)
        padded = layer.weight.shape[2]
        rows = min(NET_TILE.rows, MOST_SUMS // padded)
        common.launch(
            _convolve,
            tiles(height, width, rows, NET_TILE.columns),
            *(features, *layer, out, height, width),
            IN=features.shape[3],
            OUT=out.shape[3],
            PADDED=padded,
            RELU=layer is not layers[-1],
            ROWS=rows,
            COLUMNS=NET_TILE.columns,
            DEPTH=DEPTH,
            num_warps=NET_TILE.warps,
            num_stages=NET_TILE.stages,
        )
        features = out
    return features


@any_size
def _compose(
    base: Value, features: Value, verdict: Value, out: Value, height: Value, width: Value,
    SCALE: tl.constexpr, CHANNELS: tl.constexpr, VERDICTS: tl.constexpr,
) -> None:  # fmt: skip
    """A thread takes a block, and `height` and `width` count blocks."""
    side: tl.constexpr = 2 * SCALE
    sites: tl.constexpr = side * side
    has_window: tl.constexpr = CUES + 4 + sites < CHANNELS
    row, column, inside = place(width)
    block = row * width + column
    verdict, details = verdict + block * VERDICTS, features + block * CHANNELS + CUES + 4
    gates = [logit * tl.rsqrt(1 + logit * logit) for logit in read_run(verdict, 4 * GATES, inside)]
    residual, last = read_run(verdict + 4 * GATES, sites, inside), read_run(details, sites, inside)
    if has_window:
        fused = read_run(details + sites, sites, inside)
    first = (row * side * width + column) * side
    plain, carried = (), ()  # type: tuple, tuple
    for i in tl.static_range(side):
        plain += (read_run(base + first + i * width * side, side, inside),)
        carried += (last[i * side : (i + 1) * side],)
    means, mismatch = pool(plain, SCALE), pool(carried, SCALE)
    for i in tl.static_range(side):
        line = ()  # type: tuple
        for j in tl.static_range(side):
            change = residual[i * side + j] + (0.5 + 0.5 * of_pixel(gates, i, j, SCALE)) * carried[i][j]
            if has_window:
                change += (0.5 + 0.5 * of_pixel(gates[4:8], i, j, SCALE)) * fused[i * side + j]
            change += of_pixel(gates[8:12], i, j, SCALE) * of_pixel(mismatch, i, j, SCALE)
            slope = of_pixel(gates[12:16], i, j, SCALE) * (plain[i][j] - of_pixel(means, i, j, SCALE))
            line += (clamp(plain[i][j] + slope + change * (1 / GAIN), 0.0, 1.0),)
        write_run(out + first + i * width * side, line, inside)


def compose(base: Tensor, features: Tensor, verdict: Tensor) -> Tensor:
    (_, height, width, channels), out = features.shape, buffer(base, *base.shape)
    common.launch(
        _compose,
        tiles(height, width),
        *(base, features, verdict, out, height, width),
        SCALE=base.shape[1] // (spec.BLOCK * height),
        CHANNELS=channels,
        VERDICTS=verdict.shape[3],
    )
    return out
