"""Stage 2: MLP-PNN fusion of a window of frames (Miravet and Rodríguez), beside the last output brought forward."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.reference.geometry import (
    box_mean,
    coordinates,
    extend,
    pool,
    round_up,
    sample,
    spread,
    to_blocks,
)
from stream_sr.kernels.reference.register import follow
from stream_sr.kernels.spec import BLOCK, CELL, LEVEL, FusionWeights


def estimate_noise(image: Tensor) -> Tensor:
    """The noise's deviation in each region, in octaves above NOISE_FLOOR.

    Immerkær's second-difference mask measures each patch. A harmonic mean lets the smoothest patches decide, and
    wholly flat ones (borders, burnt-out glare) are left out.
    """
    wide = extend(round_up(image, spec.NOISE_REGION), 1, 1)
    rows = wide[:, :-2] - 2 * wide[:, 1:-1] + wide[:, 2:]
    response = (rows[..., :-2] - 2 * rows[..., 1:-1] + rows[..., 2:]) / (6 * LEVEL * spec.NOISE_FLOOR)
    energy = pool(response**2, spec.NOISE_PATCH)
    counts = energy / (energy + 1)
    patches = spec.NOISE_REGION // spec.NOISE_PATCH
    variance = (pool(counts, patches) + spec.NOISE_PRIOR) / (pool(counts / (energy + 1), patches) + spec.NOISE_PRIOR)
    return (torch.log2(variance) / 2).clamp(0, spec.NOISE_OCTAVES)


def _visibility(error: Tensor, link: Tensor, variance: Tensor, texture: Tensor, weights: Tensor) -> Tensor:
    """0..1 per input pixel: falls as the mismatch there, and in its cell, outgrows the noise and the texture."""
    squared = error**2
    allowed = spread(variance + weights[2] * texture, CELL)
    mismatch = (weights[0] * squared + weights[1] * spread(pool(squared, CELL), CELL)) / allowed
    return spread(link[:, 3], CELL) / (1 + mismatch**2 + spec.VISIBILITY_CUTOFF * mismatch**4)


def _nearest(frame: Tensor, link: Tensor, table_row: Tensor, table: Tensor, scale: int) -> tuple[Tensor, Tensor]:
    """Each output site's nearest pixel of `frame` and its weight by distance, as (B, scale * scale, H, W)."""
    sites = ((torch.arange(scale, device=frame.device) + 0.5) / scale - 0.5)[:, None, None]
    dy = (link[:, None, None, 0] + sites[:, None]).expand(-1, -1, scale, -1, -1).flatten(1, 2)
    dx = (link[:, None, None, 1] + sites).expand(-1, scale, -1, -1, -1).flatten(1, 2)
    whole_y, whole_x = (dy + 0.5).floor(), (dx + 0.5).floor()
    column = (((dy - whole_y) ** 2 + (dx - whole_x) ** 2) * 2 * (spec.DISTANCE_BINS - 1) + 0.5).floor()
    entry = (table_row[:, None] * spec.DISTANCE_BINS + column).long()
    weight = table.flatten().gather(0, entry.flatten()).view_as(entry)
    y, x = coordinates(frame)
    y, x = y + spread(whole_y, CELL), x + spread(whole_x, CELL)
    values = sample(frame, y.flatten(1, 2), x.flatten(1, 2), "nearest").view_as(y)
    return values + spread(link[:, 2:3], CELL), spread(weight, CELL)


class Gathered(NamedTuple):
    """The part of fusion that does not depend on the last output, which training can do for many frames at once."""

    variance: Tensor  # Of the noise, per cell.
    texture: Tensor  # Mean squared local contrast, per cell.
    cues: Tensor  # (B, H / BLOCK, W / BLOCK, CUES - 1)
    contrast: Tensor  # In blocks, as is `detail`.
    detail: Tensor  # The fused picture minus `base`; no channels without a window.


def gather(
    current: Tensor, base: Tensor, window: Tensor, links: Tensor, noise: Tensor, weights: FusionWeights
) -> Gathered:
    scale = base.shape[1] // current.shape[1]
    link = links[:, 0]
    y, x = ((axis + 0.5) * CELL / spec.NOISE_REGION - 0.5 for axis in coordinates(link))
    octaves = sample(noise, y.expand_as(link[:, 0]), x)
    variance = spec.FLOOR_VARIANCE * torch.exp2(2 * octaves)
    contrast = current - box_mean(current)
    texture = pool(contrast**2, CELL)
    contrast = to_blocks(contrast * spec.FEATURE_GAIN)

    share, detail = torch.zeros_like(current), contrast[..., :0]
    if window.shape[1]:
        table_row = (octaves * (spec.NOISE_BINS - 1) / spec.NOISE_OCTAVES + 0.5).floor()
        values, own = _nearest(current, torch.zeros_like(link), table_row, weights.table, scale)
        total, weight_sum = own * values, own
        for frame, older, age in zip(window.unbind(1), links.unbind(1), weights.age, strict=True):
            visible = _visibility(follow(frame, older) - current, older, variance, texture, weights.visibility[1])
            values, weight = _nearest(frame, older, table_row, weights.table, scale)
            weight = weight * (age * visible)[:, None]
            total, weight_sum = total + weight * values, weight_sum + weight
        detail = to_blocks((F.pixel_shuffle(total / weight_sum, scale)[:, 0] - base) * spec.FEATURE_GAIN, scale)
        share = 1 - (own / weight_sum).mean(1)

    speed = link[:, 0] ** 2 + link[:, 1] ** 2
    per_cell = octaves / spec.NOISE_OCTAVES, link[:, 3] * speed / (speed + spec.MOVING_PX2)
    cues = torch.stack([*(spread(cue, CELL // BLOCK) for cue in per_cell), pool(share, BLOCK)], 3)
    return Gathered(variance, texture, cues, contrast, detail)


def add_last(
    gathered: Gathered, current: Tensor, base: Tensor, last: Tensor, link: Tensor, weights: FusionWeights
) -> Tensor:
    scale = base.shape[1] // current.shape[1]
    carried = follow(last, link, scale, "bicubic")
    error = pool(carried, scale) - current
    seen = _visibility(error, link, gathered.variance, gathered.texture, weights.visibility[0])
    detail = to_blocks(spread(seen * spec.FEATURE_GAIN, scale) * (carried - base), scale)
    return torch.cat([gathered.cues, pool(seen, BLOCK)[..., None], gathered.contrast, detail, gathered.detail], 3)


def fuse(
    current: Tensor, base: Tensor, window: Tensor, last: Tensor, links: Tensor, noise: Tensor, weights: FusionWeights
) -> Tensor:
    """Gather what earlier frames know about this one, as the net's input (B, H / BLOCK, W / BLOCK, channels).

    `current` is (B, H, W) in whole cells, `base` its bicubic enlargement, `last` the previous output, and `window`
    (B, K, H, W) the K earlier frames, newest first; K may be 0. `links` is from `chain`, `noise` from `estimate_noise`.
    """
    return add_last(gather(current, base, window, links, noise, weights), current, base, last, links[:, 0], weights)
