"""What the Triton kernels share: launching, constants and reads that repeat an image's edge."""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from stream_sr.errors import DeviceError
from stream_sr.kernels import spec

NET_DTYPE = torch.float16
CELL = tl.constexpr(spec.CELL)
Value: TypeAlias = tl.tensor  # Inside a kernel: a pointer, a scalar, a block, or a tuple of them.


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if any(isinstance(value, Tensor) and value.numel() >= 2**31 for value in arguments):
        raise DeviceError("the frame is too large for the GPU kernels' 32-bit indices; use a smaller scale or the cpu.")
    kernel[grid](*arguments, **constants)


def tiles(height: int, width: int, rows: int, columns: int) -> tuple[int, int]:
    return -(-width // columns), -(-height // rows)


@triton.jit
def tile(height: Value, width: Value, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> Value:
    """This program's rows and columns on a grid from `tiles`, and which of them are inside."""
    y = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    x = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return y, x, (y < height) & (x < width)


@triton.jit
def clamp(value: Value, low: Value, high: Value) -> Value:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def read(image: Value, y: Value, x: Value, height: Value, width: Value) -> Value:
    return tl.load(image + (clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1)))


@triton.jit
def split(value: Value) -> Value:
    whole = tl.floor(value)
    return whole.to(tl.int32), value - whole


@triton.jit
def read_moved(image: Value, y: Value, x: Value, dy: Value, dx: Value, height: Value, width: Value) -> Value:
    """Bilinear, at whole positions plus real offsets."""
    whole_y, down = split(dy)
    whole_x, across = split(dx)
    y, x = y + whole_y, x + whole_x
    top, bottom = read(image, y, x, height, width), read(image, y + 1, x, height, width)
    top += across * (read(image, y, x + 1, height, width) - top)
    bottom += across * (read(image, y + 1, x + 1, height, width) - bottom)
    return top + down * (bottom - top)


@triton.jit
def gradients(image: Value, y: Value, x: Value, height: Value, width: Value) -> Value:
    gy = read(image, y + 1, x, height, width) - read(image, y - 1, x, height, width)
    gx = read(image, y, x + 1, height, width) - read(image, y, x - 1, height, width)
    return gy * 0.5, gx * 0.5


@triton.jit
def cell_mean(values: Value) -> Value:
    """Over axis 1, which holds a cell's pixels."""
    return tl.sum(values, 1, keep_dims=True) * (1 / (CELL * CELL))
