"""The gradient of the mean softmax cross-entropy. Training needs the loss's value for nothing."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit(do_not_specialize=["batch", "classes"], do_not_specialize_on_alignment=["labels"])
def loss_kernel(
    logits: tl.tensor,
    labels: tl.tensor,
    gradients: tl.tensor,
    batch: tl.tensor,
    classes: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row, column = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, COLUMNS)[None, :]
    inside = (row < batch) & (column < width)
    logit = tl.load(logits + row * width + column, inside, 0.0).to(tl.float32)
    logit = tl.where(column < classes, logit, float("-inf"))
    odds = tl.exp(logit - tl.max(logit, 1)[:, None])
    truth = (column == tl.load(labels + row, row < batch, 0)).to(tl.float32)
    tl.store(gradients + row * width + column, (odds / tl.sum(odds, 1)[:, None] - truth) / batch, inside)


def loss_gradient(logits: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Columns past `classes` are padding, and get zeros."""
    batch, width = logits.shape
    columns, gradient = triton.next_power_of_2(width), torch.empty_like(logits)
    rows = max(1, 512 // columns)
    loss_kernel[(triton.cdiv(batch, rows),)](logits, labels, gradient, batch, classes, width, rows, columns)
    return gradient
