"""Runs each operation of a back end beside the reference, on the inputs that a generated moving scene gives it."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels import Backend, filters, reference
from stream_sr.kernels.reference.geometry import coordinates, round_up, sample
from stream_sr.kernels.spec import CELL, Layer
from stream_sr.models.network import Architecture, FusionNet
from stream_sr.registration import build_pyramid, level_grid, register

# The largest error allowed in all but OUTLIER_SHARE of the values, in each result's own units. Pictures get 1/40 of an
# 8-bit level and flow 1/200 of a pixel, for float32 rounding; the net's input and output may be 16-bit floats.
TOLERANCES = {
    "pyramid_level": 1e-6,
    "ecc_step": 1e-3,
    "rigid_flow": 1e-3,
    "inherit_flow": 1e-6,
    "flow_step": 5e-3,
    "refine_flow": 5e-3,
    "chain": 1e-5,
    "estimate_noise": 1e-3,
    "denoise": 1e-5,
    "enlarge": 1e-5,
    "fuse": 1e-2,
    "run_net": 1e-2,
    "compose": 2e-4,
    "sharpen": 1e-4,
    "pack": 0,
    "unpack": 1e-6,
    "split_luma": 1e-6,
}
OUTLIER_SHARE = 0.002  # Rounding can tip the choice of a flow candidate, a nearest pixel, a table entry or a level.


def moving_scene(height: int, width: int, frames: int, seed: int = 0) -> Tensor:
    """Texture at several scales that drifts and bends, with a little noise."""
    generator = torch.Generator().manual_seed(seed)

    def field(channels: int, pitch: int) -> Tensor:
        knots = torch.randn(1, channels, height // pitch + 2, width // pitch + 2, generator=generator)
        return F.interpolate(knots, (height, width), mode="bicubic")[0]

    picture = 0.5 + 0.12 * field(1, 24) + 0.08 * field(1, 7) + 0.04 * field(1, 2)
    flow, (y, x) = 0.4 * field(2, 64) + torch.tensor([0.7, -1.6])[:, None, None], coordinates(picture)
    scene = torch.cat([sample(picture, y + t * flow[:1], x + t * flow[1:], "bicubic") for t in range(frames)])
    return (scene + 0.005 * torch.randn(scene.shape, generator=generator)).clamp(0, 1)


def make_cases(
    height: int, width: int, architecture: Architecture, device: torch.device, seed: int = 0
) -> dict[str, list[tuple]]:
    """Arguments for each operation."""
    torch.manual_seed(seed)
    r, scale, depth = reference, architecture.scale, architecture.window
    net = FusionNet(architecture).requires_grad_(False).to(device)
    net.layers()[-1].weight.mul_(10)
    for layer in net.layers():
        layer.bias.normal_(0, 0.1)
    raw = moving_scene(height, width, depth + 2, seed).to(device)
    frames = round_up(raw, CELL)
    current, ours, theirs = frames[:1], raw[:1], raw[1:2]
    flow, motion = register(r, build_pyramid(r, current), build_pyramid(r, frames[1:2]))
    motion[:, 6:] = torch.tensor([0.01, -0.02, 0.9])
    warm, links = flow.new_ones(1), flow.new_zeros(1, max(depth, 1), 4, *flow.shape[2:])
    for _ in range(depth + 1):
        links = r.chain(flow, motion, warm, links)
    taps = filters.interpolation_taps(scale, shift_px=(0, 0.125)).to(device)
    base, last = r.enlarge(current, taps), r.enlarge(frames[1:2], taps)
    fusing = current, base, frames[None, 1 : depth + 1], last, links, r.estimate_noise(current), net.fusion_weights()
    features = r.fuse(*fusing)
    colours = r.enlarge(raw[:1].expand(3, -1, -1), taps) * flow.new_tensor([-0.3, 0.1, 0.4])[:, None, None]
    profile = filters.profile_ratio(0.8).to(device)
    strict = torch.cat([profile[:5], profile[5:] / 8])  # So that parts of this soft scene need back-projection.
    large = height * scale, width * scale
    return {
        "pyramid_level": [(ours, False), (ours, True)],
        "ecc_step": [(ours, theirs, motion, level_grid(ours), free) for free in (2, 6, 8)],
        "rigid_flow": [(ours, motion, level_grid(ours))],
        "inherit_flow": [(ours, theirs, flow[..., ::2, ::2].contiguous() / 2, search) for search in (True, False)],
        "flow_step": [(ours, theirs, flow * 0.9)],
        "refine_flow": [(current, last, flow * 0.9)],
        "chain": [
            (flow * flow.new_tensor([3, 3, 30])[:, None, None], motion, warm, links),
            (flow, motion * 0, warm, links),
            (flow, motion, warm * 0, links),
        ],
        "estimate_noise": [(ours,)],
        "denoise": [(ours, r.estimate_noise(ours))],
        "enlarge": [(raw[:2], taps)],
        "fuse": [fusing],
        "run_net": [(features, net.layers())],
        "compose": [(base, features, r.run_net(features, net.layers()).contiguous())],
        "sharpen": [(base, profile, scale), (base, strict, scale), (r.enlarge(ours, taps), strict, scale)],
        "unpack": [
            ((raw[:1].expand(3, -1, -1).permute(1, 2, 0) * 255).byte().contiguous().permute(2, 0, 1), 255),
            ((ours * 1023).to(torch.uint16)[..., : max(1, width - 3)], 1023),
            (ours * 2 - 0.5, 1),
        ],
        "split_luma": [(colours, (0.299, 0.587, 0.114))],
        "pack": [
            (base, None, 255, base.new_empty(1, large[0], large[1] + 5, dtype=torch.uint8)[..., :-5]),
            (base, None, 1023, base.new_empty(1, *large, dtype=torch.uint16)),
            (colours, base, 255, base.new_empty(*large, 3, dtype=torch.uint8).permute(2, 0, 1)),
            (colours, base, 1, base.new_empty(3, *large)),
        ],
    }


def bind(backend: Backend, name: str, arguments: tuple) -> Callable[[], Tensor]:
    """A call of one operation, with its arguments in the back end's own form."""

    def own(value: Any) -> Any:
        if isinstance(value, list):
            return [backend.prepare_layer(Layer(*layer)) for layer in value]
        if name == "split_luma" and isinstance(value, Tensor):
            return value.clone()
        in_blocks = name in ("run_net", "compose") and value.ndim == 4
        return value.to(getattr(backend, "NET_DTYPE", torch.float32)) if in_blocks else value

    prepared = [own(value) for value in arguments]
    return lambda: getattr(backend, name)(*prepared)


def error(backend: Backend, name: str, arguments: tuple) -> float:
    """The largest difference from the reference, outliers aside. Infinite if any value is not finite."""
    expected = bind(reference, name, arguments)().float().clone()
    if name == "pack":
        arguments[-1].copy_(torch.full_like(expected, 7))  # Both write to the same place.
    actual = bind(backend, name, arguments)().float()
    if actual.shape != expected.shape or not actual.isfinite().all():
        return float("inf")
    errors = (actual - expected).abs().flatten().sort().values
    return float(errors[-1 - int(OUTLIER_SHARE * len(errors))])
