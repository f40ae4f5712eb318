"""Activations chosen at run time."""

import triton
import triton.language as tl

from gecnn.training import cpu

# These rise, so a maximum can be taken before them, and their slope follows from their output.
CODES = {"linear": 0, "relu": 1, "elu": 2, "selu": 3, "tanh": 4, "sigmoid": 5}
ALL_CODES = CODES | {"gelu": 6, "silu": 7}
RELU, ELU, SELU, TANH, SIGMOID, GELU, SILU = (tl.constexpr(code) for code in list(ALL_CODES.values())[1:])
SELU_SCALE, SELU_ALPHA = tl.constexpr(cpu.SELU_SCALE), tl.constexpr(cpu.SELU_ALPHA)


@triton.jit
def activate(x: tl.tensor, code: tl.tensor) -> tl.tensor:
    if code == RELU:
        x = tl.where(x < 0, 0.0, x)
    elif code == ELU:
        x = tl.where(x > 0, x, tl.exp(x) - 1)
    elif code == SELU:
        x = SELU_SCALE * tl.where(x > 0, x, SELU_ALPHA * (tl.exp(x) - 1))
    elif code == TANH:
        x = 2 * tl.sigmoid(2 * x) - 1
    elif code == SIGMOID:
        x = tl.sigmoid(x)
    return x


@triton.jit
def through(gradient: tl.tensor, y: tl.tensor, code: tl.tensor) -> tl.tensor:
    """The gradient before the activation, from the one after it and its output."""
    if code == RELU:
        gradient = tl.where(y > 0, gradient, 0.0)
    elif code == ELU:
        gradient *= tl.where(y > 0, 1.0, y + 1)
    elif code == SELU:
        gradient *= tl.where(y > 0, SELU_SCALE, y + SELU_SCALE * SELU_ALPHA)
    elif code == TANH:
        gradient *= 1 - y * y
    elif code == SIGMOID:
        gradient *= y * (1 - y)
    return gradient


@triton.jit
def _normal_below(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)


@triton.jit
def activate_any(x: tl.tensor, code: tl.tensor) -> tl.tensor:
    if code == GELU:
        x *= _normal_below(x)
    elif code == SILU:
        x *= tl.sigmoid(x)
    else:
        x = activate(x, code)
    return x


@triton.jit
def through_any(gradient: tl.tensor, x: tl.tensor, code: tl.tensor) -> tl.tensor:
    """The gradient before the activation, from the one after it and its input."""
    if code == GELU:
        gradient *= _normal_below(x) + x * 0.3989422804014327 * tl.exp(-0.5 * x * x)
    elif code == SILU:
        gradient *= tl.sigmoid(x) * (1 + x * (1 - tl.sigmoid(x)))
    else:
        gradient = through(gradient, activate(x, code), code)
    return gradient
