"""The net's 3x3 layers by Winograd's F(4x4, 3x3) (Lavin and Gray): a quarter of the multiplications, in float32."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from stream_sr.kernels.cpu import simd
from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import NATIVE, Typed, Vector, advance, load, pointer, scratch, splat, store
from stream_sr.kernels.cpu.tiles import Address, Array
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import Layer
from stream_sr.kernels.workspace import buffer

TILES = 12  # Of 4x4 outputs, side by side, per strip: their transforms and products stay in the first-level cache.
SPAN = 4 * TILES + 2  # The input columns of a strip.
_ONE_AXIS = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
WEIGHT_TRANSFORM = torch.kron(_ONE_AXIS, _ONE_AXIS)


def prepare_layer(layer: Layer) -> Layer:
    """Weights become (6, 6, in, out), with `out` padded to whole vectors."""
    taps = F.pad(layer.weight.permute(2, 3, 1, 0), (0, -len(layer.bias) % NATIVE))
    return Layer((WEIGHT_TRANSFORM @ taps.reshape(9, -1)).view(6, 6, *taps.shape[2:]), layer.bias)


@simd.primitive
def multiply(_: Any, left: Any, right: Any, out: Any, height: Any, depth: Any, width: Any, adjoint: Any) -> Typed:
    """(height, depth) times (depth, width), in panels whose sums fill up to three quarters of the vector registers.

    With `adjoint`, `left` is stored transposed and the product is added to `out`.
    """
    tall, inner, outer = height.literal_value, depth.literal_value, width.literal_value
    vectors = next(n for n in ((2, 1) if NATIVE == 16 else (3, 2, 1)) if outer // NATIVE % n == 0)
    rows = next(n for n in range(12 if NATIVE == 16 else 12 // vectors, 0, -1) if tall % n == 0)
    per_row, per_step = (1, tall) if adjoint.literal_value else (inner, 1)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        index = context.get_value_type(types.intp)

        def at(address: Any, row: Any, stride: int) -> Any:
            return builder.gep(address, [builder.mul(row, index(stride))])

        zero = ir.Constant(ir.VectorType(simd.FLOAT, NATIVE), None)
        places = {(row, k): index(row * outer + k * NATIVE) for row, k in np.ndindex(rows, vectors)}
        with (
            cgutils.for_range_slice(builder, index(0), index(outer), index(vectors * NATIVE)) as (column, _),
            cgutils.for_range_slice(builder, index(0), index(tall), index(rows)) as (top, _),
        ):
            corner = at(at(arguments[2], top, outer), column, 1)
            sums = {
                place: cgutils.alloca_once_value(
                    builder, simd.emit_load(builder, corner, offset, NATIVE) if adjoint.literal_value else zero
                )
                for place, offset in places.items()
            }
            with cgutils.for_range(builder, index(inner)) as loop:
                values = at(at(arguments[0], top, per_row), loop.index, per_step)
                start = at(at(arguments[1], loop.index, outer), column, 1)
                weights = [simd.emit_load(builder, start, index(k * NATIVE), NATIVE) for k in range(vectors)]
                for (row, k), running in sums.items():
                    value = simd.emit_splat(builder, builder.load(at(values, index(row), per_row)), NATIVE)
                    product = builder.fmul(value, weights[k], flags=("contract",))
                    builder.store(builder.fadd(builder.load(running), product, flags=("contract",)), running)
            for place, running in sums.items():
                simd.emit_store(builder, corner, places[place], builder.load(running))

    return types.void(left, right, out, height, depth, width, adjoint), emit


@helper
def spread(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector, out: Address, stride: int) -> None:
    """The input transform along one axis."""
    wide_even, wide_odd, even, odd = e - 4 * c, d - 4 * b, e - c, d - b
    store(out, 0, 4 * a + (wide_even - c))
    store(out, stride, wide_even + wide_odd)
    store(out, 2 * stride, wide_even - wide_odd)
    store(out, 3 * stride, even + 2 * odd)
    store(out, 4 * stride, even - 2 * odd)
    store(out, 5 * stride, (f - d) - 4 * odd)


@helper
def _collect(a: Vector, b: Vector, c: Vector, d: Vector, e: Vector, f: Vector) -> tuple[Vector, ...]:
    """The output transform along one axis."""
    even, odd, wide_even, wide_odd = b + c, b - c, d + e, d - e
    return a + even + wide_even, odd + 2 * wide_odd, even + 4 * wide_even, odd + 8 * wide_odd + f


@simd.primitive
def load_six(_: Any, address: Any, stride: Any, count: Any) -> Typed:
    lanes = types.UniTuple(simd.Lanes(count.literal_value), 6)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offsets = (builder.mul(arguments[1], arguments[1].type(k)) for k in range(6))
        return context.make_tuple(
            builder, lanes, [simd.emit_load(builder, arguments[0], at, count.literal_value) for at in offsets]
        )

    return lanes(address, types.intp, count), emit


@helper
def _row(start: Address, y: int, height: int, stride: int, outside: Address) -> Address:
    return advance(start, y * stride) if 0 <= y < height else outside


@cache
def _layer_kernel(inputs: int, outputs: int) -> Callable[..., None]:
    padded = outputs + -outputs % NATIVE
    in_lanes, out_lanes = (math.gcd(channels, NATIVE) for channels in (inputs, outputs))
    in_row, out_row, in_matrix, out_matrix = SPAN * inputs, 4 * TILES * outputs, TILES * inputs, TILES * padded
    in_rows, out_rows, in_matrices, out_matrices = 6 * in_row, 6 * out_row, 6 * in_matrix, 6 * out_matrix

    @kernel
    def run(turns: Turns, source: Array, weights: Array, bias: Array, floor: float, out: Array) -> None:
        height, width = source.shape[1], source.shape[2]
        for band in share(turns, (height + 3) // 4, 1):
            y = 4 * band
            rows, tiles, products, sums = (
                scratch(in_rows),
                scratch(in_matrices),
                scratch(out_matrices),
                scratch(out_rows),
            )
            zeros, nowhere = scratch(in_row), scratch(out_row)
            if y == 0 or y + 5 > height:
                for at in range(0, in_row, in_lanes):
                    store(zeros, at, splat(0, in_lanes))
            for x in range(0, width, 4 * TILES):
                # Down the columns, for all channels of the strip at once.
                start, stride = advance(pointer(source), (x - 1) * inputs), width * inputs
                r0, r1 = _row(start, y - 1, height, stride, zeros), _row(start, y, height, stride, zeros)
                r2, r3 = _row(start, y + 1, height, stride, zeros), _row(start, y + 2, height, stride, zeros)
                r4, r5 = _row(start, y + 3, height, stride, zeros), _row(start, y + 4, height, stride, zeros)
                begin, end = (x == 0) * inputs, min(SPAN, width + 1 - x) * inputs
                for at in range(0, in_row, in_lanes):
                    if begin <= at < end:
                        a, b, c = load(r0, at, in_lanes), load(r1, at, in_lanes), load(r2, at, in_lanes)
                        d, e, f = load(r3, at, in_lanes), load(r4, at, in_lanes), load(r5, at, in_lanes)
                    else:
                        a = b = c = d = e = f = splat(0, in_lanes)
                    spread(a, b, c, d, e, f, advance(rows, at), in_row)

                for i in range(6):
                    for tile in range(TILES):
                        for k in range(0, inputs, in_lanes):
                            a, b, c, d, e, f = load_six(
                                advance(rows, i * in_row + 4 * tile * inputs + k), inputs, in_lanes
                            )
                            spread(a, b, c, d, e, f, advance(tiles, tile * inputs + k), in_matrix)
                    for j in range(6):
                        matrix = advance(pointer(weights), (6 * i + j) * inputs * padded)
                        left, product = advance(tiles, j * in_matrix), advance(products, j * out_matrix)
                        multiply(left, matrix, product, TILES, inputs, padded, False)
                    for tile in range(TILES):
                        for k in range(0, outputs, out_lanes):
                            four = _collect(*load_six(advance(products, tile * padded + k), out_matrix, out_lanes))
                            for j in range(4):
                                store(sums, i * out_row + (4 * tile + j) * outputs + k, four[j])

                start, stride = advance(pointer(out), x * outputs), width * outputs
                r0, r1 = _row(start, y, height, stride, nowhere), _row(start, y + 1, height, stride, nowhere)
                r2, r3 = _row(start, y + 2, height, stride, nowhere), _row(start, y + 3, height, stride, nowhere)
                for column in range(min(4 * TILES, width - x)):
                    for k in range(0, outputs, out_lanes):
                        at, offset = column * outputs + k, load(pointer(bias), k, out_lanes)
                        four = _collect(*load_six(advance(sums, at), out_row, out_lanes))
                        store(r0, at, max(four[0] + offset, floor))
                        store(r1, at, max(four[1] + offset, floor))
                        store(r2, at, max(four[2] + offset, floor))
                        store(r3, at, max(four[3] + offset, floor))

    return run


def convolve(source: Tensor, layer: Layer, *, relu: bool, out: Tensor) -> Tensor:
    _layer_kernel(source.shape[3], len(layer.bias))(source, *layer, 0.0 if relu else -1e30, out)
    return out


def run_net(features: Tensor, layers: list[Layer]) -> Tensor:
    _, height, width, _ = features.shape
    rooms = buffer(features, 2, height * width * max(len(layer.bias) for layer in layers))
    for index, layer in enumerate(layers):
        out = rooms[index % 2, : height * width * len(layer.bias)].view(1, height, width, -1)
        features = convolve(features, layer, relu=layer is not layers[-1], out=out)
    return features
