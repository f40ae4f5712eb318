"""ELU and SELU through exp. On a CPU, torch's own go through expm1, which takes longer than a convolution."""

from typing import Any

import torch
from torch import Tensor, nn

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, scale: float, alpha: float) -> Tensor:
        output = input.clamp(max=0).exp_().sub_(1).mul_(scale * alpha).add_(input.relu(), alpha=scale)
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
    def __init__(self, scale: float, alpha: float) -> None:
        super().__init__()
        self.scale, self.alpha = scale, alpha

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _Elu.apply(input, self.scale, self.alpha)
        return output


def replace_elus(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.ELU):
            model.set_submodule(name, Elu(1.0, module.alpha))
        elif isinstance(module, nn.SELU):
            model.set_submodule(name, Elu(SELU_SCALE, SELU_ALPHA))
