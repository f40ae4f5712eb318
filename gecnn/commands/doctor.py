"""`gecnn doctor`: checks all that a search needs, on the ranks that it would have."""

import shutil
import socket
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gecnn.checkpoint import file
from gecnn.cluster import launcher
from gecnn.cluster.messages import Finished, Pool, Setup
from gecnn.cluster.placement import choose_workers
from gecnn.cluster.pools import run_with_workers
from gecnn.cluster.scheduler import Scheduler
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import Settings, make_experiment
from gecnn.config.recipes import RECIPES
from gecnn.data.sources import data_folder
from gecnn.data.standard import SOURCES, find_files
from gecnn.errors import GecnnError
from gecnn.records import Outcome, Result
from gecnn.runner.jobs import make_job
from gecnn.storage import is_writable

LEAST_ROOM = 2**30  # bytes; a few states of long trainings

Verdict = tuple[bool, str]


def run(settings: Settings, checkpoint: Path, stop: StopSignal) -> None:
    def as_master(pool: Pool) -> None:
        failures = 0
        for passed, text in _checks(settings, checkpoint, pool, stop):
            failures += not passed
            print(f"{'ok  ' if passed else 'FAIL'} {text}", flush=True)
        if failures:
            raise GecnnError(f"{failures} of the checks failed")

    run_with_workers(as_master, stop)


def _checks(settings: Settings, checkpoint: Path, pool: Pool, stop: StopSignal) -> Iterator[Verdict]:
    cluster = make_experiment(settings).cluster
    for check in (
        _mpi,
        partial(_data, data_folder(cluster.data_dir)),
        partial(_checkpoint, checkpoint.expanduser().resolve()),
    ):
        try:
            yield True, check()
        except GecnnError as error:
            yield False, str(error)
    placements = pool.placements(gpus=cluster.device != "cpu")
    try:
        workers = choose_workers(placements, cluster.device)
    except GecnnError as error:
        yield False, str(error)
        workers = []
    yield True, f"rank 0: {socket.gethostname()}, the master"
    for each in placements:
        gpu = f" ({each.gpu.name}, {each.gpu.uuid})" if each.gpu else ""
        yield (
            True,
            f"rank {each.rank}: {each}{gpu}{'' if each in workers else ', idle without a GPU of its own'}",
        )
    if devices := {(each.host, each.gpu): each for each in reversed(workers)}:  # one core stands for its node
        ranked = sorted(devices.values(), key=lambda each: each.rank)
        setup = Setup(cluster, Path(tempfile.gettempdir()))
        yield from _check_devices(Scheduler(pool, ranked, setup, stop, say=lambda _: None))


def _mpi() -> str:
    if not launcher.launched():
        return "MPI: not used with one rank; run `gecnn doctor` under your launcher to check it"
    from gecnn.cluster import mpi

    return f"MPI: {mpi.library()} sees {mpi.join()} ranks, as the launcher started"


def _data(folder: Path) -> str:
    missing = [name for name, source in SOURCES.items() if not find_files(source, folder)]
    present = [name for name in SOURCES if name not in missing]
    fetch = f"; `gecnn data NAME` fetches {', '.join(missing)}" if missing else ""
    state = (
        "does not exist yet"
        if not folder.is_dir()
        else "is writable"
        if is_writable(folder)
        else "is read-only"
    )
    return f"data: {folder} {state}; at hand: {', '.join(present)}{fetch}"


def _checkpoint(path: Path) -> str:
    with file.lock_checkpoint(path):
        state = f"holds {len(file.load(path).candidates):,} candidates" if path.exists() else "would be new"
    if (room := shutil.disk_usage(path.parent).free) < LEAST_ROOM:
        raise GecnnError(f"checkpoint: {path.parent} has only {room / 2**20:.0f} MiB free")
    return (
        f"checkpoint: {path} {state}; its folder takes writes and locks, and has {room / 2**30:.0f} GiB free"
    )


def _check_devices(scheduler: Scheduler) -> Iterator[Verdict]:
    """Each trains a few steps of each recipe."""
    jobs = {name: make_job("", make_experiment({"training.recipe": name}), None) for name in RECIPES}
    keys = {
        (each, name): scheduler.submit(job, rank=each.rank)
        for each in scheduler.placements
        for name, job in jobs.items()
    }
    results: dict[int, Result] = {}
    while scheduler.busy:
        scheduler.stop.check()
        results |= {each.key: each.result for each in scheduler.receive(0.1) if isinstance(each, Finished)}
    for placement in scheduler.placements:
        for name in RECIPES:
            if result := results.get(keys[placement, name]):
                platform = f" ({result.platform})" if result.platform else ""
                yield result.outcome is Outcome.OK, f"{placement}: {name} recipe: {result.reason}{platform}"
        if placement in scheduler.retired:
            yield False, f"{placement}: {scheduler.retired[placement]}"
