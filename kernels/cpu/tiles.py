"""Reading and writing small rectangles of an image, safely at its edges."""

from typing import Any

import numpy as np

from stream_sr.kernels.cpu.jit import helper
from stream_sr.kernels.cpu.simd import Vector, advance, lane, load_tile, pointer, store, total

Address = Any
Plane = tuple[Address, int, int]  # An image's address, height and width. Unlike an array it needs no reference count.
Array = Any
f32: Any = np.float32  # Unless told, numba computes scalars in float64.
to_int: Any = np.intp  # Rounds towards zero in one instruction, where `int` and `math.trunc` are calls.


@helper
def plane(image: Array) -> Plane:
    return pointer(image), image.shape[-2], image.shape[-1]


@helper
def clamp(value: Any, low: Any, high: Any) -> Any:
    return min(max(value, low), high)


@helper
def patch(image: Plane, y: int, x: int, rows: int, columns: int, spare: Address) -> tuple[Address, int]:
    """The address and row stride of a rectangle. One that crosses an edge is copied to `spare`, the edge repeated."""
    start, height, width = image
    if y >= 0 and x >= 0 and y <= height - rows and x <= width - columns:
        return advance(start, y * width + x), width
    for row in range(rows):
        line = clamp(y + row, 0, height - 1) * width
        for column in range(columns):
            spare[row * columns + column] = start[line + clamp(x + column, 0, width - 1)]
    return spare, columns


@helper
def store_some(address: Address, offset: int, vector: Vector, lanes: int, room: int) -> None:
    """Store as many of a vector's `lanes` as there is `room` for."""
    if room >= lanes:
        store(address, offset, vector)
    else:
        for index in range(room):
            address[offset + index] = lane(vector, index)


@helper
def split(value: float) -> tuple[int, float]:
    """The whole part, rounded down, and the fraction."""
    whole = np.floor(value)
    return to_int(whole), f32(value - whole)


@helper
def cell(address: Address, offset: int, stride: int) -> Vector:
    return load_tile(address, offset, stride, 4, 4)


@helper
def cell_mean(values: Vector) -> float:
    return total(values) * f32(1 / 16)


@helper
def bilinear_square(address: Address, stride: int, down: float, across: float, side: int) -> Vector:
    """From a patch that is one pixel larger, moved by fractions of a pixel."""
    top, bottom = load_tile(address, 0, stride, side, side), load_tile(address, stride, stride, side, side)
    top = top + across * (load_tile(address, 1, stride, side, side) - top)
    bottom = bottom + across * (load_tile(address, stride + 1, stride, side, side) - bottom)
    return top + down * (bottom - top)


@helper
def moved_square(image: Plane, y: int, x: int, dy: float, dx: float, side: int, spare: Address) -> Vector:
    (whole_y, down), (whole_x, across) = split(dy), split(dx)
    address, stride = patch(image, y + whole_y, x + whole_x, side + 1, side + 1, spare)
    return bilinear_square(address, stride, down, across, side)
