"""Binds each worker to one GPU, through the CUDA driver and without importing torch."""

import contextlib
import ctypes
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from gecnn.errors import InputError

# Slurm lists a node's GPUs in each of these.
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


@dataclass(frozen=True)
class Gpu:
    entry: str  # what CUDA_VISIBLE_DEVICES must be to show this one alone
    uuid: str
    name: str
    memory: int | None = None  # bytes in all, which unlike the free ones are known without a context


@dataclass(frozen=True)
class Placement:
    """Where a worker is, and the GPU that falls to it."""

    rank: int
    host: str
    gpu: Gpu | None

    def __str__(self) -> str:
        return f"{self.host} GPU {self.gpu.entry}" if self.gpu else f"{self.host} CPU"


def restore_allocated_gpus() -> None:
    """Undo Hydra's copying of the first node's GPU lists to the other nodes of a Slurm job.

    Hydra is the mpirun of MPICH and Intel MPI. Its proxy is the Slurm task of each node, so the proxy's
    environment still has that node's lists. Call this before anything initialises the CUDA driver.
    """
    has_gpus = "SLURM_JOB_GPUS" in os.environ or "SLURM_STEP_GPUS" in os.environ
    if not has_gpus or os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
        return
    with contextlib.suppress(psutil.Error):  # a container may hide the proxy
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        if not task.name().startswith("hydra"):
            return
        allocated = task.environ()
        for name in GPU_VARIABLES:
            if name in os.environ and not _chosen_by_user(os.environ[name], allocated.get(name, "")):
                os.environ[name] = allocated.get(name, "")


def _chosen_by_user(inherited: str, allocated: str) -> bool:
    """Whether a list picks some of this node's GPUs, and is not just the list of a first node with fewer."""
    entries, first_node = (
        set(text.split(",")) - {""} for text in (inherited, os.environ.get("SLURM_JOB_GPUS", ""))
    )
    return entries <= set(allocated.split(",")) and not (first_node and len(entries) == len(first_node))


def visible_gpus() -> list[Gpu]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    # The driver numbers the devices of an inherited list, be they numbers or UUIDs, from 0 in its order.
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = []
    for ordinal in range(count.value):
        device, uuid, name = ctypes.c_int(), ctypes.create_string_buffer(16), ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetUuid_v2(uuid, device)  # unlike the first version, it tells MIG instances apart
        driver.cuDeviceGetName(name, len(name), device)
        memory = ctypes.c_size_t()
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        entry = inherited.split(",")[ordinal].strip() if inherited else str(ordinal)
        gpus.append(Gpu(entry, uuid.raw.hex(), name.value.decode(), memory.value))
    return gpus


def place_worker(rank: int, place: int, gpus: list[Gpu]) -> Placement:
    """`place` counts the workers of one node from 0."""
    return Placement(rank, socket.gethostname(), gpus[place % len(gpus)] if gpus else None)


def least_memory(placements: Iterable[Placement]) -> int | None:
    """The bytes of the smallest GPU, or None on CPUs."""
    return min(
        (placement.gpu.memory for placement in placements if placement.gpu and placement.gpu.memory),
        default=None,
    )


def choose_workers(placements: list[Placement], device: str) -> list[Placement]:
    """Those that train: one worker per GPU if there is any GPU, or else all.

    Processes on one GPU would only take turns, and each could make the other run out of memory.
    """
    first = {placement.gpu.uuid: placement for placement in reversed(placements) if placement.gpu}
    if device == "cuda" and not first:
        hosts = ", ".join(sorted({placement.host for placement in placements}))
        raise InputError(
            f"the device is cuda, but no GPU is visible on {hosts}; "
            "ask the scheduler for GPUs, give a container --nv or --gpus, or pass --device cpu"
        )
    return [placement for placement in placements if not first or placement in first.values()]
