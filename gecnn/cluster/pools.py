"""Chooses the transport: MPI under a launcher, or else local processes."""

from collections.abc import Callable
from typing import TypeVar

from gecnn.cluster import launcher
from gecnn.cluster.local import LocalPool
from gecnn.cluster.messages import Pool
from gecnn.cluster.signals import StopSignal

T = TypeVar("T")


def run_with_workers(master: Callable[[Pool], T], stop: StopSignal) -> T | None:
    """Run `master` over the launcher's other ranks, which return None, or else over processes of our own."""
    if launcher.launched():
        from gecnn.cluster import mpi

        if mpi.join() > 1:
            return mpi.run_ranks(master, stop)
    pool = LocalPool()
    try:
        return master(pool)
    finally:
        pool.close()
