"""Enlargement and packing, row by row; see `reference.planes`."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from stream_sr.kernels.cpu.jit import helper, kernel
from stream_sr.kernels.cpu.simd import advance, load, order, permute, pointer, scratch, splat, store
from stream_sr.kernels.cpu.tiles import Array, clamp, f32, patch, store_some
from stream_sr.kernels.cpu.turns import Turns, share
from stream_sr.kernels.workspace import buffer

SEGMENT = 256  # Input pixels of a row that are enlarged at a time, on the stack.


@cache
def _enlarge_kernel(scale: int) -> Callable[..., None]:
    lanes, repeated = 8 * scale, order(np.arange(8).repeat(scale))
    line_room, taps_room, patch_room = (SEGMENT + 8) * scale, 5 * lanes, 5 * (SEGMENT + 8)

    @kernel
    def run(turns: Turns, planes: Array, taps: Array, out: Array) -> None:
        height, width = planes.shape[1], planes.shape[2]
        for row in share(turns, planes.shape[0] * height, 8):
            index, y = divmod(row, height)
            line, across, spare = scratch(line_room), scratch(taps_room), scratch(patch_room)
            for k in range(taps_room):
                across[k] = taps[1, k % scale, k // lanes]
            start = advance(pointer(planes), index * height * width)
            for phase in range(scale):
                down = advance(pointer(taps), 5 * phase)
                a, b, c, d, e = down[0], down[1], down[2], down[3], down[4]
                target = advance(pointer(out), (row * scale + phase) * width * scale)
                for left in range(0, width, SEGMENT):
                    count = min(SEGMENT, width - left)
                    # Repeating each pixel `scale` times lets every lane of the second pass have its own taps.
                    for x in range(0, count + 4, 8):
                        p, stride = patch((start, height, width), y - 2, left + x - 2, 5, 8, spare)
                        value = a * load(p, 0, 8) + b * load(p, stride, 8) + c * load(p, 2 * stride, 8)
                        value = value + d * load(p, 3 * stride, 8) + e * load(p, 4 * stride, 8)
                        store(line, x * scale, permute(value, repeated))
                    for x in range(0, count, 8):
                        result = splat(0, lanes)
                        for k in range(5):
                            result = result + load(across, k * lanes, lanes) * load(line, (x + k) * scale, lanes)
                        store_some(target, (left + x) * scale, result, lanes, (count - x) * scale)

    return run


def enlarge(planes: Tensor, taps: Tensor) -> Tensor:
    (count, height, width), scale = planes.shape, taps.shape[1]
    out = buffer(planes, count, height * scale, width * scale)
    _enlarge_kernel(scale)(planes, taps, out)
    return out


@cache
def _pack_kernel(integer: bool, interleaved: bool) -> Callable[..., None]:
    @kernel
    def run(
        turns: Turns, planes: Array, luma: Array, lift: float, peak: int, shape: Array, strides: Array, out: Array
    ) -> None:
        size, width = planes.shape[1] * planes.shape[2], shape[2]
        for row in share(turns, shape[1], 16):
            y, gain, top = row, f32(lift), f32(peak)
            source, added = advance(pointer(planes), y * planes.shape[2]), advance(pointer(luma), y * luma.shape[2])
            target = advance(pointer(out), y * strides[1])
            if interleaved:
                for x in range(width):
                    for k in range(3):
                        value = _unit(source[k * size + x] + gain * added[x])
                        target[3 * x + k] = np.int32(value * top + f32(0.5)) if integer else value
            else:
                for _ in range(shape[0]):
                    for x in range(width):
                        value = _unit(source[x] + gain * added[x])
                        target[x] = np.int32(value * top + f32(0.5)) if integer else value
                    source, target = advance(source, size), advance(target, strides[0])

    return run


@helper
def _unit(value: float) -> float:
    return clamp(value, f32(0), f32(1))


def pack(planes: Tensor, luma: Tensor | None, peak: int, out: Tensor) -> Tensor:
    """`out` is planar or has three interleaved channels; its rows may be padded."""
    if out.is_floating_point() and out.dtype != torch.float32:
        return out.copy_(pack(planes, luma, peak, buffer(planes, *out.shape)))
    run = _pack_kernel(not out.is_floating_point(), len(out) == 3 and out.stride(2) == 3)
    added = (planes, 0.0) if luma is None else (luma, 1.0)
    run(planes, *added, peak, tuple(out.shape), out.stride(), out.as_strided((1,), (1,)))
    return out


@kernel
def _unpack(turns: Turns, stored: Array, strides: Array, gain: float, out: Array) -> None:
    count, height, width = out.shape
    for y in share(turns, height, 32):
        for index in range(count):
            source = advance(pointer(stored), index * strides[0] + y * strides[1])
            target, unit = advance(pointer(out), (index * height + y) * width), f32(gain)
            if strides[2] == 1:
                for x in range(width):
                    target[x] = _unit(f32(source[x]) * unit)
            else:
                for x in range(width):
                    target[x] = _unit(f32(source[x * strides[2]]) * unit)


def unpack(stored: Tensor, peak: int) -> Tensor:
    """Floats must be finite: `frames` checks those on the host."""
    stored = stored.float() if stored.is_floating_point() else stored
    out = buffer(stored, *stored.shape)
    _unpack(stored.as_strided((1,), (1,)), stored.stride(), 1 / peak, out)
    return out


@kernel
def _split_luma(turns: Turns, colours: Array, weights: Array, out: Array) -> None:
    for y in share(turns, out.shape[1], 32):
        first, second, third, luma = colours[0, y], colours[1, y], colours[2, y], out[0, y]
        for x in range(len(luma)):
            luma[x] = f32(weights[0]) * first[x] + f32(weights[1]) * second[x] + f32(weights[2]) * third[x]
        for line in (first, second, third):
            for x in range(len(luma)):
                line[x] -= luma[x]


def split_luma(colours: Tensor, weights: tuple[float, float, float]) -> Tensor:
    out = buffer(colours, 1, *colours.shape[1:])
    _split_luma(colours, weights, out)
    return out


def copy(sources: list[Tensor], outs: list[Tensor]) -> None:
    """On this thread alone: torch would wait for all of its own."""
    for source, out in zip(sources, outs, strict=True):
        np.copyto(out.numpy(), source.numpy())
