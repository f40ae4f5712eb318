"""Makes this process's device deterministic, and puts the data on it."""

import os
import platform

import safetensors.torch
import torch

from gecnn import __version__
from gecnn.data.prepared import read_header
from gecnn.errors import GecnnError
from gecnn.training.job import Setup
from gecnn.training.learner import Learner
from gecnn.training.loop import Bench
from gecnn.training.sweep import Split

BFLOAT16 = (8, 0)  # the first compute capability with it; torch's is_bf16_supported counts emulation

# A hardware queue for each slot's stream. The driver reads this as it starts, which any CUDA call may cause.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


def open_device(gpu: bool) -> str:
    """Set torch up, and describe the hardware and the versions on which results depend."""
    torch.set_num_threads(1)  # a sum's order, and so its last bits, would follow the number of threads
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    torch.autograd.set_multithreading_enabled(False)
    versions = f"gecnn {__version__}, torch {torch.__version__}"
    if not gpu:
        return f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}, {versions}"
    if not torch.cuda.is_available():
        raise GecnnError(
            f"the driver shows a GPU that torch {torch.__version__} cannot use; install a build of torch "
            "that suits the driver, or pass --device cpu"
        )
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    return f"{torch.cuda.get_device_name()}, {versions}, cuDNN {torch.backends.cudnn.version()}"


def choose_learner(gpu: bool) -> type[Learner]:
    if not gpu or torch.cuda.get_device_capability() < BFLOAT16:
        return Learner
    from gecnn.training.fused_learner import FusedLearner  # Triton is absent from CPU builds of torch

    return FusedLearner


def open_bench(setup: Setup, gpu: bool, plain: bool) -> Bench:
    assert setup.data
    description, learner = open_device(gpu), choose_learner(gpu and not plain)
    arrays, device = safetensors.torch.load_file(setup.data), "cuda" if gpu else "cpu"
    train, validation, test = (
        Split(arrays[f"{name}_images"][:size].to(device), arrays[f"{name}_labels"][:size].to(device))
        for name, size in read_header(setup.data).used(setup.experiment.data).items()
    )
    if gpu:
        torch.cuda.synchronize()  # the slots' streams do not wait for the default one
    return Bench(setup.experiment.training, train, validation, test, learner, setup.folder, description)
