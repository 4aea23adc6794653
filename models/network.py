"""Everything that is learned: the fusion's kernel and visibility, and the restoration net."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from stream_sr.kernels.spec import BLOCK, CUES, GATES, FusionWeights, Layer, feature_channels, verdict_channels
from stream_sr.models.kernel_mlp import KernelMLP


@dataclass(frozen=True, kw_only=True)
class Architecture:
    scale: int
    window: int  # Earlier frames that the PNN gathers from. The last output is fused even with none.
    channels: int
    layers: int

    def __post_init__(self) -> None:
        limits = {"scale": (2, 3, 4), "window": range(9), "channels": (16, 32, 64), "layers": range(2, 17)}
        for name, accepted in limits.items():
            if type(value := getattr(self, name)) is not int or value not in accepted:
                raise ValueError(f"{name} is {value!r}; use one of {', '.join(map(str, accepted))}")


def preset_architecture(preset: str, scale: int) -> Architecture:
    window, channels, layers = {"fast": (0, 16, 3), "balanced": (2, 32, 4), "quality": (4, 64, 7)}[preset]
    return Architecture(scale=scale, window=window, channels=channels, layers=layers)


class FusionNet(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.kernel = KernelMLP()
        self.log_visibility = nn.Parameter(torch.tensor([[0.02, 0.1, 0.1], [0.09, 0.4, 0.1]]).log())
        self.log_age = nn.Parameter(torch.zeros(architecture.window))
        widths = [
            feature_channels(architecture.scale, window=architecture.window > 0),
            *[architecture.channels] * (architecture.layers - 1),
            verdict_channels(architecture.scale),
        ]
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        # Inner layers start near the identity and the last near zero: a plain stack then trains like a residual one.
        with torch.no_grad():
            layers = self.layers()
            for layer in layers:
                layer.bias.zero_()
            for layer in layers[1:-1]:
                layer.weight.mul_(0.5)[:, :, 1, 1] += torch.eye(architecture.channels)
            layers[-1].weight.mul_(0.05)

    def fusion_weights(self) -> FusionWeights:
        return FusionWeights(self.kernel.table(), self.log_visibility.exp(), self.log_age.exp())

    def cautious_weights(self) -> FusionWeights:
        """For use: a pixel's mismatch with the last output counts several times what it did in training.

        Squared error accepts a faint trace of what has gone, for a few hundredths of a dB. A surgeon does not.
        """
        weights = self.fusion_weights()
        weights.visibility[0, 0] *= self.architecture.scale + 1
        return weights

    def layers(self) -> list[Layer]:
        return [Layer(conv.get_parameter("weight"), conv.get_parameter("bias")) for conv in self.convs]

    @torch.no_grad()
    def at_scale(self, scale: int) -> "FusionNet":
        """A start for training at another scale: the same net, with a block's sites resampled on the way in and out."""
        if scale == self.architecture.scale:
            return self
        old, new = BLOCK * self.architecture.scale, BLOCK * scale
        shrink = F.interpolate(torch.eye(new**2).view(-1, 1, new, new), old, mode="bilinear", antialias=True).flatten(1)
        grow = F.interpolate(torch.eye(old**2).view(-1, 1, old, old), new, mode="bicubic").flatten(1)
        state, last, gates = self.state_dict(), f"convs.{len(self.convs) - 1}", GATES * BLOCK**2
        details = [shrink.T] * (1 + (self.architecture.window > 0))
        inward, outward = (
            torch.block_diag(torch.eye(CUES + BLOCK**2), *details),
            torch.block_diag(torch.eye(gates), grow),
        )
        outward = F.pad(outward, (0, verdict_channels(scale) - outward.shape[1]))
        state["convs.0.weight"] = torch.einsum("oiyx,ij->ojyx", state["convs.0.weight"], inward)
        for name in (f"{last}.weight", f"{last}.bias"):
            state[name] = torch.tensordot(outward.T, state[name][: len(outward)], 1)
        net = FusionNet(replace(self.architecture, scale=scale))
        net.load_state_dict(state)
        return net
