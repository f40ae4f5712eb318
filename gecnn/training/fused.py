"""Replaces runs of a model's layers with modules that call the Triton kernels."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gecnn.network.assembly import Network
from gecnn.network.layers import Layer
from gecnn.training.kernels.activations import CODES
from gecnn.training.kernels.dropout import dropout
from gecnn.training.kernels.patches import patch_convolution
from gecnn.training.kernels.stem import apply_stem
from gecnn.training.kernels.sums import column_sums
from gecnn.training.kernels.tail import AVERAGE, MAXIMUM, Tail, apply_tail
from gecnn.training.modules import channels_first, channels_last

POOLS = {"MaxPooling2D": MAXIMUM.value, "AveragePooling2D": AVERAGE.value}
ALIGNED = 16  # matrix products are fast when their sides are multiples of this
FEW_CHANNELS = 8  # below this, cuDNN has no fast convolution


class Convolution(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, tail: Tail, reads_images: bool) -> None:
        super().__init__()
        self.window, self.tail = (weight.shape[2], weight.shape[3]), tail
        if reads_images and weight.shape[1] < FEW_CHANNELS:
            weight = channels_last(weight).flatten(1)
            weight = functional.pad(weight, (0, -weight.shape[1] % ALIGNED))
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.ndim == 2 and self.tail.pool == MAXIMUM.value:
            return channels_first(
                apply_stem(channels_last(input), self.weight, self.bias, self.window, self.tail)
            )
        if self.weight.ndim == 2:
            output = patch_convolution(channels_last(input), self.weight, self.window)
        else:
            output = channels_last(functional.conv2d(input, self.weight))
        return channels_first(apply_tail(output, self.bias, self.tail))


class Pooling(nn.Module):
    def __init__(self, tail: Tail) -> None:
        super().__init__()
        self.tail = tail

    def forward(self, input: Tensor) -> Tensor:
        return channels_first(apply_tail(channels_last(input), None, self.tail))


class Dropout(nn.Module):
    def __init__(self, rate: float, generator: torch.Generator, steps: Tensor) -> None:
        super().__init__()
        self.rate, self.steps = rate, steps
        self.key = torch.randint(2**62, (), generator=generator, device=generator.device)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        return channels_first(dropout(channels_last(input), self.rate, self.key, self.steps))


class _Linear(torch.autograd.Function):
    """functional.linear, but for the bias's gradient, which torch sums slowly."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(input, weight)
        return functional.linear(input, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (input, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        onward = gradient @ weight if ctx.needs_input_grad[0] else None
        return onward, gradient.T @ input, column_sums(gradient, gradient.dtype)


class Dense(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, gives_classes: bool) -> None:
        super().__init__()
        spare = -len(bias) % ALIGNED if gives_classes else 0  # the loss gives them no gradient
        self.weight = nn.Parameter(functional.pad(weight, (0, 0, 0, spare)))
        self.bias = nn.Parameter(functional.pad(bias, (0, spare)))

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _Linear.apply(channels_last(input).flatten(1), self.weight, self.bias)
        return output


def _pooled(tail: Tail, layer: Layer) -> Tail:
    return replace(
        tail, pool=POOLS[layer.kind], window=layer.values["pool_size"], padding=layer.values["padding"]
    )


def fusable(network: Network) -> bool:
    """Whether it has only the paper's layers, which are those that the kernels cover."""

    def covered(layer: Layer) -> bool:
        if layer.kind == "Conv2D":
            return [*layer.stated] == ["filters", "kernel_size", "activation"] and layer.values[
                "activation"
            ] in CODES
        return layer.kind in (*POOLS, "Dropout") or (
            layer.kind == "Dense" and "activation" not in layer.stated
        )

    return all(covered(node.layer) for node in network.nodes)


def fuse(network: Network, model: nn.Sequential, generator: torch.Generator, steps: Tensor) -> nn.Sequential:
    """The same function, with the same parameters in the same order.

    A parameter may be flattened after its first axis and padded with zeros, and so may the output.
    `steps` counts the optimiser's steps, and gives each its own dropout masks.
    """
    fused: list[nn.Module] = []
    for place, ((layer, *_), module) in enumerate(zip(network.nodes, model, strict=True)):
        parameters = [parameter.detach() for parameter in module.parameters()]
        if layer.kind == "Conv2D":
            tail = Tail(layer.values["activation"])
            fused.append(Convolution(parameters[0], parameters[1], tail, reads_images=place == 0))
        elif layer.kind in POOLS and fused and isinstance(fused[-1], Convolution) and not fused[-1].tail.pool:
            fused[-1].tail = _pooled(fused[-1].tail, layer)
        elif layer.kind in POOLS:
            fused.append(Pooling(_pooled(Tail("linear"), layer)))
        elif layer.kind == "Dropout":
            fused.append(Dropout(layer.values["rate"], generator, steps))
        else:
            fused.append(Dense(parameters[0], parameters[1], gives_classes=place == network.head))
    return nn.Sequential(*fused)
