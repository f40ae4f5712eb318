"""The modern recipe, after cifar10-airbench (Keller Jordan): it trains any network without tuning.

All rates fall to zero.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gecnn.network.assembly import Network
from gecnn.training.augmentation import Augmenter
from gecnn.training.batches import Batch
from gecnn.training.learner import Learner, TrainContext, flatten
from gecnn.training.modules import Normalisation
from gecnn.training.muon import matrix
from gecnn.training.optimisers import MUON_BATCH, OPTIMISERS, Head

NORM_MOMENTUM = 0.4
NORM_MEMORY = 0.1  # the longest part of a training that the running statistics may average over
HEAD_INPUT, HEAD_WIDTHS = 4.5, (128, 512)  # the root mean square and the sizes for which its rate was chosen


class ModernLearner(Learner):
    def __init__(self, network: Network, context: TrainContext, generator: torch.Generator) -> None:
        self.steps_per_epoch = context.images // context.batch
        self.length = context.steps(self.steps_per_epoch)
        super().__init__(network, context, generator)
        config, filters = context.config, self.parameters[: self.filters]
        self.optimiser = OPTIMISERS[config.optimiser](self.master, filters, self._scale_head, context)
        self.augment = Augmenter(config.augmentation, context.images, generator)
        self.every_class = torch.arange(self.classes, device=generator.device)

    @torch.no_grad()
    def _prepare(self) -> list[Tensor]:
        """Filters by shape, then all other parameters, then the head."""
        self.head = self.model[self.network.head + 1]
        first = 1 + (self.network.nodes[0].layer.kind == "Resizing")
        self.preprocess, self.body = self.model[:first], self.model[first:]  # before and after augmentation
        share = self.context.batch / MUON_BATCH
        shortest = 1 / (NORM_MEMORY * self.length)
        filters: list[Tensor] = []
        for module in self.model.modules():
            if isinstance(module, Normalisation):
                module.momentum = min(NORM_MOMENTUM, max(NORM_MOMENTUM * math.sqrt(share), shortest))
                module.weight.requires_grad = False
            elif isinstance(module, nn.Conv2d | nn.Linear) and module is not self.head:
                filters.append(self._initialise(module))
        self.filters = len(filters)
        placed = {*filters, *self.head.parameters()}
        others = [each for each in self.model.parameters() if each.requires_grad and each not in placed]
        return [*sorted(filters, key=matrix), *others, *self.head.parameters()]

    def _initialise(self, module: nn.Conv2d | nn.Linear) -> Tensor:
        """As many filters as there are input channels start by passing one through."""
        weight, bound = module.weight, 1 / math.sqrt(module.weight[0].numel())
        weight.uniform_(-bound, bound, generator=self.generator)
        if isinstance(module, nn.Conv2d) and module.groups == 1:
            passing, (rows, columns) = weight[: module.in_channels].zero_(), module.kernel_size
            passing[:, :, rows // 2, columns // 2].diagonal().fill_(1)
        return weight

    @torch.no_grad()
    def _scale_head(self) -> Head:
        """Lets the logits start and learn alike, whatever the size and number of the head's inputs."""
        weight, *bias = self.head.parameters()
        features = self._run(self.model[: self.network.head + 1], self.context.statistics.sample(64))
        width = weight.shape[1]
        usual = min(max(width, HEAD_WIDTHS[0]), HEAD_WIDTHS[1])
        scale = HEAD_INPUT / math.sqrt(width * usual) / (features.float().square().mean().sqrt() + 0.01)
        weight.uniform_(-math.sqrt(3), math.sqrt(3), generator=self.generator).mul_(scale)
        return Head(weight.numel(), sum(map(torch.numel, bias)), scale, usual)

    @property
    def images_per_epoch(self) -> int:
        return self.context.images - self.context.images % self.context.batch

    def step(self, batch: Batch) -> None:
        images, targets = self.augment(
            self.preprocess(batch.images),
            (batch.labels[:, None] == self.every_class).float(),
            batch.indices,
            self.steps // self.steps_per_epoch,
            self.steps,
        )
        self._train(True)
        logits = self._run(self.body, images).float()
        smoothing = self.context.config.label_smoothing
        loss = functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
        gradient = flatten(torch.autograd.grad(loss, self.parameters))
        self.optimiser.step(gradient, self.steps, 1 - self.steps / self.length)
        self.steps += 1

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), **self.optimiser.state()}
