"""Stage 3: the conv net's layers, and the picture that its verdict makes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels.reference.geometry import from_blocks, spread, to_blocks
from stream_sr.kernels.spec import BLOCK, CUES, FEATURE_GAIN, GATES, Layer


def prepare_layer(layer: Layer) -> Layer:
    """Put a layer's weights in the form that this back end's `run_net` reads."""
    return layer._replace(weight=layer.weight.contiguous(memory_format=torch.channels_last))


def run_net(features: Tensor, layers: list[Layer]) -> Tensor:
    """3x3 convolutions of (B, H, W, channels), with zeros beyond the edges and a ReLU between one and the next."""
    values = features.permute(0, 3, 1, 2)
    for index, layer in enumerate(layers):
        values = F.conv2d(values.relu() if index else values, layer.weight, layer.bias, padding=1)
    return values.permute(0, 2, 3, 1)


def compose(base: Tensor, features: Tensor, verdict: Tensor) -> Tensor:
    """Add to `base` the net's residual, and as much of four pictures as its gates say for each input pixel.

    Two gates, 0..1, pass the last output's detail and the window's. Two more, -1..1, scale the part of the former that
    this frame's pixels can check, and the slope of `base` within a pixel. A small net cannot form such products itself.
    """
    pixels = BLOCK**2
    scale = base.shape[1] // (BLOCK * features.shape[1])
    sites = pixels * scale**2
    logits, residual, _ = verdict.float().tensor_split([GATES * pixels, GATES * pixels + sites], 3)
    on_last, on_window, on_mismatch, on_slope = (logits * torch.rsqrt(1 + logits**2)).split(pixels, 3)
    to_sites = spread(torch.eye(pixels, device=base.device).view(-1, BLOCK, BLOCK), scale).flatten(1)
    to_means = to_sites.T @ to_sites / scale**2
    last, *window = features[..., CUES + pixels :].split(sites, 3)
    plain = to_blocks(base, scale) * FEATURE_GAIN
    terms = [(0.5 + 0.5 * on_last, last), (on_mismatch, last @ to_means), (on_slope, plain - plain @ to_means)]
    picture = plain + residual
    for gate, detail in terms + [(0.5 + 0.5 * on_window, fused) for fused in window]:
        picture = torch.addcmul(picture, gate @ to_sites, detail)
    return from_blocks(picture / FEATURE_GAIN, scale).clamp(0, 1)
