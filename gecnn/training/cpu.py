"""Faster forms, on a CPU, of a plain model's modules. The function and the weights' names stay the same."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from gecnn.training.depthwise import Depthwise, is_slow
from gecnn.training.modules import substitute

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
RISING = nn.ReLU, nn.ELU, nn.SELU, nn.Tanh, nn.Sigmoid


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, scale: float, alpha: float) -> Tensor:
        below = (
            input.clamp(max=0).float().exp_().sub_(1).to(input.dtype)
        )  # bfloat16 would lose what is near 0
        output = below.mul_(scale * alpha).add_(input.relu(), alpha=scale)
        ctx.save_for_backward(output)
        ctx.scale, ctx.alpha = scale, alpha
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (output,), from_output = ctx.saved_tensors, True
        return (
            torch.ops.aten.elu_backward(gradients[0], ctx.alpha, ctx.scale, 1, from_output, output),
            None,
            None,
        )


class Elu(nn.Module):
    """Through exp. torch's own goes through expm1, which can take longer than a convolution."""

    def __init__(self, scale: float, alpha: float) -> None:
        super().__init__()
        self.scale, self.alpha = scale, alpha

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _Elu.apply(input, self.scale, self.alpha)
        return output


def _faster(module: nn.Module, precision: torch.dtype) -> nn.Module | None:
    if isinstance(module, nn.Conv2d) and precision is not torch.float32 and is_slow(module):
        return Depthwise(module, precision)
    if isinstance(module, nn.ELU):
        return Elu(1.0, module.alpha)
    return Elu(SELU_SCALE, SELU_ALPHA) if isinstance(module, nn.SELU) else None


def optimise_for_cpu(model: nn.Sequential, precision: torch.dtype) -> None:
    for place, (module, following) in enumerate(pairwise(list(model)), 1):
        activated = isinstance(module, nn.Sequential) and isinstance(module[-1], RISING)
        if activated and isinstance(following, nn.MaxPool2d):  # only the maximum needs activating
            model[place] = nn.Sequential(following, module.pop(-1))  # type: ignore[operator]
    substitute(model, lambda module: _faster(module, precision))
