"""Plain enlargement and denoising, and the way from stored samples and back."""

import torch
from torch import Tensor

from stream_sr.kernels import spec
from stream_sr.kernels.reference.geometry import box_mean, extend, spread


def enlarge(planes: Tensor, taps: Tensor) -> Tensor:
    """Enlarge (N, H, W) by the separable filter `taps` (2, scale, 5), from `filters.interpolation_taps`."""
    wide = extend(planes, 2, 2)
    height, width = planes.shape[1:]
    rows = sum(wide[:, k : k + height, None] * taps[0, :, k, None] for k in range(5))
    assert isinstance(rows, Tensor)
    result = sum(rows[..., k : k + width, None] * taps[1, :, k] for k in range(5))
    assert isinstance(result, Tensor)
    return result.flatten(3).flatten(1, 2)


def denoise(image: Tensor, octaves: Tensor) -> Tensor:
    """Lee's local Wiener filter: detail is kept as far as it stands above the noise, which `estimate_noise` gave."""
    noise = spread(spec.FLOOR_VARIANCE * (torch.exp2(2 * octaves) - 1), spec.NOISE_REGION)
    detail = image - box_mean(image)
    share = noise[:, : image.shape[1], : image.shape[2]] / (box_mean(detail**2) + spec.TINY_VARIANCE)
    return image - detail * share.clamp(max=1)


def pack(planes: Tensor, luma: Tensor | None, peak: int, out: Tensor) -> Tensor:
    """Store the top left of `planes`, plus `luma` if given, in `out`: clipped, and rounded to 0..peak if integer."""
    _, height, width = out.shape
    values = (planes[:, :height, :width] + (0 if luma is None else luma[:, :height, :width])).clamp(0, 1)
    return out.copy_(values if out.is_floating_point() else torch.floor(values * peak + 0.5))


def unpack(stored: Tensor, peak: int) -> Tensor:
    """Stored samples (N, H, W) of 0..peak as float32 in 0..1. NaN becomes 0, so that it cannot poison the history."""
    return (stored.float() * (1 / peak)).nan_to_num(0).clamp(0, 1).contiguous()


def split_luma(colours: Tensor, weights: tuple[float, float, float]) -> Tensor:
    """Take the luma (1, H, W) out of three colours, in place, which leaves their differences from it."""
    luma = colours[:1] * weights[0] + colours[1:2] * weights[1] + colours[2:] * weights[2]
    colours.sub_(luma)
    return luma


def copy(sources: list[Tensor], outs: list[Tensor]) -> None:
    """No source may be another's destination: on a GPU this is one kernel."""
    torch._foreach_copy_(outs, sources)
