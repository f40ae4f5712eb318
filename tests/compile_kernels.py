"""Compiles, without a GPU, every kernel that a training step launches, for the compute capability given.

It runs as a process of its own, since Triton decides at import whether kernels are interpreted.
"""

import json
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from gecnn.network.assembly import assemble
from gecnn.training.batches import Batch
from gecnn.training.fused_learner import FusedLearner
from gecnn.training.paper import PaperLearner
from tests.trainers import train_context

NETWORKS = {
    "Conv2D 64 3 relu, Conv2D 64 3, MaxPool2D 2, AvgPool2D 2, Dropout 0.5, Dense 10": FusedLearner,
    **{f"Conv2D {n} 5 relu, MaxPooling2D 4, Dense 10": FusedLearner for n in (16, 32, 64, 128)},
    "Conv2D 64 1, BatchNormalization, Activation gelu, Flatten, Dense 10": PaperLearner,
}
launch = JITFunction.run


def compile_instead(kernel, *arguments, grid, warmup, **options):
    compiled = launch(kernel, *arguments, grid=grid, warmup=True, **options)
    named = dict(zip(kernel.arg_names, arguments, strict=False))
    constants = {name: value for name, value in named.items() if name.isupper()}
    products = sorted(set(re.findall(r"\b(wgmma|mma)\.", compiled.asm["ptx"])))
    assert compiled.asm["cubin"]
    print(json.dumps({"name": kernel.__name__, "products": products, **constants}))


if __name__ == "__main__":
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0
        )
    )
    JITFunction.run = compile_instead
    images, context = (
        torch.zeros(2, 16, 16, 3, dtype=torch.bfloat16),
        train_context((16, 16, 3), torch.bfloat16),
    )
    for text, kind in NETWORKS.items():
        learner = kind(assemble([text], (16, 16, 3), 10), replace(context, kernels=True), torch.Generator())
        learner.step(Batch(images.permute(0, 3, 1, 2), torch.arange(2), None))
