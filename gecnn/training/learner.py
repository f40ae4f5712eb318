"""A model with its optimiser: what every recipe's learner has."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gecnn.config.recipes import RECIPES, TrainConfig
from gecnn.network.assembly import Network, walk
from gecnn.training.batches import Batch
from gecnn.training.cpu import optimise_for_cpu
from gecnn.training.modules import build, channels_first, channels_last
from gecnn.training.slots import STEPS_PER_CALL
from gecnn.training.statistics import Statistics


@dataclass(frozen=True)
class TrainContext:
    """A training's settings, with what the data and the device add to them."""

    config: TrainConfig
    statistics: Statistics
    images: int
    precision: torch.dtype  # of convolutions and matrix products
    kernels: bool = False  # whether Triton's may be used

    @property
    def batch(self) -> int:
        return min(self.images, self.config.batch_size)

    def steps(self, steps_per_epoch: int) -> int:
        """In the whole training. Part of an epoch is rounded to what a GPU does in one call."""
        whole, part = divmod(self.config.epochs, 1)
        rest = STEPS_PER_CALL * max(1, round(part * steps_per_epoch / STEPS_PER_CALL)) if part else 0
        return int(whole) * steps_per_epoch + min(rest, steps_per_epoch)


class Learner(ABC):
    """The float32 weights that it trains are views of one flat buffer, so an update takes few operations.

    No method but `weights` reads a value back from the device, so a CUDA graph can capture them.
    """

    fused = False  # whether Triton kernels do all of a step, and so no generator is needed
    larger_validation_batches = False  # whether its batch is small enough for validation to take several

    def __init__(self, network: Network, context: TrainContext, generator: torch.Generator) -> None:
        self.network, self.context, self.generator = network, context, generator
        self.classes = network.shapes[-1][0]
        self.steps = torch.zeros((), dtype=torch.int32 if self.fused else None, device=generator.device)
        self.model = build(network, generator, RECIPES[context.config.recipe].standardises)
        context.statistics.initialise(self.model)
        if context.kernels:
            from gecnn.training.fused_normalisation import fuse_normalisations  # CPU builds lack Triton

            fuse_normalisations(self.model)
        elif generator.device.type == "cpu" and not self.fused:
            optimise_for_cpu(self.model, context.precision)
        self.parameters = self._prepare()
        self.master = flatten([parameter.detach() for parameter in self.parameters])
        self._compute_with(self.master)

    @staticmethod
    def supports(network: Network) -> bool:
        return True

    @staticmethod
    def bytes_per_image(network: Network) -> int:
        """A generous guess at the activations that a GPU holds for the warmup and the graphs."""
        return 12 * activations(network)

    @abstractmethod
    def _prepare(self) -> list[Tensor]:
        """Make the model fit for this learner, and give the parameters to be trained."""

    @property
    def images_per_epoch(self) -> int:
        return self.context.images

    @abstractmethod
    def step(self, batch: Batch) -> None: ...

    def skip(self, steps: int) -> None:
        """Move on in the schedule without training."""
        self.steps += steps

    def _compute_with(self, flat: Tensor) -> None:
        self.working = flat
        for parameter, view in zip(self.parameters, self._split(flat), strict=True):
            parameter.data = channels_first(view)

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [part.view(channels_last(p).shape) for part, p in zip(parts, self.parameters, strict=True)]

    def _run(self, model: nn.Module, images: Tensor) -> Tensor:
        half = self.context.precision is not torch.float32 and not self.fused
        with torch.autocast(images.device.type, torch.bfloat16, enabled=half, cache_enabled=False):
            output: Tensor = model(images)
        return output

    def _train(self, training: bool) -> nn.Sequential:
        return self.model if self.model.training == training else self.model.train(training)

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        return self._run(self._train(False), images)[:, : self.classes]

    def state(self) -> dict[str, Tensor]:
        """The very tensors that a step changes."""
        return {"master": self.master, "steps": self.steps, **dict(self.model.named_buffers())}

    def load(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self.working.copy_(self.master)

    def weights(self) -> dict[str, Tensor]:
        """The state_dict of the plain model."""
        return {name: cpu_copy(tensor) for name, tensor in self.model.state_dict().items()}


def choose_learner(network: Network, recipe: str, kernels: bool) -> type[Learner]:
    # The fused one is imported only if it may be used, since CPU builds of torch lack Triton.
    names = (RECIPES[recipe].fused_learner if kernels else ""), RECIPES[recipe].learner
    kinds: Iterator[type[Learner]] = map(pkgutil.resolve_name, filter(None, names))
    return next(kind for kind in kinds if kind.supports(network))


def activations(network: Network) -> int:
    """The values that one image gives in all layers."""
    return sum(math.prod(node.output) for _, node in walk(network.nodes))


def cpu_copy(tensor: Tensor) -> Tensor:
    """A copy that safetensors can store."""
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).contiguous()


def flatten(tensors: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    return torch.cat([channels_last(tensor).flatten() for tensor in tensors])
