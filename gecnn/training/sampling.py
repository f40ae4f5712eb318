"""The order in which an epoch takes the training images."""

import torch
from torch import Tensor


class Shuffle:
    """Every image once."""

    def __init__(self, labels: Tensor) -> None:
        self.labels = labels

    def order(self, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self.labels), generator=generator, device=self.labels.device)


class Oversample(Shuffle):
    """As many images as there are, with every class equally often. A rare class repeats its images evenly."""

    def __init__(self, labels: Tensor) -> None:
        super().__init__(labels)
        sizes = labels.cpu().unique(return_counts=True)[1]
        turn = torch.arange(len(labels))
        kind, rank = turn % len(sizes), turn // len(sizes)
        # Places among the images, once those are sorted by class.
        self.places = ((sizes.cumsum(0) - sizes)[kind] + rank % sizes[kind]).to(labels.device)

    def order(self, generator: torch.Generator) -> Tensor:
        shuffled = super().order(generator)
        by_class = shuffled[self.labels[shuffled].argsort(stable=True)]
        return by_class[self.places][super().order(generator)]
