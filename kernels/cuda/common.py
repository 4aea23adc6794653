"""What the Triton kernels share: launching, constants and reads that repeat an image's edge."""

from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from stream_sr.errors import DeviceError
from stream_sr.kernels import spec

NET_DTYPE = torch.float16
CELL, BLOCK = tl.constexpr(spec.CELL), tl.constexpr(spec.BLOCK)
THREADS = tl.constexpr(64)  # In a program, unless its launch says otherwise.
Value: TypeAlias = tl.tensor  # Inside a kernel: a pointer, a scalar, a block, or a tuple of them.

# One build serves every size: a new size waits for no compiler, and runs the code that the self-check passed.
any_size = triton.jit(do_not_specialize=["height", "width"])


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if any(isinstance(value, Tensor) and value.numel() >= 2**31 for value in arguments):
        raise DeviceError("the frame is too large for the GPU kernels' 32-bit indices; use a smaller scale or the cpu.")
    kernel[grid](*arguments, **{"num_warps": THREADS.value // 32, "enable_fp_fusion": True} | constants)


def tiles(height: int, width: int, rows: int = 1, columns: int = THREADS.value) -> tuple[int, int]:
    return -(-width // columns), -(-height // rows)


@triton.jit
def place(width: Value, ROWS: tl.constexpr = 1) -> Value:
    """Each thread's first row and its column on a grid from `tiles`, and whether that column is inside."""
    x = tl.program_id(0) * THREADS + tl.arange(0, THREADS)
    return tl.program_id(1) * ROWS + tl.zeros_like(x), x, x < width


@triton.jit
def clamp(value: Value, low: Value, high: Value) -> Value:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def read(image: Value, y: Value, x: Value, height: Value, width: Value) -> Value:
    return tl.load(image + clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1))


@triton.jit
def split(value: Value) -> Value:
    whole = tl.floor(value)
    return whole.to(tl.int32), value - whole
