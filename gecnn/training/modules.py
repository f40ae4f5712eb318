"""A network as plain torch.nn: the reference, the CPU's model and the form of its weights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gecnn.network.assembly import Network
from gecnn.network.layers import Shape, Values, pooled

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


def channels_last(tensor: Tensor) -> Tensor:
    """A view of images or filters with the channels as the last axis, as they lie in memory."""
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


def channels_first(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


class Dense(nn.Linear):
    """Flattens by height, width and channel, as Keras does."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(channels_last(input).flatten(1))


class AveragePooling(nn.AvgPool2d):
    """On CUDA, torch's channels-last kernel forgets the padding in the gradient (its issue 188344)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda and self.padding != (0, 0):
            input = input.clone(memory_format=torch.contiguous_format)
        return super().forward(input)


class Dropout(nn.Module):
    """Draws from its own candidate's generator, where nn.Dropout would share one with all others."""

    def __init__(self, rate: float, generator: torch.Generator) -> None:
        super().__init__()
        self.keep, self.generator = 1 - rate, generator

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        draws = torch.empty_like(input).uniform_(generator=self.generator)  # bernoulli_ is slower on a CPU
        return input * draws.lt_(self.keep).div_(self.keep)


def _glorot(module: nn.Conv2d | nn.Linear, generator: torch.Generator) -> nn.Module:
    assert module.bias is not None
    nn.init.xavier_uniform_(module.weight, generator=generator)
    nn.init.zeros_(module.bias)
    return module


def _convolution(values: Values, shape: Shape, generator: torch.Generator) -> nn.Module:
    convolution = nn.Conv2d(shape[2], values["filters"], values["kernel_size"], device=generator.device)
    return nn.Sequential(_glorot(convolution, generator), ACTIVATIONS[values["activation"]]())


def _pooling(pool: Callable[..., nn.Module], values: Values, shape: Shape, **options: bool) -> nn.Module:
    # ceil_mode supplies the odd padding cell, after the data.
    window, padding = values["pool_size"], values["padding"]
    before = tuple(pooled(side, size, padding)[1] for side, size in zip(shape, window, strict=False))
    return pool(window, padding=before, ceil_mode=padding == "same", **options)


def _dense(values: Values, shape: Shape, generator: torch.Generator) -> nn.Module:
    return _glorot(Dense(math.prod(shape), values["units"], device=generator.device), generator)


BUILDERS: dict[str, Callable[[Values, Shape, torch.Generator], nn.Module]] = {
    "Conv2D": _convolution,
    "MaxPooling2D": lambda values, shape, _: _pooling(nn.MaxPool2d, values, shape),
    "AveragePooling2D": lambda values, shape, _: _pooling(
        AveragePooling, values, shape, count_include_pad=False
    ),
    "Dropout": lambda values, _, generator: Dropout(values["rate"], generator),
    "Dense": _dense,
}


def build(network: Network, generator: torch.Generator) -> nn.Sequential:
    """One module per layer, newly initialised on the generator's device. Its input is NCHW."""
    inputs = zip(network.layers, (network.input, *network.shapes), strict=False)
    return nn.Sequential(*(BUILDERS[layer.kind](layer.values, shape, generator) for layer, shape in inputs))
