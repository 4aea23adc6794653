"""Sampling and layout helpers of the reference."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels.spec import BLOCK


def coordinates(image: Tensor) -> tuple[Tensor, Tensor]:
    """The rows (H, 1) and columns (W,) of an image's pixels."""
    rows, columns = (torch.arange(n, device=image.device, dtype=torch.float32) for n in image.shape[-2:])
    return rows[:, None], columns


def sample(image: Tensor, y: Tensor, x: Tensor, mode: str = "bilinear") -> Tensor:
    """Read (B, H, W) at positions that broadcast to (B, h, w)."""
    height, width = image.shape[-2:]
    y, x = torch.broadcast_tensors((2 * y + 1) / height - 1, (2 * x + 1) / width - 1)
    return F.grid_sample(image[:, None], torch.stack([x, y], -1), mode, "border", align_corners=False)[:, 0]


def extend(image: Tensor, before: int, after: int) -> Tensor:
    """Repeat the edge pixels of (B, H, W) outwards."""
    return F.pad(image, (before, after, before, after), mode="replicate")


def round_up(image: Tensor, multiple: int) -> Tensor:
    """Repeat the last row and column until both sides divide by `multiple`."""
    height, width = image.shape[-2:]
    if height % multiple == width % multiple == 0:
        return image
    return F.pad(image, (0, -width % multiple, 0, -height % multiple), mode="replicate")


def spread(values: Tensor, factor: int) -> Tensor:
    """Repeat each value of the last two axes over a square."""
    *rest, height, width = values.shape
    squares = values[..., None, :, None].expand(*rest, height, factor, width, factor)
    return squares.reshape(*rest, height * factor, width * factor)


def pool(values: Tensor, factor: int) -> Tensor:
    """The mean of each square of the last two axes."""
    return F.avg_pool2d(values, factor)


def box_mean(image: Tensor) -> Tensor:
    """The mean of the 3x3 around each pixel."""
    return F.avg_pool2d(extend(image, 1, 1), 3, stride=1)


def to_blocks(image: Tensor, scale: int = 1) -> Tensor:
    """(B, scale * H, scale * W) to (B, H / BLOCK, W / BLOCK, a block's pixels row by row)."""
    side = BLOCK * scale
    return image.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3).flatten(3)


def from_blocks(blocks: Tensor, scale: int = 1) -> Tensor:
    side = BLOCK * scale
    return blocks.unflatten(3, (side, side)).transpose(2, 3).flatten(3).flatten(1, 2)
