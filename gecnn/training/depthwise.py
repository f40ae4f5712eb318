"""A depthwise convolution whose gradients are those of a grouped one with diagonal filters.

In bfloat16 on a CPU, a depthwise one that is strided or larger than 3x3 has slow gradients. The grouped ones
do up to 16 times the arithmetic, and still take a fraction of the time.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LARGEST_GROUP, SMALLEST_GROUP = 16, 4


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, geometry: tuple[Any, Any, Any]) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.geometry = geometry
        return functional.conv2d(input, weight, None, *geometry, len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        input, weight = ctx.saved_tensors
        group = math.gcd(len(weight), LARGEST_GROUP)
        diagonal = torch.eye(group, dtype=weight.dtype).repeat(len(weight) // group, 1)[:, :, None, None]
        grouped = (weight * diagonal).contiguous(memory_format=torch.channels_last)
        form = *ctx.geometry, False, (0, 0), len(weight) // group, (ctx.needs_input_grad[0], True, False)
        onward, whole, _ = torch.ops.aten.convolution_backward(gradients[0], input, grouped, None, *form)
        return onward, (whole * diagonal).sum(1, keepdim=True), None


class Depthwise(nn.Conv2d):
    def __init__(self, plain: nn.Conv2d, precision: torch.dtype) -> None:
        channels, geometry = plain.groups, (plain.stride, plain.padding, plain.dilation)
        super().__init__(channels, channels, plain.kernel_size, *geometry, channels)  # type: ignore[arg-type]
        self.weight, self.bias, self.precision = plain.weight, plain.bias, precision

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.dilation
        output: Tensor = _Depthwise.apply(input.to(self.precision), self.weight.to(self.precision), geometry)
        return output if self.bias is None else output + self.bias.to(self.precision)[:, None, None]


def is_slow(module: nn.Conv2d) -> bool:
    depthwise = module.groups == module.in_channels == module.out_channels
    awkward = max(module.kernel_size) > 3 or max(module.stride) > 1
    return depthwise and awkward and module.groups % SMALLEST_GROUP == 0
