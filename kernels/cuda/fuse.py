"""Fusion; see `reference.fuse`. A thread takes a block or one pixel, and a run has a value for each pixel or site."""

import triton
import triton.language as tl
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.cuda import common
from stream_sr.kernels.cuda.cells import cell_grid, cell_mean, cell_place, of_pixel, pixels_per_thread, thread_mean
from stream_sr.kernels.cuda.common import BLOCK, CELL, NET_DTYPE, Value, any_size, split
from stream_sr.kernels.cuda.noise import FLOOR_VARIANCE, OCTAVES, REGION
from stream_sr.kernels.cuda.patches import filter_both, flatten, inner, pool, read_moved, read_patch, take_contrast
from stream_sr.kernels.cuda.runs import minus, read_run, write_run
from stream_sr.kernels.spec import FusionWeights
from stream_sr.kernels.workspace import buffer

NOISE_BINS, DISTANCE_BINS = tl.constexpr(spec.NOISE_BINS), tl.constexpr(spec.DISTANCE_BINS)
GAIN, CUES = tl.constexpr(spec.FEATURE_GAIN), tl.constexpr(spec.CUES)
CUBIC, MOVING, CUTOFF = tl.constexpr(spec.CUBIC), tl.constexpr(spec.MOVING_PX2), tl.constexpr(spec.VISIBILITY_CUTOFF)


@triton.jit
def _cubic(t: Value) -> Value:
    s = 1 - t
    before, after, near = CUBIC * t * s * s, CUBIC * s * t * t, ((CUBIC + 2) * t - (CUBIC + 3)) * t * t + 1
    return before, near, 1 - before - near - after, after


@triton.jit
def _link(links: Value, size: Value) -> Value:
    return tl.load(links), tl.load(links + size), tl.load(links + 2 * size), tl.load(links + 3 * size)


@triton.jit
def _visibility(errors: Value, most: Value, variance: Value, texture: Value, weights: Value) -> Value:
    unit = 1 / (variance + tl.load(weights + 2) * texture)
    own, shared = tl.load(weights) * unit, tl.load(weights + 1) * unit * cell_mean(errors, errors)
    mismatches = [own * error * error + shared for error in errors]
    return [most / (1 + each * each * (1 + CUTOFF * each * each)) for each in mismatches]


@triton.jit
def _nearest(fraction: Value, SCALE: tl.constexpr) -> Value:
    """Along one axis, for each phase: whether its nearest sample is the further of two, and the squared distance."""
    further, squares = (), ()  # type: tuple, tuple
    for phase in tl.static_range(SCALE):
        offset = fraction + ((phase + 0.5) / SCALE - 0.5)
        distance = tl.where(offset >= 0.5, offset - 1, offset)
        further += (offset >= 0.5,)
        squares += (distance * distance,)
    return further, squares


@triton.jit
def _kernel_weights(table: Value, down: Value, across: Value) -> Value:
    """A patch with a weight for each phase, from squared distances."""
    columns = [[((dy + dx) * (2 * (DISTANCE_BINS - 1)) + 0.5).to(tl.int32) for dx in across] for dy in down]
    return [[tl.load(table + tl.minimum(column, DISTANCE_BINS - 1)) for column in line] for line in columns]


@triton.jit
def _choose(samples: Value, further_y: Value, further_x: Value, Y: tl.constexpr, X: tl.constexpr) -> Value:
    top = tl.where(further_x, samples[Y][X + 1], samples[Y][X])
    return tl.where(further_y, tl.where(further_x, samples[Y + 1][X + 1], samples[Y + 1][X]), top)


@triton.jit
def _carry(
    last: Value, link: Value, y: Value, x: Value, height: Value, width: Value, SCALE: tl.constexpr, SIDE: tl.constexpr
) -> Value:
    """The last output at the thread's sites."""
    whole_y, down = split(link[0] * SCALE)
    whole_x, across = split(link[1] * SCALE)
    top, left = y * SCALE + whole_y - 1, x * SCALE + whole_x - 1
    near = read_patch(last, top, left, height * SCALE, width * SCALE, SIDE + 3, SIDE + 3)
    return filter_both(near, _cubic(down), _cubic(across))


@triton.jit
def _scatter(
    totals: Value, sums: Value, samples: Value, visible: Value, down: Value, across: Value, table: Value,
    SCALE: tl.constexpr,
) -> Value:  # fmt: skip
    """Adds to each site one frame's nearest sample, weighted by its distance and its visibility."""
    side: tl.constexpr = (len(samples) - 1) * SCALE
    further_y, squares_y = _nearest(down, SCALE)
    further_x, squares_x = _nearest(across, SCALE)
    weights = _kernel_weights(table, squares_y, squares_x)
    more_totals, more_sums = (), ()  # type: tuple, tuple
    for i in tl.static_range(side):
        for j in tl.static_range(side):
            weight = of_pixel(visible, i, j, SCALE) * weights[i % SCALE][j % SCALE]
            sample = _choose(samples, further_y[i % SCALE], further_x[j % SCALE], i // SCALE, j // SCALE)
            more_totals += (totals[i * side + j] + weight * sample,)
            more_sums += (sums[i * side + j] + weight,)
    return more_totals, more_sums


@triton.jit
def _write_sites(details: Value, run: Value, y: Value, x: Value, SCALE: tl.constexpr) -> None:
    if len(run) > SCALE * SCALE:
        write_run(details, run)
    else:
        for i in tl.static_range(SCALE):
            first = details + ((y % BLOCK * SCALE + i) * BLOCK + x % BLOCK) * SCALE
            write_run(first, run[i * SCALE : (i + 1) * SCALE])


@any_size
def _fuse(
    current: Value, base: Value, window: Value, last: Value, links: Value, noise: Value, table: Value,
    visibility: Value, age: Value, out: Value, height: Value, width: Value,
    SCALE: tl.constexpr, PIXELS: tl.constexpr, WINDOW: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """`height` and `width` arrive in cells, which tells the compiler that rows hold whole vectors."""
    side: tl.constexpr = PIXELS * SCALE
    row, column, y, x = cell_place(width, PIXELS)
    links, size = links + row * width + column, height * width
    height, width = height * CELL, width * CELL
    out += (y // BLOCK * (width // BLOCK) + x // BLOCK) * CHANNELS

    noise_y, noise_x = (row + 0.5) * (CELL / REGION) - 0.5, (column + 0.5) * (CELL / REGION) - 0.5
    octaves = read_moved(noise, 0, 0, noise_y, noise_x, tl.cdiv(height, REGION), tl.cdiv(width, REGION), 1)[0][0]
    variance = FLOOR_VARIANCE * tl.exp2(2 * octaves)
    near = read_patch(current, y - 1, x - 1, height, width, PIXELS + 2, PIXELS + 2)
    pixels, contrast = flatten(inner(near)), flatten(take_contrast(near))
    texture = cell_mean(contrast, contrast)

    link = _link(links, size)
    dy, dx, brightness, valid = link
    moving = valid * (dy * dy + dx * dx) / (dy * dy + dx * dx + MOVING)
    carried = _carry(last, link, y, x, height, width, SCALE, side)
    seen = _visibility(minus(pixels, pool(carried, SCALE), brightness), valid, variance, texture, visibility)
    enlarged, detail = (), ()  # type: tuple, tuple
    for i in tl.static_range(side):
        enlarged += (read_run(base + ((y * SCALE + i) * (width // PIXELS) + x // PIXELS) * side, side),)
        for j in tl.static_range(side):
            detail += (of_pixel(seen, i, j, SCALE) * GAIN * (carried[i][j] + brightness - enlarged[i][j]),)
    _write_sites(out + CUES + 4, detail, y, x, SCALE)

    earlier = tl.zeros_like(octaves)
    if WINDOW > 0:
        table += (octaves * ((NOISE_BINS - 1) / OCTAVES) + 0.5).to(tl.int32) * DISTANCE_BINS
        _, squares = _nearest(tl.zeros_like(dy), SCALE)
        weights = _kernel_weights(table, squares, squares)
        totals, own = (), ()  # type: tuple, tuple
        for i in tl.static_range(side):
            for j in tl.static_range(side):
                totals += (weights[i % SCALE][j % SCALE] * of_pixel(pixels, i, j, SCALE),)
                own += (weights[i % SCALE][j % SCALE],)
        sums = own
        for k in range(WINDOW):  # Not unrolled, which would double the time to compile.
            dy, dx, brightness, valid = _link(links + 4 * k * size, size)
            whole_y, down = split(dy)
            whole_x, across = split(dx)
            samples = read_patch(
                window + k * height * width, y + whole_y, x + whole_x, height, width, PIXELS + 1, PIXELS + 1
            )
            samples = [[sample + brightness for sample in line] for line in samples]
            errors = minus(pixels, flatten(filter_both(samples, (1 - down, down), (1 - across, across))), 0.0)
            visible = _visibility(errors, valid * tl.load(age + k), variance, texture, visibility + 3)
            totals, sums = _scatter(totals, sums, samples, visible, down, across, table, SCALE)
        detail, plain = (), flatten(enlarged)
        for site in tl.static_range(side * side):
            inverse = 1 / sums[site]
            detail += ((totals[site] * inverse - plain[site]) * GAIN,)
            earlier += (1 - own[site] * inverse) * (1 / (side * side))
        _write_sites(out + CUES + 4 + 4 * SCALE * SCALE, detail, y, x, SCALE)

    if PIXELS == BLOCK:
        cues = octaves * (1 / OCTAVES), moving, earlier, (seen[0] + seen[1] + seen[2] + seen[3]) * 0.25
    else:
        cues = octaves * (1 / OCTAVES), moving, thread_mean(earlier, 4), thread_mean(seen[0], 4)
    write_run(out, cues)
    pixel = 0 if PIXELS == BLOCK else y % BLOCK * BLOCK + x % BLOCK
    write_run(out + CUES + pixel, [each * GAIN for each in contrast])


def fuse(
    current: Tensor, base: Tensor, window: Tensor, last: Tensor, links: Tensor, noise: Tensor, weights: FusionWeights
) -> Tensor:
    scale, depth, shape = base.shape[1] // current.shape[1], window.shape[1], spec.cells(current)
    channels, pixels = spec.feature_channels(scale, window=depth > 0), pixels_per_thread(scale)
    out = buffer(current, 1, *spec.cells(current, spec.BLOCK), channels, dtype=NET_DTYPE)
    arguments = current, base, window, last, links, noise, *weights, out, *shape
    common.launch(
        _fuse, cell_grid(*shape, pixels), *arguments, SCALE=scale, PIXELS=pixels, WINDOW=depth, CHANNELS=channels
    )
    return out
