"""SOAP (Vyas and others): Adam in the eigenbasis of the gradients' second moments, for convolution weights.

torch has no such optimiser. Neighbouring pixels are so alike that plain Adam learns a small net's filters slowly.
"""

import torch
from torch import Tensor

MOMENTUM, DECAY = 0.95, 0.99
WEIGHT_DECAY = 0.02  # Or weights that do nothing would wander, and cost precision in 16 bits.
MAX_UPDATE = 3.0  # Bounds the steps just after a turn of the basis, when the variances are stale.


class Soap:
    """For one weight tensor. `step` reads no value on the host, so that it can be part of a CUDA graph."""

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight
        sides = len(weight), weight[0].numel()
        self._mean, self._variance = weight.new_zeros(sides), weight.new_zeros(sides)
        self._moments = [weight.new_zeros(n, n) for n in sides]
        self._bases = [torch.eye(n, device=weight.device) for n in sides]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        assert self._weight.grad is not None
        gradient, (left, right) = self._weight.grad.flatten(1), self._bases
        self._moments[0].addmm_(gradient, gradient.T, beta=DECAY)
        self._moments[1].addmm_(gradient.T, gradient, beta=DECAY)
        self._mean.lerp_(gradient, 1 - MOMENTUM)
        turned = left.T @ torch.stack([gradient, self._mean]) @ right
        self._variance.lerp_(turned[0] ** 2, 1 - DECAY)
        update = (turned[1] * (self._variance + 1e-16).rsqrt()).clamp(-MAX_UPDATE, MAX_UPDATE)
        self._weight.sub_(rate * (left @ update @ right.T).view_as(self._weight).add_(self._weight, alpha=WEIGHT_DECAY))

    def turn(self) -> None:
        """Move both bases towards the eigenvectors by one power iteration."""
        for axis, (moment, basis) in enumerate(zip(self._moments, self._bases, strict=True)):
            image = moment @ basis + 1e-7 * moment.diagonal().mean() * basis
            order = (basis * image).sum(0).argsort(descending=True)
            self._variance.copy_(self._variance.index_select(axis, order))
            basis.copy_(torch.linalg.qr(image[:, order]).Q)
