"""The modules that torch.nn lacks. An exported model.py copies those it uses, so they need only torch."""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    """Gives each channel of the training images a mean of 0 and a deviation of 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("deviation", torch.ones(channels, 1, 1))

    def forward(self, input: Tensor) -> Tensor:
        return (input - self.mean) / self.deviation


class Resizing(nn.Module):
    """Averages over whole pixels as far as that goes, and then interpolates."""

    def __init__(self, window: tuple[int, int], size: tuple[int, int]) -> None:
        super().__init__()
        self.window, self.size = window, size

    def forward(self, input: Tensor) -> Tensor:
        input = nn.functional.avg_pool2d(input, self.window)
        if input.shape[2:] == self.size:
            return input
        output: Tensor = nn.functional.interpolate(input, self.size, mode="bilinear")
        return output


class Whitening(nn.Module):
    """A fixed convolution onto the principal components of the training images' patches, with both signs."""

    filters: Tensor

    def __init__(self, channels: int, window: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(2 * channels * window[0] * window[1], channels, *window))

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.conv2d(input, self.filters)


class Flatten(nn.Module):
    """By height, width and channel, as Keras does."""

    def forward(self, input: Tensor) -> Tensor:
        return input.movedim(1, -1).flatten(1)


class Dense(nn.Linear):
    """Flattens its input by height, width and channel."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1).flatten(1))


class AveragePooling(nn.AvgPool2d):
    """On CUDA, torch's channels-last kernel forgets the padding in the gradient (its issue 188344)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda and self.padding != (0, 0):
            input = input.clone(memory_format=torch.contiguous_format)
        return super().forward(input)


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that the means of all channels decide."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.gates = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid()
        )

    def forward(self, input: Tensor) -> Tensor:
        gates: Tensor = self.gates(input.movedim(1, -1).mean((1, 2)))  # its gradient stays channels-last
        return input * gates[:, :, None, None]


class Sum(nn.ModuleList):
    """Adds what its branches make of one input. A residual block is a body and a shortcut."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, input: Tensor) -> Tensor:
        first, *others = (branch(input) for branch in self)
        total: Tensor = sum(others, first)
        return total


class Concatenation(nn.ModuleList):
    """Joins the channels that its branches make of one input."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, input: Tensor) -> Tensor:
        return torch.cat([branch(input) for branch in self], 1)
