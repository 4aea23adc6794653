"""Unpacking, enlargement and packing; see `reference.planes`."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.common import Value, clamp, read, tile, tiles
from stream_sr.kernels.workspace import buffer


@triton.jit
def _enlarge(
    planes: Value, taps: Value, out: Value, height: Value, width: Value, SCALE: tl.constexpr, PHASES: tl.constexpr
) -> None:
    """One input row per program. Axis 0 runs over its pixels, axis 1 over each one's output columns."""
    y, x, phase = tl.program_id(1), tl.program_id(0) * 256 + tl.arange(0, 256)[:, None], tl.arange(0, PHASES)[None, :]
    planes += tl.program_id(2) * height * width
    out += (tl.program_id(2) * height + y) * width * SCALE * SCALE + x * SCALE + phase
    lines = ()  # type: tuple
    for i in tl.static_range(5):
        line = tl.zeros((256, PHASES), tl.float32)
        for j in tl.static_range(5):
            tap = tl.load(taps + (SCALE + phase) * 5 + j, mask=phase < SCALE)
            line += tap * read(planes, y + (i - 2), x + (j - 2), height, width)
        lines += (line,)
    for row in tl.static_range(SCALE):
        result = tl.zeros((256, PHASES), tl.float32)
        for i in tl.static_range(5):
            result += tl.load(taps + (row * 5 + i)) * lines[i]
        tl.store(out + row * width * SCALE, result, mask=(x < width) & (phase < SCALE))


def enlarge(planes: Tensor, taps: Tensor) -> Tensor:
    (count, height, width), scale = planes.shape, taps.shape[1]
    out, grid = buffer(planes, count, height * scale, width * scale), (*tiles(height, width, 1, 256), count)
    phases = triton.next_power_of_2(scale)
    common.launch(_enlarge, grid, planes.contiguous(), taps, out, height, width, SCALE=scale, PHASES=phases)
    return out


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
    y, x, inside = tile(height, width, 4, 256)
    values = tl.load(stored + tl.program_id(2) * per_plane + y * per_row + x * per_column, mask=inside).to(tl.float32)
    values = tl.where(values > 0, tl.minimum(values * gain, 1.0), 0.0)  # NaN fails the comparison.
    tl.store(out + (tl.program_id(2) * height + y) * width + x, values, mask=inside)


def unpack(stored: Tensor, peak: int) -> Tensor:
    (count, height, width), out = stored.shape, buffer(stored, *stored.shape)
    common.launch(
        _unpack, (*tiles(height, width, 4, 256), count), stored, out, height, width, *stored.stride(), 1 / peak
    )
    return out


@triton.jit
def _pack(
    planes: Value, luma: Value, out: Value, height: Value, width: Value, planes_size: Value, planes_width: Value,
    luma_width: Value, per_plane: Value, per_row: Value, per_column: Value, PEAK: tl.constexpr, ADD_LUMA: tl.constexpr,
) -> None:  # fmt: skip
    y, x, inside = tile(height, width, 4, 256)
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
    )
    return out
