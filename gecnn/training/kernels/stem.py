"""The first convolution with its bias, activation and maximum pooling, as one kernel each way.

A program holds a tile of pooling windows by filters, and multiplies the patches at one cell of them at a
time. So neither the patches nor the convolution's output, the largest tensors of a step, ever reach memory.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gecnn.network.layers import pooled
from gecnn.training.kernels.activations import CODES, activate, through
from gecnn.training.kernels.patches import COLUMNS, gather
from gecnn.training.kernels.sums import column_sums
from gecnn.training.kernels.tail import Tail

# Windows per program. From 64 rows on, Hopper multiplies by `wgmma`, whose small shapes Triton can
# get wrong (its issues 10486 and 11366).
ROWS, WARPS = 32, 8
PARTIAL_SUMS = 128  # the most programs along the windows in the backward pass; each leaves a row to add up
SIZES = ["count", "height", "width", "channels", "tall", "wide", "down", "across"]
SIZES += ["rows", "columns", "top", "left", "code"]


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=["images"])
def stem_kernel(
    images: tl.tensor,
    weights: tl.tensor,  # going backward, the outputs' gradients
    biases: tl.tensor,  # going backward, the sums to be written: each row has the filters', then the biases'
    outputs: tl.tensor,
    winners: tl.tensor,
    count: tl.tensor,  # of pooling windows
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    tall: tl.tensor,  # a filter's size
    wide: tl.tensor,
    down: tl.tensor,  # the output's size
    across: tl.tensor,
    rows: tl.tensor,  # a pooling window's size
    columns: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    code: tl.tensor,
    filters: tl.tensor,
    length: tl.tensor,  # of a filter, with its padding
    WINDOWS: tl.constexpr,
    LANES: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    lane = tl.program_id(1) * LANES + tl.arange(0, LANES)
    used = (lane < filters)[None, :]
    if BACKWARD:  # the grid's third axis divides a filter's values
        value = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
        filter_sums, bias_sums = tl.zeros((COLUMNS, LANES), tl.float32), tl.zeros((LANES,), tl.float32)
    for start in range(tl.program_id(0) * WINDOWS, count, tl.num_programs(0) * WINDOWS):
        window = start + tl.arange(0, WINDOWS)
        line, live = window // across, (window < count)[:, None] & used
        y, x = line % down * rows - top, window % across * columns - left
        origin = ((line // down * height + y) * width + x).to(tl.int64) * channels
        at = window.to(tl.int64)[:, None] * filters + lane[None, :]
        if BACKWARD:
            gradient = tl.load(weights + at, live, 0.0).to(tl.float32)
            gradient = through(gradient, tl.load(outputs + at, live, 0.0).to(tl.float32), code)
            bias_sums += tl.sum(gradient, 0)
            winner = tl.load(winners + at, live, 0).to(tl.int32)
        else:
            best = tl.full((WINDOWS, LANES), float("-inf"), tl.float32)
            winner = tl.zeros((WINDOWS, LANES), tl.int32)
        for cell in range(rows * columns):
            i, j = cell // columns, cell % columns
            real = (window < count) & (y + i >= 0) & (y + i <= height - tall)
            real &= (x + j >= 0) & (x + j <= width - wide)
            corners = images + origin + (i * width + j) * channels
            if BACKWARD:
                pixels = gather(corners, real, value, width, channels, tall, wide)
                share = tl.where(winner == cell, gradient, 0.0).to(pixels.dtype)
                filter_sums = tl.dot(tl.trans(pixels), share, filter_sums, input_precision="ieee")
            else:
                total = tl.zeros((WINDOWS, LANES), tl.float32)
                for first in range(0, length, COLUMNS):
                    some = first + tl.arange(0, COLUMNS)
                    place, inside = lane[None, :] * length + some[:, None], used & (some < length)[:, None]
                    pixels = gather(corners, real, some, width, channels, tall, wide)
                    total = tl.dot(
                        pixels, tl.load(weights + place, inside, 0.0), total, input_precision="ieee"
                    )
                total = tl.where(real[:, None], total, float("-inf"))
                winner = tl.where(total > best, cell, winner)
                best = tl.maximum(best, total, propagate_nan=tl.PropagateNan.ALL)
        if not BACKWARD:
            bias = tl.load(biases + lane[None, :], used, 0.0).to(tl.float32)
            tl.store(outputs + at, activate(best + bias, code), live)
            tl.store(winners + at, winner, live)
    if BACKWARD:
        row = biases + tl.program_id(0).to(tl.int64) * (length + 1) * filters
        tl.store(row + lane[None, :] * length + value[:, None], filter_sums, used & (value < length)[:, None])
        tl.store(row + length * filters + lane, bias_sums, (lane < filters) & (tl.program_id(2) == 0))


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, size: tuple[int, int], tail: Tail
    ) -> Tensor:
        (batch, height, width, _), (filters, length), (rows, columns) = (
            images.shape,
            weight.shape,
            tail.window,
        )
        down, top = pooled(height - size[0] + 1, rows, tail.padding)
        across, left = pooled(width - size[1] + 1, columns, tail.padding)
        output, count = images.new_empty(batch, down, across, filters), batch * down * across
        winners = torch.empty_like(output, dtype=tail.index)
        lanes = min(128, max(16, triton.next_power_of_2(filters)))
        pooling = down, across, rows, columns, top, left
        ctx.sizes = count, *images.shape[1:], *size, *pooling, CODES[tail.activation]
        ctx.sizes += filters, length, ROWS, lanes
        ctx.grid = triton.cdiv(count, ROWS), triton.cdiv(filters, lanes)
        stem_kernel[ctx.grid](images, weight, bias, output, winners, *ctx.sizes, False, num_warps=WARPS)
        ctx.save_for_backward(images, output, winners)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor, None, None]:
        (images, output, winners), (*_, filters, length, _, _) = ctx.saved_tensors, ctx.sizes
        grid = min(PARTIAL_SUMS, ctx.grid[0]), ctx.grid[1], triton.cdiv(length, COLUMNS.value)
        sums = output.new_empty(grid[0], (length + 1) * filters, dtype=torch.float32)
        stem_kernel[grid](
            images, gradients[0].contiguous(), sums, output, winners, *ctx.sizes, True, num_warps=WARPS
        )
        of_filters, of_biases = column_sums(sums, output.dtype).split([length * filters, filters])
        return None, of_filters.view(filters, length), of_biases, None, None


def apply_stem(images: Tensor, weight: Tensor, bias: Tensor, size: tuple[int, int], tail: Tail) -> Tensor:
    """NHWC. A row of `weight` is one filter, channels last, then any padding. Images get no gradient."""
    output: Tensor = _Stem.apply(images.contiguous(), weight, bias, size, tail)
    return output
