"""Patches: a few rows and columns of an image for each thread, as `patch[row][column]`, held in its registers.

Neighbouring results then share their loads and their addresses, which cost more than the arithmetic does.
"""

import triton
import triton.language as tl

from stream_sr.kernels.cuda.common import Value, clamp, split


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
