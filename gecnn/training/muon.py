"""Muon (Keller Jordan, 2024): momentum, made orthogonal, on filters whose norm is held."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

MOMENTUM = 0.6
ITERATIONS, POLYNOMIAL = 3, (3.4445, -4.775, 2.0315)  # Newton-Schulz; singular values end near 1, not at it


def matrix(weight: Tensor) -> tuple[int, int]:
    """A weight's shape with one row for each filter or unit."""
    return len(weight), weight[0].numel()


def _norms(matrices: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    return norms.add_(1e-12)


def newton_schulz(matrices: Tensor, precision: torch.dtype) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return newton_schulz(matrices.mT, precision).mT
    x: Tensor = (matrices / _norms(matrices)).to(precision)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=POLYNOMIAL[1], alpha=POLYNOMIAL[2])
        x = torch.baddbmm(x, factor, x, beta=POLYNOMIAL[0])
    return x


def renormalise(matrices: Tensor) -> None:
    """Rows get a mean squared norm of 1, so a step's size relative to them follows its rate alone."""
    matrices.mul_(math.sqrt(matrices.shape[1]) / _norms(matrices))


class Muon:
    """Weights of one shape lie side by side in the flat buffer, and are updated as one batch of matrices."""

    def __init__(self, weights: Sequence[Tensor], rate: float, precision: torch.dtype) -> None:
        self.shapes = [(len(list(group)), *shape) for shape, group in groupby(weights, matrix)]
        self.size, self.rate, self.precision = sum(map(math.prod, self.shapes)), rate, precision

    def batches(self, flat: Tensor) -> list[Tensor]:
        parts = flat[: self.size].split([math.prod(shape) for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=False)]

    def step(self, weights: Tensor, gradient: Tensor, velocity: Tensor, left: Tensor) -> None:
        """On the start of each flat buffer, of which the gradient is used up. `left` scales the rate."""
        gradient, velocity = gradient[: self.size], velocity[: self.size]
        for matrices in self.batches(gradient):  # else one huge gradient would steer many steps after it
            matrices.div_(_norms(matrices))
        gradient.add_(torch.add(gradient, velocity, alpha=MOMENTUM, out=velocity), alpha=MOMENTUM)
        for matrices, directions in zip(self.batches(weights), self.batches(gradient), strict=True):
            renormalise(matrices)
            tallness = max(1, matrices.shape[1] / matrices.shape[2])  # else its few columns move it less
            matrices.addcmul_(
                newton_schulz(directions, self.precision), left, value=-self.rate * tallness**0.5
            )
