"""How threads share out a cell's pixels, and means over them."""

import triton
import triton.language as tl

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import BLOCK, CELL, THREADS, Value


def pixels_per_thread(scale: int) -> int:
    """Each way. Past 4x4 output sites, a thread runs out of registers, and its kernel takes a minute to compile."""
    return 4 // scale


def cell_grid(rows: int, columns: int, pixels: int = spec.BLOCK) -> tuple[int, int]:
    return common.tiles(rows, columns, 1, THREADS.value * pixels**2 // spec.CELL**2)


@triton.jit
def cell_place(columns: Value, PIXELS: tl.constexpr = BLOCK) -> Value:
    """On a `cell_grid`, threads in a row share a cell, block by block: its row and column, and their first pixels.

    Threads past the last cell repeat it, and store the same values again.
    """
    pixel = (tl.program_id(0) * THREADS + tl.arange(0, THREADS)) * (PIXELS * PIXELS)
    row, column = tl.program_id(1), tl.minimum(pixel >> 4, columns - 1)
    return row, column, row * CELL + (pixel >> 2 & 2) + (pixel >> 1 & 1), column * CELL + (pixel >> 1 & 2) + (pixel & 1)


@triton.jit
def thread_mean(value: Value, COUNT: tl.constexpr) -> Value:
    """Over each COUNT threads in a row, for all of them."""
    total = tl.sum(tl.reshape(value, (THREADS // COUNT, COUNT)), 1, keep_dims=True)
    return tl.reshape(tl.broadcast_to(total, (THREADS // COUNT, COUNT)), (THREADS,)) * (1 / COUNT)


@triton.jit
def cell_mean(first: Value, second: Value) -> Value:
    """Of the products of two runs, which hold a value for each of the thread's pixels."""
    total = first[0] * second[0]
    for k in tl.static_range(1, len(first)):
        total += first[k] * second[k]
    return thread_mean(total, CELL * CELL // len(first)) * (1 / len(first))


@triton.jit
def of_pixel(run: Value, ROW: tl.constexpr, COLUMN: tl.constexpr, SCALE: tl.constexpr) -> Value:
    """From a value for each pixel of a block, or for a lone pixel, that of the one which holds this output site."""
    return run[ROW // SCALE * BLOCK + COLUMN // SCALE]
