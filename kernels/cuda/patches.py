"""Patches: a few rows and columns of an image for each thread, as `patch[row][column]`, held in its registers.

Neighbouring results then share their loads and their addresses, which cost more than the arithmetic does.
"""

import triton
import triton.language as tl

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import BLOCK, CELL, THREADS, Value, clamp, split

LONGEST_RUN_BITS = tl.constexpr(6)


@triton.jit
def read_patch(
    image: Value, y: Value, x: Value, height: Value, width: Value, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> Value:
    columns = ()  # type: tuple
    for j in tl.static_range(COLUMNS):
        columns += (clamp(x + j, 0, width - 1),)
    patch = ()  # type: tuple
    for i in tl.static_range(ROWS):
        row = image + clamp(y + i, 0, height - 1) * width
        patch += ([tl.load(row + column) for column in columns],)
    return patch


@triton.jit
def filter_across(patch: Value, taps: Value) -> Value:
    """At every column where the taps fit."""
    result = ()  # type: tuple
    for i in tl.static_range(len(patch)):
        line = ()  # type: tuple
        for j in tl.static_range(len(patch[0]) - len(taps) + 1):
            total = patch[i][j] * taps[0]
            for k in tl.static_range(1, len(taps)):
                total += patch[i][j + k] * taps[k]
            line += (total,)
        result += (line,)
    return result


@triton.jit
def transpose(patch: Value) -> Value:
    result = ()  # type: tuple
    for j in tl.static_range(len(patch[0])):
        result += ([line[j] for line in patch],)
    return result


@triton.jit
def filter_down(patch: Value, taps: Value) -> Value:
    return transpose(filter_across(transpose(patch), taps))


@triton.jit
def filter_both(patch: Value, down: Value, across: Value) -> Value:
    return filter_down(filter_across(patch, across), down)


@triton.jit
def inner(patch: Value) -> Value:
    """Without its outermost rows and columns."""
    return [line[1 : len(line) - 1] for line in patch[1 : len(patch) - 1]]


@triton.jit
def take_contrast(patch: Value) -> Value:
    """Each inner pixel, less the mean of the nine round it."""
    sums = filter_both(patch, (1, 1, 1), (1, 1, 1))
    result = ()  # type: tuple
    for i in tl.static_range(len(sums)):
        line = ()  # type: tuple
        for j in tl.static_range(len(sums)):
            line += (patch[i + 1][j + 1] - sums[i][j] * (1 / 9),)
        result += (line,)
    return result


@triton.jit
def read_moved(
    image: Value, y: Value, x: Value, dy: Value, dx: Value, height: Value, width: Value, SIDE: tl.constexpr
) -> Value:
    """Bilinear, at whole positions plus real offsets."""
    whole_y, down = split(dy)
    whole_x, across = split(dx)
    patch = read_patch(image, y + whole_y, x + whole_x, height, width, SIDE + 1, SIDE + 1)
    return filter_both(patch, (1 - down, down), (1 - across, across))


@triton.jit
def pool(patch: Value, SIDE: tl.constexpr) -> Value:
    """The mean of each square of this side, as a flat run."""
    means = ()  # type: tuple
    for i in tl.static_range(0, len(patch), SIDE):
        for j in tl.static_range(0, len(patch), SIDE):
            total = -0.0  # Adding to this zero costs no instruction.
            for down in tl.static_range(SIDE):
                for across in tl.static_range(SIDE):
                    total += patch[i + down][j + across]
            means += (total * (1 / (SIDE * SIDE)),)
    return means


@triton.jit
def flatten(patch: Value) -> Value:
    return pool(patch, 1)


@triton.jit
def minus(first: Value, second: Value, offset: Value) -> Value:
    """For two runs: first - second - offset."""
    result = ()  # type: tuple
    for k in tl.static_range(len(first)):
        result += (first[k] - second[k] - offset,)
    return result


@triton.jit
def of_pixel(run: Value, ROW: tl.constexpr, COLUMN: tl.constexpr, SCALE: tl.constexpr) -> Value:
    """From a value for each pixel of a block, or for a lone pixel, that of the one which holds this output site."""
    return run[ROW // SCALE * BLOCK + COLUMN // SCALE]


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
def write_run(first: Value, run: Value, inside: Value) -> None:
    """Stores each thread's values side by side. As one block, they go out in whole vectors."""
    count: tl.constexpr = len(run)
    k = tl.arange(0, triton.next_power_of_2(count))[None, :]
    parts = [value.to(first.dtype.element_ty) for value in run]  # type: Value
    for bit in tl.static_range(LONGEST_RUN_BITS - 1, -1, -1):
        if 1 << bit < count:
            pairs = ()  # type: tuple
            for i in tl.static_range(1 << bit):
                pairs += (tl.join(parts[i], parts[(i + (1 << bit)) % len(parts)]),)
            parts = pairs
    tl.store(first[:, None] + k, tl.reshape(parts[0], (THREADS, k.shape[1])), mask=inside[:, None] & (k < count))


@triton.jit
def read_run(first: Value, inside: Value, COUNT: tl.constexpr) -> Value:
    """The reverse of `write_run`, in float32. Triton would spread a load of over 128 bits across threads."""
    piece: tl.constexpr = min(COUNT & -COUNT, 128 // first.dtype.element_ty.primitive_bitwidth)
    run = ()  # type: tuple
    for start in tl.static_range(0, COUNT, piece):
        parts = [tl.load(first[:, None] + start + tl.arange(0, piece)[None, :], mask=inside[:, None], other=0.0)]
        for bit in tl.static_range(LONGEST_RUN_BITS):
            if 1 << bit < piece:
                halves = [tl.split(tl.reshape(part, (THREADS, part.shape[1] // 2, 2))) for part in parts]
                parts = [pair[0] for pair in halves] + [pair[1] for pair in halves]
        for i in tl.static_range(piece):
            run += (tl.reshape(parts[i], (THREADS,)).to(tl.float32),)
    return run
