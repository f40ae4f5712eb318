"""The learner of a GPU: Triton kernels in bfloat16, over float32 master weights."""

import torch
from torch import Tensor, nn

from gecnn.network.assembly import Network
from gecnn.training.fused import fuse
from gecnn.training.kernels.adam import adam_step
from gecnn.training.kernels.loss import loss_gradient
from gecnn.training.learner import BETAS, EPSILON, Learner


class FusedLearner(Learner):
    fused = True

    def __init__(
        self,
        network: Network,
        learning_rate: float,
        generator: torch.Generator,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__(network, learning_rate, generator)
        self._compute_with(self.master.to(dtype))

    def _adapt(
        self, network: Network, model: nn.Sequential, generator: torch.Generator
    ) -> tuple[nn.Sequential, Tensor]:
        steps = torch.zeros((), dtype=torch.int32, device=generator.device)
        return fuse(network, model, generator, steps), steps

    def _gradients(self, logits: Tensor, labels: Tensor) -> list[Tensor]:
        return list(torch.autograd.grad(logits, self.parameters, loss_gradient(logits, labels, self.classes)))

    def _update(self, gradient: Tensor) -> None:
        adam_step(
            self.master, self.working, gradient, self.moments, self.steps, self.learning_rate, BETAS, EPSILON
        )
