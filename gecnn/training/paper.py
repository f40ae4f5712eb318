"""The paper's recipe: Adam at a constant rate, on the images as they are."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from gecnn.network.assembly import Network
from gecnn.training.batches import Batch
from gecnn.training.learner import Learner, TrainContext, activations, flatten

BETAS, EPSILON = (0.9, 0.999), 1e-7


class PaperLearner(Learner):
    larger_validation_batches = True

    def __init__(self, network: Network, context: TrainContext, generator: torch.Generator) -> None:
        super().__init__(network, context, generator)
        self.learning_rate = context.config.learning_rate
        self.moments = torch.zeros_like(self.master), torch.zeros_like(self.master)

    @staticmethod
    def bytes_per_image(network: Network) -> int:
        """With the first layer's patches, and the larger batches of validation."""
        return 32 * (activations(network) + 64 * math.prod(network.input))

    def _prepare(self) -> list[Tensor]:
        return list(self.model.parameters())

    def step(self, batch: Batch) -> None:
        gradient = flatten(self._gradients(self._run(self._train(True), batch.images), batch.labels))
        self.steps += 1
        self._update(gradient)

    def _gradients(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(functional.cross_entropy(logits.float(), labels), self.parameters)

    def _update(self, gradient: Tensor) -> None:
        # What torch.optim.Adam(fused=True) calls, without the second that importing its compiler takes.
        torch._fused_adam_(
            [self.master],
            [gradient],
            [self.moments[0]],
            [self.moments[1]],
            [],
            [self.steps],
            lr=self.learning_rate,
            beta1=BETAS[0],
            beta2=BETAS[1],
            weight_decay=0.0,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "first": self.moments[0], "second": self.moments[1]}
