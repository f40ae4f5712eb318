"""The first convolution as a matrix product of image patches."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gecnn.training.kernels.sums import column_sums

ROWS, COLUMNS = tl.constexpr(64), tl.constexpr(32)


@triton.jit
def gather(
    corners: tl.tensor,
    real: tl.tensor,
    value: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    window_height: tl.tensor,
    window_width: tl.tensor,
) -> tl.tensor:
    """These values of the patches whose first pixels `corners` points to, and zeros past a patch's end."""
    run = window_width * channels  # the values of a patch that lie side by side in the image
    offset = value // run * width * channels + value % run
    inside = real[:, None] & (value < window_height * run)[None, :]
    return tl.load(corners[:, None] + offset[None, :], inside, 0.0)


@triton.jit(
    do_not_specialize=["count", "height", "width", "channels", "window_height", "window_width"],
    do_not_specialize_on_alignment=["images"],
)
def patches_kernel(
    images: tl.tensor,
    patches: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    window_height: tl.tensor,
    window_width: tl.tensor,
    length: tl.tensor,
) -> None:
    patch = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    across, down = width - window_width + 1, height - window_height + 1
    line = patch // across
    corner = ((line // down * height + line % down) * width + patch % across).to(tl.int64) * channels
    for first in range(0, length, COLUMNS):
        value = first + tl.arange(0, COLUMNS)
        pixels = gather(images + corner, patch < count, value, width, channels, window_height, window_width)
        inside = (patch < count)[:, None] & (value < length)[None, :]
        tl.store(patches + patch.to(tl.int64)[:, None] * length + value[None, :], pixels, inside)


class _PatchConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, window: tuple[int, int]) -> Tensor:
        batch, height, width, channels = images.shape
        down, across, length = height - window[0] + 1, width - window[1] + 1, weight.shape[1]
        patches, count = images.new_empty(batch, down * across, length), batch * down * across
        patches_kernel[(triton.cdiv(count, ROWS.value),)](
            images.contiguous(), patches, count, height, width, channels, *window, length
        )
        ctx.save_for_backward(patches)
        return (patches.flatten(0, 1) @ weight.T).view(batch, down, across, -1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, None]:
        # One product per image: a single one would be a long sum with too few outputs to fill a GPU.
        shares = gradients[0].flatten(1, 2).mT @ ctx.saved_tensors[0]
        return None, column_sums(shares.flatten(1), shares.dtype).view(shares.shape[1:]), None


def patch_convolution(images: Tensor, weight: Tensor, window: tuple[int, int]) -> Tensor:
    """NHWC. A row of `weight` is one filter, channels last, then any padding. Images get no gradient."""
    output: Tensor = _PatchConvolution.apply(images, weight, window)
    return output
