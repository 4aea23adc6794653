"""Unpacking, enlargement and packing; see `reference.planes`."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import Value, any_size, clamp, place, tiles
from stream_sr.kernels.cuda.patches import filter_across, filter_down, read_patch
from stream_sr.kernels.cuda.runs import write_run
from stream_sr.kernels.workspace import buffer

ROWS = tl.constexpr(4)  # For each thread.


@triton.jit
def _taps(first: Value) -> Value:
    return [tl.load(first + k) for k in (0, 1, 2, 3, 4)]


@any_size
def _enlarge(planes: Value, taps: Value, out: Value, height: Value, width: Value, SCALE: tl.constexpr) -> None:
    y, x, inside = place(width, ROWS)
    near = read_patch(planes + tl.program_id(2) * height * width, y - 2, x - 2, height, width, ROWS + 4, 5)
    out += ((tl.program_id(2) * height + y) * width * SCALE + x) * SCALE
    columns = ()  # type: tuple
    for phase in tl.static_range(SCALE):
        columns += (filter_across(near, _taps(taps + (SCALE + phase) * 5)),)
    for phase in tl.static_range(SCALE):
        results = [filter_down(column, _taps(taps + phase * 5)) for column in columns]
        for i in tl.static_range(ROWS):
            at = out + (i * SCALE + phase) * width * SCALE
            write_run(at, [result[i][0] for result in results], inside & (y + i < height))


def enlarge(planes: Tensor, taps: Tensor) -> Tensor:
    (count, height, width), scale = planes.shape, taps.shape[1]
    out, grid = buffer(planes, count, height * scale, width * scale), (*tiles(height, width, ROWS.value), count)
    common.launch(_enlarge, grid, planes.contiguous(), taps, out, height, width, SCALE=scale)
    return out


@triton.jit
def _tile(height: Value, width: Value) -> Value:
    """Four rows of 256, in which Triton finds the vectors that the strides allow."""
    y = tl.program_id(1) * 4 + tl.arange(0, 4)[:, None]
    x = tl.program_id(0) * 256 + tl.arange(0, 256)[None, :]
    return y, x, (y < height) & (x < width)


@triton.jit
def _unpack(
    stored: Value,
    out: Value,
    height: Value,
    width: Value,
    per_plane: Value,
    per_row: Value,
    per_column: Value,
    gain: Value,
) -> None:
    y, x, inside = _tile(height, width)
    stored += tl.program_id(2) * per_plane + y * per_row + x * per_column
    values = tl.load(stored, mask=inside, other=0).to(tl.float32)
    values = tl.where(values > 0, tl.minimum(values * gain, 1.0), 0.0)  # NaN fails the comparison.
    tl.store(out + (tl.program_id(2) * height + y) * width + x, values, mask=inside)


def unpack(stored: Tensor, peak: int) -> Tensor:
    (count, height, width), out = stored.shape, buffer(stored, *stored.shape)
    grid = (*tiles(height, width, 4, 256), count)
    common.launch(_unpack, grid, stored, out, height, width, *stored.stride(), 1 / peak, num_warps=4)
    return out


@triton.jit
def _pack(
    planes: Value, luma: Value, out: Value, height: Value, width: Value, planes_size: Value, planes_width: Value,
    luma_width: Value, per_plane: Value, per_row: Value, per_column: Value, PEAK: tl.constexpr, ADD_LUMA: tl.constexpr,
) -> None:  # fmt: skip
    y, x, inside = _tile(height, width)
    values = tl.load(planes + tl.program_id(2) * planes_size + y * planes_width + x, mask=inside, other=0.0)
    if ADD_LUMA:
        values += tl.load(luma + y * luma_width + x, mask=inside, other=0.0)
    values = clamp(values, 0.0, 1.0)
    if PEAK > 1:
        values = (values * PEAK + 0.5).to(tl.int32)
    tl.store(out + tl.program_id(2) * per_plane + y * per_row + x * per_column, values, mask=inside)


def pack(planes: Tensor, luma: Tensor | None, peak: int, out: Tensor) -> Tensor:
    (count, height, width), planes = out.shape, planes.contiguous()
    added = planes if luma is None else luma.contiguous()
    common.launch(
        _pack,
        (*tiles(height, width, 4, 256), count),
        *(planes, added, out, height, width, planes.stride(0), planes.shape[2], added.shape[2], *out.stride()),
        PEAK=peak,
        ADD_LUMA=luma is not None,
        num_warps=4,
    )
    return out


@any_size
def _split_luma(
    colours: Value, out: Value, height: Value, width: Value, first: Value, second: Value, third: Value
) -> None:
    y, x, inside = _tile(height, width)
    places = [colours + (k * height + y) * width + x for k in (0, 1, 2)]
    values = [tl.load(at, mask=inside, other=0.0) for at in places]
    luma = values[0] * first + values[1] * second + values[2] * third
    tl.store(out + y * width + x, luma, mask=inside)
    for k in tl.static_range(3):
        tl.store(places[k], values[k] - luma, mask=inside)


def split_luma(colours: Tensor, weights: tuple[float, float, float]) -> Tensor:
    (_, height, width), out = colours.shape, buffer(colours, 1, *colours.shape[1:])
    common.launch(_split_luma, tiles(height, width, 4, 256), colours, out, height, width, *weights, num_warps=4)
    return out
