"""What follows a convolution, as one kernel each way: bias, activation and pooling over NHWC.

A program holds a tile of pooling windows by channels, and walks through the windows' cells together.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gecnn.network.layers import pooled
from gecnn.training.kernels.activations import CODES, activate, through
from gecnn.training.kernels.sums import column_sums

NONE, MAXIMUM, AVERAGE = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
TOGETHER = tl.constexpr(4)  # cells whose loads are in flight at once
TILE = 1024  # values per program: 16 bytes a thread
PARTIAL_SUMS = 1024  # the most programs along the windows in the backward pass; each leaves a row to add up
SIZES = ["count", "height", "width", "down", "across", "rows", "columns", "top", "left", "code", "biased"]


@dataclass(frozen=True)
class Tail:
    activation: str
    pool: int = NONE.value
    window: tuple[int, int] = (1, 1)
    padding: str = "valid"

    @property
    def index(self) -> torch.dtype:
        """Of a window's cell."""
        return torch.uint8 if self.window[0] * self.window[1] <= 256 else torch.int32


@triton.jit
def _span(first: tl.tensor, length: tl.tensor, side: tl.tensor) -> tl.tensor:
    """How many of a window's cells along one axis hold data."""
    return tl.minimum(first + length, side) - tl.maximum(first, 0)


@triton.jit(do_not_specialize=SIZES)
def forward_kernel(
    inputs: tl.tensor,
    biases: tl.tensor,
    outputs: tl.tensor,
    winners: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    code: tl.tensor,
    biased: tl.tensor,
    channels: tl.tensor,
    POOL: tl.constexpr,
    WINDOWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    window = (tl.program_id(0) * WINDOWS + tl.arange(0, WINDOWS))[:, None]
    channel = (tl.program_id(1) * LANES + tl.arange(0, LANES))[None, :]
    live, at = (window < count) & (channel < channels), window.to(tl.int64) * channels + channel
    bias = tl.load(biases + channel, (channel < channels) & (biased != 0), 0.0).to(tl.float32)
    if POOL == NONE:
        result = activate(tl.load(inputs + at, live, 0.0).to(tl.float32) + bias, code)
    else:
        line = window // across
        y, x = line % down * rows - top, window % across * columns - left
        corner = inputs + ((line // down * height + y) * width + x).to(tl.int64) * channels + channel
        result = tl.full((WINDOWS, LANES), float("-inf") if POOL == MAXIMUM else 0.0, tl.float32)
        winner = tl.zeros((WINDOWS, LANES), tl.int32)
        for first in range(0, rows * columns, TOGETHER):
            for extra in tl.static_range(TOGETHER):
                i, j = (first + extra) // columns, (first + extra) % columns
                real = live & ((i < rows) & (y + i >= 0) & (y + i < height) & (x + j >= 0) & (x + j < width))
                cell = corner + (i * width + j) * channels
                if POOL == MAXIMUM:
                    value = tl.load(cell, real, float("-inf")).to(tl.float32)
                    winner = tl.where(value > result, first + extra, winner)
                    result = tl.maximum(result, value, propagate_nan=tl.PropagateNan.ALL)
                else:
                    result += tl.where(
                        real, activate(tl.load(cell, real, 0.0).to(tl.float32) + bias, code), 0.0
                    )
        if POOL == MAXIMUM:
            result = activate(result + bias, code)
            tl.store(winners + at, winner, live)
        else:
            result /= _span(y, rows, height) * _span(x, columns, width)
    tl.store(outputs + at, result, live)


@triton.jit(do_not_specialize=SIZES)
def backward_kernel(
    values: tl.tensor,  # the inputs after an average, else the outputs
    biases: tl.tensor,
    winners: tl.tensor,
    gradients: tl.tensor,
    onward: tl.tensor,
    bias_sums: tl.tensor,
    count: tl.tensor,  # of windows that cover the whole input, also the edge that `valid` leaves out
    height: tl.tensor,
    width: tl.tensor,
    down: tl.tensor,
    across: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    code: tl.tensor,
    biased: tl.tensor,
    channels: tl.tensor,
    POOL: tl.constexpr,
    WINDOWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    lane = tl.program_id(1) * LANES + tl.arange(0, LANES)
    channel, total = lane[None, :], tl.zeros((WINDOWS, LANES), tl.float32)
    bias = tl.load(biases + channel, (channel < channels) & (biased != 0), 0.0).to(tl.float32)
    all_down, all_across = tl.cdiv(height + top, rows), tl.cdiv(width + left, columns)
    for start in range(tl.program_id(0) * WINDOWS, count, tl.num_programs(0) * WINDOWS):
        window = (start + tl.arange(0, WINDOWS))[:, None]
        live = (window < count) & (channel < channels)
        if POOL == NONE:
            used, at = live, window.to(tl.int64) * channels + channel
        else:
            line, column = window // all_across, window % all_across
            image, row = line // all_down, line % all_down
            used = live & ((row < down) & (column < across))
            at = ((image * down + row) * across + column).to(tl.int64) * channels + channel
            y, x = row * rows - top, column * columns - left
            corner = ((image * height + y) * width + x).to(tl.int64) * channels + channel
        gradient = tl.load(gradients + at, used, 0.0).to(tl.float32)
        if POOL == AVERAGE:
            gradient /= _span(y, rows, height) * _span(x, columns, width)
        else:
            gradient = through(gradient, tl.load(values + at, used, 0.0).to(tl.float32), code)
            total += gradient
        if POOL == NONE:
            tl.store(onward + at, gradient, live)
        else:
            if POOL == MAXIMUM:
                winner = tl.load(winners + at, used, 0).to(tl.int32)
            for first in range(0, rows * columns, TOGETHER):
                for extra in tl.static_range(TOGETHER):
                    i, j = (first + extra) // columns, (first + extra) % columns
                    real = live & (
                        (i < rows) & (y + i >= 0) & (y + i < height) & (x + j >= 0) & (x + j < width)
                    )
                    cell = corner + (i * width + j) * channels
                    if POOL == MAXIMUM:
                        share = tl.where(winner == first + extra, gradient, 0.0)
                    else:
                        value = activate(tl.load(values + cell, real, 0.0).to(tl.float32) + bias, code)
                        share = tl.where(real, through(gradient, value, code), 0.0)
                        total += share
                    tl.store(onward + cell, share, real)
    tl.store(bias_sums + tl.program_id(0) * channels + lane, tl.sum(total, 0), lane < channels)


class _Tail(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, bias: Tensor | None, tail: Tail) -> Tensor:
        batch, height, width, channels = input.shape
        (rows, columns), lanes = tail.window, min(64, max(16, triton.next_power_of_2(channels)))
        (down, top), (across, left) = pooled(height, rows, tail.padding), pooled(width, columns, tail.padding)
        output = input.new_empty(batch, down, across, channels)
        winners = input.new_empty(output.shape if tail.pool == MAXIMUM.value else 1, dtype=tail.index)
        biases = input.new_empty(1) if bias is None else bias
        sizes = (
            height,
            width,
            down,
            across,
            rows,
            columns,
            top,
            left,
            CODES[tail.activation],
            int(bias is not None),
        )
        ctx.arguments = *sizes, channels, tail.pool, TILE // lanes, lanes
        ctx.shape, ctx.count = (
            input.shape,
            batch * triton.cdiv(height + top, rows) * triton.cdiv(width + left, columns),
        )
        count = batch * down * across
        grid = triton.cdiv(count, TILE // lanes), triton.cdiv(channels, lanes)
        forward_kernel[grid](input, biases, output, winners, count, *ctx.arguments)
        ctx.save_for_backward(input if tail.pool == AVERAGE.value else output, biases, winners)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        gradient, (*_, channels, _, windows, lanes) = gradients[0].contiguous(), ctx.arguments
        grid = min(PARTIAL_SUMS, triton.cdiv(ctx.count, windows)), triton.cdiv(channels, lanes)
        onward, sums = (
            gradient.new_empty(ctx.shape),
            gradient.new_empty(grid[0], channels, dtype=torch.float32),
        )
        backward_kernel[grid](*ctx.saved_tensors, gradient, onward, sums, ctx.count, *ctx.arguments)
        return onward, column_sums(sums, gradient.dtype) if ctx.needs_input_grad[1] else None, None


def apply_tail(input: Tensor, bias: Tensor | None, tail: Tail) -> Tensor:
    output: Tensor = _Tail.apply(input.contiguous(), bias, tail)
    return output
