"""The modern recipe's optimisers. Each updates a flat buffer: the filters, other parameters, the head."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gecnn.training.learner import TrainContext
from gecnn.training.muon import Muon, renormalise

# Muon's settings are for this batch. The loss is a sum, so SGD's steps shrink with a smaller one.
MUON_BATCH = 1000
BIAS_RATE, HEAD_RATE, MUON_SGD_MOMENTUM = 0.053, 0.67, 0.85
# The most that one gradient adds to a bias, and to a weight of the head over its first size.
# Without this, many narrow networks fly apart in their first large batches.
BIAS_STEP, HEAD_STEP = 0.05, 0.5

BATCH = 128  # for which the other optimisers' rates are given
WARMUP = 0.1  # the share of a training in which their rates rise
BETAS, EPSILON = (0.9, 0.99), 1e-8
MOMENTUM, LARGEST_NORM = 0.9, 2.0  # of SGD, and of the mean gradient that it takes


class Head(NamedTuple):
    weights: int
    biases: int
    scale: Tensor  # the deviation of its first weights
    width: int  # the number of inputs for which its biases' rate is set


ScaleHead = Callable[[], Head]  # sets the head's first weights, once the filters have their size


class Optimiser(Protocol):
    def __init__(
        self, weights: Tensor, filters: Sequence[Tensor], scale_head: ScaleHead, context: TrainContext
    ): ...

    def step(self, gradient: Tensor, steps: Tensor, left: Tensor) -> None:
        """The gradient is that of the batch's summed loss, and is used up. `left` falls from 1 to 0."""

    def state(self) -> dict[str, Tensor]: ...


class MuonWithSgd:
    """Muon for filters and hidden units, and Nesterov's SGD for the rest."""

    def __init__(
        self, weights: Tensor, filters: Sequence[Tensor], scale_head: ScaleHead, context: TrainContext
    ) -> None:
        config, share = context.config, context.batch / MUON_BATCH
        # At a batch of 125, this root did better than the square root on CIFAR-10's validation set.
        self.muon = Muon(filters, config.learning_rate * share**0.25, context.precision)
        for matrices in self.muon.batches(weights):
            renormalise(matrices)
        self.weights, self.velocity, self.decay = (
            weights,
            torch.zeros_like(weights),
            config.weight_decay * share,
        )
        self.rates = torch.full_like(weights[self.muon.size :], BIAS_RATE)
        self.limits = torch.full_like(self.rates, BIAS_STEP)
        head = scale_head()
        end = len(self.rates) - head.biases
        self.rates[end - head.weights : end] = HEAD_RATE * head.scale.square()
        self.limits[end - head.weights : end] = HEAD_STEP * head.scale
        self.rates[end:] = HEAD_RATE / head.width**2

    def step(self, gradient: Tensor, steps: Tensor, left: Tensor) -> None:
        self.muon.step(self.weights, gradient, self.velocity, left)
        weights, gradient, velocity = (
            flat[self.muon.size :] for flat in (self.weights, gradient, self.velocity)
        )
        gradient.mul_(self.rates).clamp_(-self.limits, self.limits).add_(weights, alpha=self.decay)
        torch.add(gradient, velocity, alpha=MUON_SGD_MOMENTUM, out=velocity)
        weights.addcmul_(gradient.add_(velocity, alpha=MUON_SGD_MOMENTUM), left, value=-1)

    def state(self) -> dict[str, Tensor]:
        return {"velocity": self.velocity}


class Sgd:
    """Nesterov's, with a clipped gradient."""

    def __init__(
        self, weights: Tensor, filters: Sequence[Tensor], scale_head: ScaleHead, context: TrainContext
    ) -> None:
        scale_head()
        self.weights, self.velocity, self.config = weights, torch.zeros_like(weights), context.config
        self.batch, self.rate = context.batch, context.config.learning_rate * math.sqrt(context.batch / BATCH)

    def _schedule(self, left: Tensor) -> Tensor:
        return torch.minimum((1 - left) / WARMUP + 0.1, left / (1 - WARMUP)).clamp_(max=1)

    def step(self, gradient: Tensor, steps: Tensor, left: Tensor) -> None:
        gradient.div_((torch.linalg.vector_norm(gradient) / LARGEST_NORM).clamp_(min=self.batch))
        gradient.add_(self.weights, alpha=self.config.weight_decay)
        torch.add(gradient, self.velocity, alpha=MOMENTUM, out=self.velocity)
        self.weights.addcmul_(
            gradient.add_(self.velocity, alpha=MOMENTUM), self._schedule(left), value=-self.rate
        )

    def state(self) -> dict[str, Tensor]:
        return {"velocity": self.velocity}


class AdamW(Sgd):
    """By plain operations, since a graph must read the rate from the device."""

    def __init__(
        self, weights: Tensor, filters: Sequence[Tensor], scale_head: ScaleHead, context: TrainContext
    ) -> None:
        super().__init__(weights, filters, scale_head, context)
        self.squares = torch.zeros_like(weights)

    def step(self, gradient: Tensor, steps: Tensor, left: Tensor) -> None:
        self.velocity.lerp_(gradient, 1 - BETAS[0])
        self.squares.lerp_(gradient.square_(), 1 - BETAS[1])
        first, second = (1 - ((steps + 1) * math.log(beta)).exp_() for beta in BETAS)
        deviation = torch.div(self.squares, second, out=gradient).sqrt_().add_(EPSILON).mul_(first)
        update = torch.div(self.velocity, deviation, out=gradient)
        update.add_(self.weights, alpha=self.config.weight_decay)
        self.weights.addcmul_(update, self._schedule(left), value=-self.rate)

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "squares": self.squares}


OPTIMISERS: dict[str, type[Optimiser]] = {"muon": MuonWithSgd, "adam": AdamW, "adamw": AdamW, "sgd": Sgd}
