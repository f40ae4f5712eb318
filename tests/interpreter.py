"""Gives Triton's interpreter a GPU's bfloat16: it would truncate, and multiply matrices of the raw bits."""

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from gecnn.training.device import Device, open_device
from tests.conftest import GPU


def widened(handle):
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def rounded(handle):
    """To the nearest bfloat16, and to the even one in a tie."""
    bits = handle.data.astype(np.float32).view(np.uint32)
    return TensorHandle(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16), tl.bfloat16)


def teach_bfloat16(monkeypatch):
    cast, dot = InterpreterBuilder.cast_impl, InterpreterBuilder.create_dot

    def cast_impl(self, source, target):
        return rounded(source) if target.scalar == tl.bfloat16 else cast(self, widened(source), target)

    monkeypatch.setattr(InterpreterBuilder, "cast_impl", cast_impl)
    monkeypatch.setattr(
        InterpreterBuilder, "create_dot", lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    )


@pytest.fixture
def bfloat16_device(monkeypatch):
    """With kernels: the GPU if there is one, else the interpreter."""
    if GPU:
        return open_device(gpu=True)
    teach_bfloat16(monkeypatch)
    return Device(torch.device("cpu"), torch.bfloat16, True, "interpreter")
