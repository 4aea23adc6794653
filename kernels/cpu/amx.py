"""The net's layers on Intel's matrix tiles (AMX), in the bfloat16 that it was trained in.

Activations are kept with a border of zeros, channels last. The three taps of a kernel row are then one run of values,
and a layer is a plain matrix product with no test for an edge.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from stream_sr.kernels.cpu import simd
from stream_sr.kernels.cpu.jit import kernel
from stream_sr.kernels.cpu.simd import Typed, advance, load, pointer, scratch, store
from stream_sr.kernels.cpu.tiles import Array
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.spec import Layer
from stream_sr.kernels.workspace import buffer

PANEL = 32  # Pixels, output channels and depth of one step: two by two tiles of sums.
PANEL_ROOM = PANEL * PANEL
BYTE, WORD = ir.IntType(8), ir.IntType(64)
# Palette 1, and eight tiles of 16 rows of 64 bytes.
CONFIGURATION = torch.tensor([1] + [0] * 15 + [64, 0] * 8 + [0] * 16 + [16] * 8 + [0] * 8, dtype=torch.uint8)


def available() -> bool:
    """Whether the CPU has tiles and Linux grants them: arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)."""
    has_tiles = sys.platform == "linux" and binding.get_host_cpu_features().get("amx-bf16", False)
    return bool(has_tiles and ctypes.CDLL(None).syscall(*map(ctypes.c_long, (158, 0x1023, 18))) == 0)


def prepare_layer(layer: Layer) -> Layer:
    """Weights become whole tiles in the order that they are used, each 16 pairs of depths by 16 output channels."""
    weight = layer.weight.permute(2, 3, 1, 0).flatten(1, 2)
    weight = F.pad(weight, (0, -weight.shape[2] % PANEL, 0, -weight.shape[1] % PANEL)).bfloat16()
    tiles = weight.reshape(-1, 16, 2, weight.shape[2] // PANEL, 2, 16).permute(3, 0, 4, 1, 5, 2)
    return Layer(tiles.contiguous().view(torch.int16).clone(), layer.bias)


def _tile_call(builder: Any, name: str, *arguments: Any) -> None:
    """Plain integers name tiles."""
    values = [BYTE(value) if isinstance(value, int) else value for value in arguments]
    values = [builder.bitcast(v, BYTE.as_pointer()) if isinstance(v.type, ir.PointerType) else v for v in values]
    signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}"), values)


@simd.primitive
def _configure(_: Any, configuration: Any) -> Typed:
    return types.void(configuration), lambda c, b, s, a: _tile_call(b, "ldtilecfg", a[0])


@simd.primitive
def _release(_: Any) -> Typed:
    return types.void(), lambda c, b, s, a: _tile_call(b, "tilerelease")


@simd.primitive
def _multiply(_: Any, source: Any, row_stride: Any, channels: Any, weights: Any, sums: Any) -> Typed:
    """Sums (PANEL pixels, PANEL channels) over three rows of taps, of which `source` is the first."""
    inputs = channels.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, stride, _, next_weights, out = arguments
        for tile in range(4):
            _tile_call(builder, "tilezero", tile)
        for _ in range(3):
            for depth in range(0, 3 * inputs, PANEL):
                for half in range(2):
                    pixels = builder.gep(start, [WORD(depth + 16 * half * inputs)])
                    _tile_call(builder, "tileloadd64", 4 + half, pixels, WORD(2 * inputs))
                    _tile_call(builder, "tileloadd64", 6 + half, next_weights, WORD(64))
                    next_weights = builder.gep(next_weights, [WORD(PANEL_ROOM // 2)])
                for tile in range(4):
                    _tile_call(builder, "tdpbf16ps", tile, 4 + tile // 2, 6 + tile % 2)
            start = builder.gep(start, [stride])
        for tile in range(4):
            corner = builder.gep(out, [WORD(16 * (tile // 2 * PANEL + tile % 2))])
            _tile_call(builder, "tilestored64", tile, corner, WORD(4 * PANEL))

    return types.void(source, types.intp, channels, weights, sums), emit


@simd.primitive
def _store_bfloat16(_: Any, address: Any, offset: Any, vector: Any) -> Typed:
    whole, half = (ir.VectorType(ir.IntType(bits), vector.count) for bits in (32, 16))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rounded = builder.add(builder.bitcast(arguments[2], whole), ir.Constant(whole, 0x8000))
        upper = builder.trunc(builder.lshr(rounded, ir.Constant(whole, 16)), half)
        builder.store(upper, builder.bitcast(builder.gep(arguments[0], [arguments[1]]), half.as_pointer()), align=2)

    return types.void(address, types.intp, vector), emit


@kernel
def _narrow(turns: Turns, features: Array, out: Array) -> None:
    _, height, width, channels = features.shape
    for y in share(turns, height, 8):
        source, target = pointer(features[0, y]), pointer(out[y + 1, 1])
        whole = width * channels // 16 * 16
        for at in range(0, whole, 16):
            _store_bfloat16(target, at, load(source, at, 16))
        for at in range(whole, width * channels):
            _store_bfloat16(target, at, load(source, at, 1))


@cache
def _layer_kernel(inputs: int, outputs: int, last: bool) -> Callable[..., None]:
    lanes = 16 if outputs % 16 == 0 else 8

    @kernel
    def run(turns: Turns, configuration: Array, source: Array, weights: Array, bias: Array, out: Array) -> None:
        width, sums = source.shape[1] - 1, scratch(PANEL_ROOM)
        _configure(pointer(configuration))
        for y in share(turns, source.shape[0] - 2, 4):
            for x in range(0, width, PANEL):
                pixels = advance(pointer(source), (y * (width + 1) + x) * inputs)
                target = advance(pointer(out), (y * width + x if last else (y + 1) * (width + 1) + x + 1) * outputs)
                for first in range(0, outputs, PANEL):
                    _multiply(pixels, (width + 1) * inputs, inputs, pointer(weights[first // PANEL]), sums)
                    for k in range(first, min(first + PANEL, outputs), lanes):
                        offset = load(pointer(bias), k, lanes)
                        for pixel in range(min(PANEL, width - x)):
                            value = load(sums, pixel * PANEL + k - first, lanes) + offset
                            if last:
                                store(target, pixel * outputs + k, value)
                            else:
                                _store_bfloat16(target, pixel * outputs + k, max(value, 0))
        _release()

    return run


def _bordered(room: Tensor, height: int, width: int, channels: int) -> Tensor:
    """(height + 2, width + 1, channels): one column of zeros serves both sides. The last panel reads past its end."""
    size, values = (height + 2) * (width + 1) * channels, room.numpy()
    image = values[:size].reshape(height + 2, width + 1, channels)
    image[0] = image[-1] = image[:, 0] = values[size : size + 2 * PANEL * channels] = 0
    return torch.from_numpy(image)


def run_net(features: Tensor, layers: list[Layer]) -> Tensor:
    _, height, width, channels = features.shape
    widest = max(channels, *(len(layer.bias) for layer in layers))
    rooms = [buffer(features, ((height + 2) * (width + 1) + 2 * PANEL) * widest, dtype=torch.int16) for _ in range(2)]
    values = _bordered(rooms[1], height, width, channels)
    _narrow(features, values)
    for index, layer in enumerate(layers):
        outputs, last = len(layer.bias), layer is layers[-1]
        out = (
            buffer(features, 1, height, width, outputs) if last else _bordered(rooms[index % 2], height, width, outputs)
        )
        _layer_kernel(values.shape[2], outputs, last)(CONFIGURATION, values, *layer, out)
        values = out
    return values
