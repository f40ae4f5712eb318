"""Sums of a matrix's columns, in a fixed order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

ROWS, COLUMNS = tl.constexpr(128), tl.constexpr(32)


@triton.jit(do_not_specialize=["height"])
def sums_kernel(matrix: tl.tensor, sums: tl.tensor, height: tl.tensor, width: tl.tensor) -> None:
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, height, ROWS):
        row = (first + tl.arange(0, ROWS))[:, None]
        inside = (row < height) & (column < width)[None, :]
        total += tl.load(matrix + row.to(tl.int64) * width + column[None, :], inside, 0.0).to(tl.float32)
    tl.store(sums + column, tl.sum(total, 0), column < width)


def column_sums(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    height, width = matrix.shape
    sums = matrix.new_empty(width, dtype=dtype)
    sums_kernel[(triton.cdiv(width, COLUMNS.value),)](matrix.contiguous(), sums, height, width)
    return sums
