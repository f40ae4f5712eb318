"""Run a search from Python."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from gecnn.checkpoint import file
from gecnn.cluster.messages import Pool
from gecnn.cluster.pools import run_with_workers
from gecnn.cluster.signals import StopSignal
from gecnn.records import Record
from gecnn.runner.progress import NullDisplay, open_display
from gecnn.runner.search import Cost, Fitness, Request, run_search


def evolve(
    experiment: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    fitness: Fitness | None = None,
    cost: Cost | None = None,
    checkpoint: str | PathLike[str] | None = "checkpoint.h5",
    quiet: bool = False,
) -> Record | None:
    """Start or resume a search, as `gecnn evolve` does, and return its record.

    `experiment` is a preset or a TOML file, and `settings` override it by TABLE.KEY. `fitness` takes the
    place of training: it gets a derivation's tokens and returns a number, the higher the better. With
    `search.rungs` it also gets a share of a full evaluation, and `cost` may say what a full one costs. With
    `checkpoint=None` nothing is kept. Under an MPI launcher every rank must make this call, and all but
    rank 0 get None.
    """
    stop = StopSignal()
    given = {
        name.casefold(): fspath(value) if isinstance(value, PathLike) else value
        for name, value in (settings or {}).items()
    }

    def as_master(pool: Pool) -> Record:
        with ExitStack() as stack:
            path = checkpoint or Path(stack.enter_context(tempfile.TemporaryDirectory()), "checkpoint.h5")
            request = Request(fspath(experiment) if experiment else None, given, Path(path), fitness, cost)
            return run_search(
                request, pool, stop, NullDisplay() if quiet else stack.enter_context(open_display())
            )

    with stop.listening():
        return run_with_workers(as_master, stop)


def load(checkpoint: str | PathLike[str] = "checkpoint.h5") -> Record:
    """The record of a finished, stopped or running search."""
    return file.load(Path(checkpoint))
