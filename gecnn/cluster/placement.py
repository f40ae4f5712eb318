"""Binds each worker to one GPU, through the CUDA driver and without importing torch."""

import ctypes
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    entry: str  # what CUDA_VISIBLE_DEVICES must be to show this one alone
    uuid: str
    name: str
    memory: int | None = None  # bytes in all, which unlike the free ones are known without a context


@dataclass(frozen=True)
class Seat:
    """Where a worker is, and the GPU that falls to it."""

    rank: int
    host: str
    gpu: Gpu | None

    def __str__(self) -> str:
        return f"{self.host} GPU {self.gpu.entry}" if self.gpu else f"{self.host} CPU"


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


def take_seat(rank: int, place: int, gpus: list[Gpu]) -> Seat:
    """`place` counts the workers of one node from 0."""
    return Seat(rank, socket.gethostname(), gpus[place % len(gpus)] if gpus else None)


def least_memory(seats: Iterable[Seat]) -> int | None:
    """The bytes of the smallest GPU, or None on CPUs."""
    return min((seat.gpu.memory for seat in seats if seat.gpu and seat.gpu.memory), default=None)
