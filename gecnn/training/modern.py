"""The modern recipe, after cifar10-airbench (Keller Jordan): it trains any network without tuning.

Muon trains filters and hidden units, and Nesterov's SGD all the rest. All rates fall to zero.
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
from gecnn.training.muon import Muon, matrix, renormalise

# The settings are for this batch. The loss is a sum, so SGD's steps shrink with a smaller one by themselves.
BATCH = 1000
BIAS_RATE, HEAD_RATE, MOMENTUM, DECAY = 0.053, 0.67, 0.85, 2e-3
# The most that one gradient adds to a bias, and to a weight of the head over its first size.
# Without this, many narrow networks fly apart in their first large batches.
BIAS_STEP, HEAD_STEP = 0.05, 0.5
NORM_MOMENTUM = 0.4
NORM_MEMORY = 0.1  # the longest part of a training that the running statistics may average over
SMOOTHING = 0.2
HEAD_INPUT, HEAD_WIDTHS = 4.5, (128, 512)  # the root mean square and the sizes for which its rate was chosen


class ModernLearner(Learner):
    def __init__(self, network: Network, context: TrainContext, generator: torch.Generator) -> None:
        self.share, self.length = (
            context.batch / BATCH,
            context.config.epochs * (context.images // context.batch),
        )
        super().__init__(network, context, generator)
        config, filters = context.config, self.parameters[: self.filters]
        # At a batch of 125, this root did better than the square root on CIFAR-10's validation set.
        self.muon = Muon(filters, config.learning_rate * self.share**0.25, context.precision)
        for matrices in self.muon.batches(self.master):
            renormalise(matrices)
        self.velocity = torch.zeros_like(self.master)
        self.rates = torch.full_like(self.master[self.muon.size :], BIAS_RATE)
        self.limits = torch.full_like(self.rates, BIAS_STEP)
        self._scale_head()
        self.augment = Augmenter(config.augmentation, config.flips, context.images, generator)
        self.every_class = torch.arange(self.classes, device=generator.device)

    @torch.no_grad()
    def _prepare(self) -> list[Tensor]:
        """Filters by shape, then all other parameters, then the head."""
        self.head = self.model[self.network.head + 1]
        self.standardise, self.body = self.model[0], self.model[1:]
        shortest = 1 / (NORM_MEMORY * self.length)
        filters: list[Tensor] = []
        for module in self.model.modules():
            if isinstance(module, Normalisation):
                module.momentum = min(NORM_MOMENTUM, max(NORM_MOMENTUM * math.sqrt(self.share), shortest))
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
    def _scale_head(self) -> None:
        """Lets the logits start and learn alike, whatever the size and number of the head's inputs."""
        weight, *bias = self.head.parameters()
        features = self._run(self.model[: self.network.head + 1], self.context.statistics.sample(64))
        width = weight.shape[1]
        usual = min(max(width, HEAD_WIDTHS[0]), HEAD_WIDTHS[1])
        scale = HEAD_INPUT / math.sqrt(width * usual) / (features.float().square().mean().sqrt() + 0.01)
        weight.uniform_(-math.sqrt(3), math.sqrt(3), generator=self.generator).mul_(scale)
        end = len(self.rates) - sum(map(torch.numel, bias))
        self.rates[end - weight.numel() : end] = HEAD_RATE * scale.square()
        self.limits[end - weight.numel() : end] = HEAD_STEP * scale
        self.rates[end:] = HEAD_RATE / usual**2

    @property
    def images_per_epoch(self) -> int:
        return self.context.images - self.context.images % self.context.batch

    def step(self, batch: Batch) -> None:
        images, targets = self.augment(
            self.standardise(batch.images),
            (batch.labels[:, None] == self.every_class).float(),
            batch.indices,
            self.steps // (self.length // self.context.config.epochs),
            self.steps,
        )
        self._train(True)
        logits = self._run(self.body, images).float()
        loss = functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=SMOOTHING)
        gradient = flatten(torch.autograd.grad(loss, self.parameters))
        self._update(gradient, 1 - self.steps / self.length)
        self.steps += 1

    def _update(self, gradient: Tensor, left: Tensor) -> None:
        self.muon.step(self.master, gradient, self.velocity, left)
        weights, gradient, velocity = (
            flat[self.muon.size :] for flat in (self.master, gradient, self.velocity)
        )
        gradient.mul_(self.rates).clamp_(-self.limits, self.limits).add_(weights, alpha=DECAY * self.share)
        torch.add(gradient, velocity, alpha=MOMENTUM, out=velocity)
        weights.addcmul_(gradient.add_(velocity, alpha=MOMENTUM), left, value=-1)

    def state(self) -> dict[str, Tensor]:
        return {**super().state(), "velocity": self.velocity}
