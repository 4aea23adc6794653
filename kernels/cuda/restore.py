"""The net on tensor cores, and the restored picture; see `reference.restore`."""

import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import NET_DTYPE, Value, clamp, tile, tiles
from stream_sr.kernels.spec import Layer
from stream_sr.kernels.workspace import buffer

GAIN, CUES, GATES = tl.constexpr(spec.FEATURE_GAIN), tl.constexpr(spec.CUES), tl.constexpr(spec.GATES)
DEPTH = 32  # Of one matrix product.
NET_PIXELS, NET_WARPS, NET_STAGES = 128, 4, 3


def prepare_layer(layer: Layer) -> Layer:
    """Weights become (3 rows, 3 columns * in, out), padded for the matrix units."""
    weight = layer.weight.permute(2, 3, 1, 0).flatten(1, 2)
    padding = 0, triton.next_power_of_2(len(layer.bias)) - len(layer.bias), 0, -weight.shape[1] % DEPTH
    return Layer(F.pad(weight, padding).to(NET_DTYPE).contiguous(), layer.bias)


@triton.jit
def _convolve(
    source: Value, weights: Value, bias: Value, out: Value, height: Value, width: Value,
    IN: tl.constexpr, OUT: tl.constexpr, PADDED: tl.constexpr, RELU: tl.constexpr,
    PIXELS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """With channels last, the three taps of a kernel row are one run of 3 * IN values: a plain matrix product."""
    runs: tl.constexpr = (3 * IN + DEPTH - 1) // DEPTH
    index = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    y, x, k, n = index // width, index % width, tl.arange(0, DEPTH), tl.arange(0, PADDED)[None, :]
    result = tl.zeros((PIXELS, PADDED), tl.float32)
    for step in range(3 * runs):
        row, tap = y + (step // runs - 1), step % runs * DEPTH + k[None, :]
        along = (x - 1) * IN + tap
        inside = (row >= 0) & (row < height) & (along >= 0) & (along < width * IN) & (tap < 3 * IN)
        values = tl.load(source + row * width * IN + along, mask=inside, other=0.0)
        result = tl.dot(values, tl.load(weights + (step * DEPTH + k[:, None]) * PADDED + n), result)
    result += tl.load(bias + n, mask=n < OUT)
    tl.store(out + index * OUT + n, tl.maximum(result, 0.0) if RELU else result, mask=(y < height) & (n < OUT))


def run_net(features: Tensor, layers: list[Layer]) -> Tensor:
    _, height, width, _ = features.shape
    rooms = buffer(features, 2, height * width * max(len(layer.bias) for layer in layers), dtype=NET_DTYPE)
    for index, layer in enumerate(layers):
        out = rooms[index % 2, : height * width * len(layer.bias)].view(1, height, width, -1)
        common.launch(
            _convolve,
            (triton.cdiv(height * width, NET_PIXELS),),
            *(features, *layer, out, height, width),
            IN=features.shape[3],
            OUT=out.shape[3],
            PADDED=layer.weight.shape[2],
            RELU=layer is not layers[-1],
            PIXELS=NET_PIXELS,
            DEPTH=DEPTH,
            num_warps=NET_WARPS,
            num_stages=NET_STAGES,
        )
        features = out
    return features


@triton.jit
def _gate(logit: Value) -> Value:
    logit = logit.to(tl.float32)
    return logit * tl.rsqrt(1 + logit * logit)


@triton.jit
def _compose(
    base: Value, features: Value, verdict: Value, out: Value, height: Value, width: Value,
    SCALE: tl.constexpr, CHANNELS: tl.constexpr, VERDICTS: tl.constexpr,
) -> None:  # fmt: skip
    side: tl.constexpr = 2 * SCALE
    y, x, inside = tile(height, width, 4, 128)
    block, site, pixel = (
        y // side * (width // side) + x // side,
        y % side * side + x % side,
        y // SCALE % 2 * 2 + x // SCALE % 2,
    )
    verdict, details = verdict + block * VERDICTS, features + block * CHANNELS + (CUES + 4)
    change = tl.load(verdict + 4 * GATES + site, mask=inside).to(tl.float32)
    for k in tl.static_range((CHANNELS - CUES - 4) // (side * side)):
        detail = tl.load(details + k * side * side + site, mask=inside)
        change += (0.5 + 0.5 * _gate(tl.load(verdict + 4 * k + pixel, mask=inside))) * detail

    plain = tl.load(base + y * width + x, mask=inside)
    mismatch, slope = tl.zeros_like(plain), plain
    for k in tl.static_range(SCALE * SCALE):
        row, column = y // SCALE * SCALE + k // SCALE, x // SCALE * SCALE + k % SCALE
        mismatch += tl.load(details + row % side * side + column % side, mask=inside).to(tl.float32)
        slope -= tl.load(base + row * width + column, mask=inside) * (1 / (SCALE * SCALE))
    change += _gate(tl.load(verdict + 8 + pixel, mask=inside)) * mismatch * (1 / (SCALE * SCALE))
    picture = plain + _gate(tl.load(verdict + 12 + pixel, mask=inside)) * slope + change * (1 / GAIN)
    tl.store(out + y * width + x, clamp(picture, 0.0, 1.0), mask=inside)


def compose(base: Tensor, features: Tensor, verdict: Tensor) -> Tensor:
    (_, height, width), out = base.shape, buffer(base, *base.shape)
    common.launch(
        _compose,
        tiles(height, width, 4, 128),
        *(base, features, verdict, out, height, width),
        SCALE=height // (spec.BLOCK * features.shape[1]),
        CHANNELS=features.shape[3],
        VERDICTS=verdict.shape[3],
    )
    return out
