"""What a model takes from the training images before it learns: their spread, and their patches' axes."""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from gecnn.training.custom_modules import Resizing, Standardise, Whitening
from gecnn.training.modules import channels_first

Size = tuple[int, int]

VALUES = 10_000_000  # that a statistic reads
NOISE = 5e-4  # added to a component's variance, as a share of a pixel's, so that empty ones are not blown up
FLATTEST = 1 / 255  # the least deviation, for a channel that never changes


class Statistics:
    """Computed once per trainer, on the CPU, from the first training images, whose classes are mixed."""

    def __init__(self, images: Tensor) -> None:
        self.images = images
        self._moments, self._filters = cache(self._moments_of_channels), cache(self._whitening_filters)

    def sample(self, count: int) -> Tensor:
        """NCHW from 0 to 1, on the images' device."""
        return channels_first(self.images[:count] / 255)

    def initialise(self, model: nn.Sequential) -> None:
        resizing = None
        for module in model.modules():
            if isinstance(module, Resizing):
                resizing = module.window, module.size
            elif isinstance(module, Standardise):
                for buffer, value in zip((module.mean, module.deviation), self._moments(), strict=True):
                    buffer.copy_(value)
            elif isinstance(module, Whitening):
                filters = self._filters(module.filters.shape[2:], isinstance(model[0], Standardise), resizing)
                module.filters = filters.to(module.filters, copy=True, memory_format=torch.channels_last)

    def _values(self, per_value: int) -> Tensor:
        return self.sample(max(1, VALUES // per_value // self.images[0].numel())).cpu().double()

    def _moments_of_channels(self) -> tuple[Tensor, Tensor]:
        deviation, mean = torch.std_mean(self._values(1), (0, 2, 3), correction=0, keepdim=True)
        return mean[0], deviation[0].clamp(min=FLATTEST)

    def _whitening_filters(
        self, window: torch.Size, standardised: bool, resizing: tuple[Size, Size] | None
    ) -> Tensor:
        images, (mean, deviation) = self._values(math.prod(window)), self._moments()
        if resizing:
            images = Resizing(*resizing)(images)
        if standardised:
            images, deviation = (images - mean) / deviation, torch.ones(())
        padding = [max(0, size - side) for size, side in zip(window, images.shape[2:], strict=True)]
        patches = functional.unfold(images, tuple(window), padding=tuple(padding)).mT.flatten(0, 1)
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = axes.T / (variances[:, None].clamp(min=0) + NOISE * deviation.square().mean()).sqrt()
        return torch.cat([filters, -filters]).view(2 * len(filters), -1, *window)
