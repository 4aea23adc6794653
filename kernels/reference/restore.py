"""Stage 3: the conv net's layers, and the picture that its verdict makes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels.reference.geometry import from_blocks, spread
from stream_sr.kernels.spec import BLOCK, CUES, FEATURE_GAIN, Layer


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
    """Add to `base` the net's residual, and as much of each fused detail as the net's gates let through."""
    pixels = BLOCK**2
    scale = base.shape[1] // (BLOCK * features.shape[1])
    sites = pixels * scale**2
    verdict = verdict.float()
    logits = verdict[..., : 2 * pixels]
    gates = (0.5 + 0.5 * logits * torch.rsqrt(1 + logits**2)).split(pixels, 3)
    change = from_blocks(verdict[..., 2 * pixels : 2 * pixels + sites], scale)
    for gate, detail in zip(gates, features[..., CUES + pixels :].split(sites, 3), strict=False):
        change = change + spread(from_blocks(gate), scale) * from_blocks(detail, scale)
    return (base + change / FEATURE_GAIN).clamp(0, 1)
