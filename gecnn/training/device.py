"""Makes this process's device deterministic, and finds out how it computes fastest."""

import os
import platform
from dataclasses import dataclass

import torch

from gecnn import __version__
from gecnn.errors import GecnnError

BFLOAT16 = (8, 0)  # the first compute capability with it; torch's is_bf16_supported counts emulation

# A hardware queue for each slot's stream. The driver reads this as it starts, which any CUDA call may cause.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


@dataclass(frozen=True)
class Device:
    place: torch.device
    precision: torch.dtype
    kernels: bool  # whether the Triton kernels are used
    platform: str  # the hardware and the versions on which results depend
    graphs: bool = False  # whether CUDA graphs are used


def open_device(gpu: bool, plain: bool = False) -> Device:
    """`plain` leaves out the kernels and bfloat16, as on hardware that is too old for them."""
    torch.set_num_threads(1)  # a sum's order, and so its last bits, would follow the number of threads
    torch.set_flush_denormal(True)  # Adam's moments decay into denormals, which are many times slower
    torch.autograd.set_multithreading_enabled(False)
    versions = f"gecnn {__version__}, torch {torch.__version__}"
    if not gpu:
        half = not plain and torch.cpu._is_avx512_bf16_supported()  # emulated, it is several times slower
        features = torch.backends.cpu.get_cpu_capability() + " and bfloat16" * half
        description = f"{platform.machine()} CPU with {features}, {versions}"
        return Device(torch.device("cpu"), torch.bfloat16 if half else torch.float32, False, description)
    if not torch.cuda.is_available():
        raise GecnnError(
            f"the driver shows a GPU that torch {torch.__version__} cannot use; install a build of torch "
            "that suits the driver, or pass --device cpu"
        )
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    torch.backends.cudnn.allow_tf32 = False  # the test set is scored as an exported model would score it
    half = not plain and torch.cuda.get_device_capability() >= BFLOAT16
    description = f"{torch.cuda.get_device_name()}, {versions}, cuDNN {torch.backends.cudnn.version()}"
    precision = torch.bfloat16 if half else torch.float32
    return Device(torch.device("cuda"), precision, half, description, graphs=True)
