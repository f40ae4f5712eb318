"""A lock between threads, processes and nodes, which the kernel frees however its holder ends."""

import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.05


@contextmanager
def file_lock(path: Path, timeout: float = math.inf) -> Iterator[None]:
    """Hold a flock on `path` and a POSIX lock on `path`.posix, or raise TimeoutError.

    Each needs the other. A flock stays on one node on GPFS. A POSIX lock belongs to the whole process and
    ends when any thread closes its file, so only the thread that has the flock opens that file. They take
    two files because on NFS the two kinds exclude each other.
    """
    deadline = time.monotonic() + timeout
    with ExitStack() as stack:
        # A flock needs no right to write, which another user's file may not give.
        read_only = path.exists() and not os.access(path, os.W_OK)
        local = stack.enter_context(_opened(path, os.O_RDONLY if read_only else os.O_RDWR))
        _acquire(fcntl.flock, local, deadline)
        stack.callback(fcntl.flock, local, fcntl.LOCK_UN)  # closing would leave it to any forked child
        remote = stack.enter_context(_opened(path.with_name(f"{path.name}.posix"), os.O_RDWR))
        _acquire(fcntl.lockf, remote, deadline)
        yield


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    """The lock file, which is created so that everyone who shares the folder can lock it."""
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        with suppress(OSError):  # some file systems have no modes
            path.chmod(0o666)
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _acquire(lock: Callable[[int, int], object], descriptor: int, deadline: float) -> None:
    while True:
        try:
            lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except (BlockingIOError, PermissionError):  # POSIX allows either for a lock that is taken
            if time.monotonic() >= deadline:
                raise TimeoutError from None
            time.sleep(POLL_SECONDS)
