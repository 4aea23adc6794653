"""The MLP that gives the PNN its kernel (Miravet and Rodríguez), conditioned on the noise."""

import torch
from torch import Tensor, nn

from stream_sr.kernels.spec import DISTANCE_BINS, NOISE_BINS

HIDDEN_UNITS = 25
LOG_WEIGHT_LIMIT = 6.0  # Keeps every weight positive and finite, so that the normalising sum is too.


class KernelMLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(2, HIDDEN_UNITS)
        self.output = nn.Linear(HIDDEN_UNITS, 1)

    def forward(self, distance_lr_px: Tensor, noise: Tensor) -> Tensor:
        """The weight of a sample at a distance from its site. `noise` runs 0..1 over the table's octaves."""
        inputs = torch.stack(torch.broadcast_tensors(6 * distance_lr_px - 2, 4 * noise - 2), -1)
        raw = self.output(torch.tanh(self.hidden(inputs)))[..., 0]
        return torch.exp(LOG_WEIGHT_LIMIT * torch.tanh(raw / 2))

    def table(self) -> Tensor:
        """The kernel as the fusion stage reads it: (NOISE_BINS, DISTANCE_BINS)."""
        device = self.hidden.weight.device
        squared = torch.linspace(0, 0.5, DISTANCE_BINS, device=device)
        return self(squared.sqrt(), torch.linspace(0, 1, NOISE_BINS, device=device)[:, None])
