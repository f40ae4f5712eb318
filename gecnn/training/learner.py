"""A model with its optimiser: what every recipe's learner has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gecnn.experiment import Training
from gecnn.network.assembly import Network
from gecnn.training.cpu import hasten
from gecnn.training.modules import build, channels_first, channels_last
from gecnn.training.statistics import Statistics
from gecnn.training.sweep import Batch


@dataclass(frozen=True)
class Course:
    """What one training is to be."""

    settings: Training
    statistics: Statistics
    images: int
    batch: int
    epochs: int
    precision: torch.dtype  # of convolutions and matrix products
    kernels: bool = False  # whether Triton's may be used


class Learner(ABC):
    """The float32 weights that it trains are views of one flat buffer, so an update takes few operations.

    No method but `weights` reads a value back from the device, so a CUDA graph can capture them.
    """

    fused = False  # whether Triton kernels do all of a step, and so no generator is needed

    def __init__(self, network: Network, course: Course, generator: torch.Generator) -> None:
        self.network, self.course, self.generator = network, course, generator
        self.classes = network.shapes[-1][0]
        self.steps = torch.zeros((), dtype=torch.int32 if self.fused else None, device=generator.device)
        self.model = build(network, generator, course.settings.recipe == "modern")
        course.statistics.calibrate(self.model)
        if course.kernels:
            from gecnn.training.fused_normalisation import fuse_normalisations  # CPU builds lack Triton

            fuse_normalisations(self.model)
        elif generator.device.type == "cpu" and not self.fused:
            hasten(self.model, course.precision)
        self.parameters = self._prepare()
        self.master = flatten([parameter.detach() for parameter in self.parameters])
        self._compute_with(self.master)

    @abstractmethod
    def _prepare(self) -> list[Tensor]:
        """Make the model fit for this learner, and give the parameters to be trained."""

    @property
    def images_per_epoch(self) -> int:
        return self.course.images

    @abstractmethod
    def step(self, batch: Batch) -> None: ...

    def _compute_with(self, flat: Tensor) -> None:
        self.working = flat
        for parameter, view in zip(self.parameters, self._split(flat), strict=True):
            parameter.data = channels_first(view)

    def _split(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [part.view(channels_last(p).shape) for part, p in zip(parts, self.parameters, strict=True)]

    def _run(self, model: nn.Module, images: Tensor) -> Tensor:
        half = self.course.precision is not torch.float32 and not self.fused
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
        return {name: standalone(tensor) for name, tensor in self.model.state_dict().items()}


def standalone(tensor: Tensor) -> Tensor:
    """A copy that safetensors can store."""
    return tensor.to("cpu", copy=True, memory_format=torch.contiguous_format).contiguous()


def flatten(tensors: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    return torch.cat([channels_last(tensor).flatten() for tensor in tensors])
