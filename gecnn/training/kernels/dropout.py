"""Dropout whose mask is a function of a key and the step, so it is computed twice and never stored."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = tl.constexpr(1024)
DRAWS = tl.constexpr(4)  # what one call of Philox gives
ROUNDS = tl.constexpr(7)  # the fewest with which Philox passes BigCrush (Salmon et al., 2011)


@triton.jit
def dropout_kernel(
    inputs: tl.tensor, outputs: tl.tensor, key: tl.tensor, steps: tl.tensor, size: tl.tensor, rate: tl.tensor
) -> None:
    lane = tl.arange(0, BLOCK)
    draws = tl.rand4x(tl.load(key) + tl.load(steps), tl.program_id(0) * BLOCK + lane, ROUNDS)
    for draw in tl.static_range(DRAWS):
        at = (tl.program_id(0).to(tl.int64) * DRAWS + draw) * BLOCK + lane
        value = tl.load(inputs + at, at < size, 0.0).to(tl.float32)
        tl.store(outputs + at, tl.where(draws[draw] >= rate, value * (1 / (1 - rate)), 0.0), at < size)


def _drop(input: Tensor, rate: float, key: Tensor, steps: Tensor) -> Tensor:
    input, size = input.contiguous(), input.numel()
    output = torch.empty_like(input)
    dropout_kernel[(triton.cdiv(size, BLOCK.value * DRAWS.value),)](input, output, key, steps, size, rate)
    return output


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, rate: float, key: Tensor, steps: Tensor) -> Tensor:
        ctx.mask = rate, key, steps
        return _drop(input, rate, key, steps)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return _drop(gradients[0], *ctx.mask), None, None, None


def dropout(input: Tensor, rate: float, key: Tensor, steps: Tensor) -> Tensor:
    """`steps` may change only after the backward pass."""
    output: Tensor = _Dropout.apply(input, rate, key, steps)
    return output
