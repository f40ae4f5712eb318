"""Batch normalisation with the activation after it, in training, over a matrix of pixels by channels.

Each way, one kernel sums over the pixels and another writes the result. The normalised values are
computed anew where they are needed, and never stored.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from gecnn.training.kernels.activations import ALL_CODES, activate_any, through_any
from gecnn.training.kernels.sums import column_sums

TILE = 2048  # values that a program holds at once
PARTIAL_SUMS = 1024  # the most programs along the pixels while summing; each leaves a row to add up


@triton.jit(do_not_specialize=["count", "code"])
def normalisation_kernel(
    inputs: tl.tensor,
    gradients: tl.tensor,  # of the outputs
    results: tl.tensor,  # rows of partial sums, or else the outputs or the inputs' gradients
    moments: tl.tensor,  # each channel's sum, then each one's sum of squares, both around its first pixel
    slopes: tl.tensor,  # the biases' gradients, then the scales'
    scales: tl.tensor,
    biases: tl.tensor,
    means: tl.tensor,  # the running statistics
    variances: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    code: tl.tensor,
    momentum: tl.tensor,
    epsilon: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    BACKWARD: tl.constexpr,
    SUMS: tl.constexpr,
) -> None:
    lane = tl.program_id(1) * LANES + tl.arange(0, LANES)
    used = lane < channels
    mean = tl.load(inputs + lane, used, 0.0).to(tl.float32)
    if BACKWARD or not SUMS:
        offset = tl.load(moments + lane, used, 0.0) / count
        variance = tl.load(moments + channels + lane, used, 0.0) / count - offset * offset
        variance = tl.maximum(variance, 0.0, propagate_nan=tl.PropagateNan.ALL)
        mean, precision = mean + offset, tl.rsqrt(variance + epsilon)
        scale, bias = tl.load(scales + lane, used, 0.0)[None, :], tl.load(biases + lane, used, 0.0)[None, :]
    if SUMS:
        firsts, seconds = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    elif BACKWARD:
        of_bias = tl.load(slopes + lane, used, 0.0)[None, :] / count
        of_scale = tl.load(slopes + channels + lane, used, 0.0)[None, :] / count
    else:
        keeps = used & (tl.program_id(0) == 0)
        old_mean, old_variance = tl.load(means + lane, keeps, 0.0), tl.load(variances + lane, keeps, 0.0)
        tl.debug_barrier()  # several threads hold each channel, and none may read what another has updated
        tl.store(means + lane, old_mean + momentum * (mean - old_mean), keeps)
        unbiased = variance * count / (count - 1)
        tl.store(variances + lane, old_variance + momentum * (unbiased - old_variance), keeps)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row = (start + tl.arange(0, ROWS))[:, None]
        live, at = (row < count) & used[None, :], row.to(tl.int64) * channels + lane[None, :]
        x = tl.where(live, tl.load(inputs + at, live, 0.0).to(tl.float32) - mean[None, :], 0.0)
        if BACKWARD:
            x *= precision[None, :]
            gradient = through_any(tl.load(gradients + at, live, 0.0).to(tl.float32), x * scale + bias, code)
            if SUMS:
                firsts, seconds = firsts + gradient, seconds + gradient * x
            else:
                tl.store(results + at, (gradient - of_bias - x * of_scale) * precision[None, :] * scale, live)
        elif SUMS:
            firsts, seconds = firsts + x, seconds + x * x
        else:
            tl.store(results + at, activate_any(x * precision[None, :] * scale + bias, code), live)
    if SUMS:
        sums = results + tl.program_id(0) * 2 * channels + lane
        tl.store(sums, tl.sum(firsts, 0), used)
        tl.store(sums + channels, tl.sum(seconds, 0), used)


def _pass(
    input: Tensor, gradient: Tensor | None, moments: Tensor | None, norm: nn.BatchNorm2d, activation: str
) -> tuple[Tensor, Tensor]:
    """Forward, or backward with a gradient and the moments: the result, and the sums that it needed."""
    channels, backward = input.shape[-1], gradient is not None
    count, lanes = input.numel() // channels, min(64, max(16, triton.next_power_of_2(channels)))
    tiles, rest = (
        triton.cdiv(count, TILE // lanes),
        (count, channels, ALL_CODES[activation], norm.momentum, norm.eps),
    )
    own = norm.weight, norm.bias, norm.running_mean, norm.running_var

    def launch(programs: int, results: Tensor, sums: Tensor, summing: bool) -> Tensor:
        normalisation_kernel[programs, triton.cdiv(channels, lanes)](
            *(input, input if gradient is None else gradient, results),
            *(sums if moments is None else moments, sums, *own, *rest),
            *(TILE // lanes, lanes, backward, summing),
        )
        return results

    partial = input.new_empty(min(tiles, PARTIAL_SUMS), 2 * channels, dtype=torch.float32)
    sums = column_sums(launch(len(partial), partial, partial, True), torch.float32)
    return launch(tiles, torch.empty_like(input), sums, False), sums


class _Normalisation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, scale: Tensor, bias: Tensor, norm: nn.BatchNorm2d, activation: str
    ) -> Tensor:
        output, moments = _pass(input, None, None, norm, activation)
        ctx.save_for_backward(input, moments)
        ctx.layer = norm, activation
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        input, moments = ctx.saved_tensors
        onward, slopes = _pass(input, gradients[0].contiguous(), moments, *ctx.layer)
        of_bias, of_scale = slopes.chunk(2)
        return onward, of_scale, of_bias, None, None


def normalise(input: Tensor, norm: nn.BatchNorm2d, activation: str) -> Tensor:
    """NHWC. It updates the module's running statistics."""
    if (
        input.data_ptr() % 16
    ):  # a later batch of a graph's images; it would be compiled for during the capture
        input = input.clone()
    output: Tensor = _Normalisation.apply(input.contiguous(), norm.weight, norm.bias, norm, activation)
    return output
