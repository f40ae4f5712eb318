"""The paper's recipe on a GPU: Triton kernels in bfloat16, over float32 master weights."""

import torch
from torch import Tensor

from gecnn.network.assembly import Network
from gecnn.training.fused import fusable, fuse
from gecnn.training.kernels.adam import adam_step
from gecnn.training.kernels.loss import loss_gradient
from gecnn.training.learner import TrainContext, cpu_copy
from gecnn.training.modules import channels_first, channels_last
from gecnn.training.paper import BETAS, EPSILON, PaperLearner


class FusedLearner(PaperLearner):
    fused = True
    supports = staticmethod(fusable)

    def __init__(self, network: Network, context: TrainContext, generator: torch.Generator) -> None:
        super().__init__(network, context, generator)
        self._compute_with(self.master.to(context.precision))

    def _prepare(self) -> list[Tensor]:
        self.shapes = {name: channels_last(tensor).shape for name, tensor in self.model.named_parameters()}
        self.model = fuse(self.network, self.model, self.generator, self.steps)
        return list(self.model.parameters())

    def _gradients(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(logits, self.parameters, loss_gradient(logits, labels, self.classes))

    def _update(self, gradient: Tensor) -> None:
        adam_step(
            self.master, self.working, gradient, self.moments, self.steps, self.learning_rate, BETAS, EPSILON
        )

    def weights(self) -> dict[str, Tensor]:
        weights = {}
        for (name, shape), stored in zip(self.shapes.items(), self._split(self.master.cpu()), strict=True):
            unpadded = stored.reshape(len(stored), -1)[: shape[0], : shape[1:].numel()]
            weights[name] = cpu_copy(channels_first(unpadded.reshape(shape)))
        return weights
