"""`run_net` with gradients, for training on a CPU: Winograd's transforms run backwards too."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import NATIVE, Vector, advance, load, pointer, scratch, splat, store
from stream_sr.kernels.cpu.tiles import Address, Array
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.cpu.winograd import (
    SPAN,
    TILES,
    WEIGHT_TRANSFORM,
    convolve,
    load_six,
    multiply,
    prepare_layer,
    spread,
)
from stream_sr.kernels.spec import Layer

# What `winograd.spread` and `_scatter` compute, as matrices.
SPREAD = torch.tensor([
    [4.0, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
])  # fmt: skip
SCATTER = torch.tensor([[1.0, 0, 0, 0], [1, 1, 1, 1], [1, -1, 1, -1], [1, 2, 4, 8], [1, -2, 4, -8], [0, 0, 0, 1]])


@helper
def _scatter(a: Vector, b: Vector, c: Vector, d: Vector, out: Address, stride: int) -> None:
    """The adjoint of the output transform along one axis."""
    even, odd, wide_even, wide_odd = a + c, b + d, a + 4 * c, 2 * b + 8 * d
    store(out, 0, a)
    store(out, stride, even + odd)
    store(out, 2 * stride, even - odd)
    store(out, 3 * stride, wide_even + wide_odd)
    store(out, 4 * stride, wide_even - wide_odd)
    store(out, 5 * stride, d)


@helper
def _mix_rows(source: Address, stride: int, factors: Address, rows: int, length: int, out: Address) -> None:
    for at in range(0, length, 8):
        mixed = splat(0, 8)
        for row in range(rows):
            mixed = mixed + factors[row] * load(source, row * stride + at, 8)
        store(out, at, mixed)


@cache
def _weight_kernel(inputs: int, outputs: int) -> Callable[..., None]:
    lanes, in_row, out_row = math.gcd(inputs, NATIVE), SPAN * inputs, 4 * TILES * outputs
    in_matrix, out_matrix = TILES * inputs, TILES * outputs
    in_matrices, out_matrices = 6 * in_matrix, 6 * out_matrix

    @kernel
    def run(turns: Turns, source: Array, slope: Array, down: Array, up: Array, out: Array) -> None:
        """Each turn takes one row of the transform, so the sums need no lock and do not depend on the threads."""
        row, slope_row, tiles, slopes = scratch(in_row), scratch(out_row), scratch(in_matrices), scratch(out_matrices)
        height, width = slope.shape[1], slope.shape[2]
        for i in share(turns, 6, 1):
            for y in range(0, height, 4):
                for x in range(0, width, 4 * TILES):
                    start = advance(pointer(source), (y * (width + 2) + x) * inputs)
                    _mix_rows(start, (width + 2) * inputs, advance(pointer(down), 6 * i), 6, in_row, row)
                    start = advance(pointer(slope), (y * width + x) * outputs)
                    _mix_rows(start, width * outputs, advance(pointer(up), 4 * i), 4, out_row, slope_row)
                    for tile in range(TILES):
                        for k in range(0, inputs, lanes):
                            a, b, c, d, e, f = load_six(advance(row, 4 * tile * inputs + k), inputs, lanes)
                            spread(a, b, c, d, e, f, advance(tiles, tile * inputs + k), in_matrix)
                        for k in range(0, outputs, NATIVE):
                            p = advance(slope_row, 4 * tile * outputs + k)
                            g, h = load(p, 0, NATIVE), load(p, outputs, NATIVE)
                            m, n = load(p, 2 * outputs, NATIVE), load(p, 3 * outputs, NATIVE)
                            _scatter(g, h, m, n, advance(slopes, tile * outputs + k), out_matrix)
                    for j in range(6):
                        left, right = advance(tiles, j * in_matrix), advance(slopes, j * out_matrix)
                        sums = advance(pointer(out), (6 * i + j) * inputs * outputs)
                        multiply(left, right, sums, inputs, TILES, outputs, True)

    return run


def _weight_gradient(source: Tensor, slope: Tensor) -> Tensor:
    _, height, width, outputs = slope.shape
    below, beside = -height % 4, -width % (4 * TILES)
    source = F.pad(source, (0, 0, 1, 1 + beside, 1, 1 + below))
    if any(padding := (0, -outputs % NATIVE, 0, beside, 0, below)):
        slope = F.pad(slope, padding)
    sums = slope.new_zeros(36, source.shape[3], slope.shape[3])
    _weight_kernel(*sums.shape[1:])(source, slope, SPREAD, SCATTER, sums)
    return (WEIGHT_TRANSFORM.T @ sums.flatten(1)).view(3, 3, *sums.shape[1:]).permute(3, 2, 0, 1)[:outputs]


def _convolve(source: Tensor, layer: Layer, *, relu: bool) -> Tensor:
    out = source.new_empty(*source.shape[:3], len(layer.bias))
    return convolve(source, prepare_layer(layer), relu=relu, out=out)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, source: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        out = _convolve(source, Layer(weight, bias), relu=relu)
        context.save_for_backward(source, weight, out if relu else None)
        return out

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        source, weight, rectified = context.saved_tensors
        if rectified is not None:
            slope = torch.ops.aten.threshold_backward(slope, rectified, 0)
        mirrored = Layer(weight.transpose(0, 1).flip(2, 3), weight.new_zeros(weight.shape[1]))
        onward = _convolve(slope, mirrored, relu=False) if context.needs_input_grad[0] else None
        return onward, _weight_gradient(source, slope), slope.sum((0, 1, 2)), None


def run_net(features: Tensor, layers: list[Layer]) -> Tensor:
    """`reference.run_net` for one picture, on plain layers. It is quickest on a width that divides by 4 * TILES."""
    for layer in layers:
        features = _Convolution.apply(features, *layer, layer is not layers[-1])
    return features
