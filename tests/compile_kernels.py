"""Compiles every kernel that training some networks launches, for the GPU generation given, without a GPU.

It runs as a process of its own, since Triton decides at import whether kernels are interpreted.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from gecnn.network.assembly import assemble
from gecnn.training.fused_learner import FusedLearner

NETWORK = "Conv2D 16 3 relu, Conv2D 16 3 elu, MaxPooling2D 2, AveragePooling2D 2, Dropout 0.5, Dense 10"


def compile_instead(kernel, *arguments, grid, warmup):
    given = list(zip(kernel.params, arguments, strict=True))
    constants = {parameter.name: value for parameter, value in given if parameter.is_constexpr}
    signature = {p.name: "constexpr" if p.is_constexpr else mangle_type(value) for p, value in given}
    compiled = triton.compile(
        ASTSource(kernel, signature, constants), GPUTarget("cuda", int(sys.argv[1]), 32)
    )
    print(kernel.__name__, constants.get("POOL", "-"), len(compiled.asm["cubin"]))


if __name__ == "__main__":
    JITFunction.run = compile_instead
    learner = FusedLearner(assemble([NETWORK], (12, 12, 3), 10), 0.001, torch.Generator())
    learner.step(torch.zeros(2, 3, 12, 12, dtype=torch.bfloat16), torch.zeros(2, dtype=torch.long))
