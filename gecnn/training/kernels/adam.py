"""Adam over one flat buffer, which also writes the weights that the next step computes with."""

import math

import triton
import triton.language as tl
from torch import Tensor

BLOCK = tl.constexpr(1024)


@triton.jit
def adam_kernel(
    master: tl.tensor,
    working: tl.tensor,
    gradients: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    rate: tl.tensor,
    beta1: tl.constexpr,
    beta2: tl.constexpr,
    log_beta1: tl.constexpr,
    log_beta2: tl.constexpr,
    epsilon: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside, step = at < size, tl.load(steps).to(tl.float32)
    gradient = tl.load(gradients + at, inside, 0.0).to(tl.float32)
    first = beta1 * tl.load(firsts + at, inside, 0.0) + (1 - beta1) * gradient
    second = beta2 * tl.load(seconds + at, inside, 0.0) + (1 - beta2) * gradient * gradient
    spread = tl.sqrt(second / (1 - tl.exp(step * log_beta2))) + epsilon
    weight = tl.load(master + at, inside, 0.0) - rate / (1 - tl.exp(step * log_beta1)) * first / spread
    tl.store(firsts + at, first, inside)
    tl.store(seconds + at, second, inside)
    tl.store(master + at, weight, inside)
    tl.store(working + at, weight, inside)


def adam_step(
    master: Tensor,
    working: Tensor,
    gradient: Tensor,
    moments: tuple[Tensor, Tensor],
    steps: Tensor,
    rate: float,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """`steps` counts this one too."""
    adam_kernel[(triton.cdiv(len(master), BLOCK.value),)](
        master, working, gradient, *moments, steps, len(master), rate, *betas, *map(math.log, betas), epsilon
    )
