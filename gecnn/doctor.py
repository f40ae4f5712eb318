"""What `doctor` does: checks all that a search needs, on the ranks that it would have."""

import shutil
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from gecnn.checkpoint import file
from gecnn.cluster import launcher
from gecnn.cluster.crew import choose_seats
from gecnn.cluster.messages import Pool, Retired, Signalled, Start
from gecnn.cluster.placement import Seat
from gecnn.cluster.signals import Stop
from gecnn.data.sources import data_folder
from gecnn.data.standard import SOURCES, find_files
from gecnn.errors import GecnnError
from gecnn.experiment import Experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Outcome
from gecnn.storage import is_writable
from gecnn.training.job import Finished, Job, Setup

LEAST_ROOM = 2**30  # bytes; a few states of long trainings
RECIPES = "paper", "modern"


def examine(experiment: Experiment, checkpoint: Path, pool: Pool, stop: Stop) -> None:
    failures = 0

    def tell(sound: bool, text: str) -> None:
        nonlocal failures
        failures += not sound
        print(f"{'ok  ' if sound else 'FAIL'} {text}", flush=True)

    def attempt(check: Callable[[], str]) -> None:
        try:
            tell(True, check())
        except GecnnError as error:
            tell(False, str(error))

    attempt(_mpi)
    attempt(lambda: _data(data_folder(experiment.cluster.data_dir)))
    attempt(lambda: _checkpoint(checkpoint.expanduser().resolve()))
    seats = pool.seats(gpus=experiment.cluster.device != "cpu")
    try:
        active = choose_seats(seats, experiment.cluster.device)
    except GecnnError as error:
        tell(False, str(error))
        active = []
    tell(True, f"rank 0: {socket.gethostname()}, the master")
    for seat in seats:
        gpu = f" ({seat.gpu.name}, {seat.gpu.uuid})" if seat.gpu else ""
        tell(
            True,
            f"rank {seat.rank}: {seat}{gpu}{'' if seat in active else ', idle without a GPU of its own'}",
        )
    devices = list(
        {(seat.host, seat.gpu): seat for seat in reversed(active)}.values()
    )  # one core speaks for all
    for seat, sound, text in _try_devices(devices, experiment, pool, stop):
        tell(sound, f"{seat}: {text}")
    if failures:
        raise GecnnError(f"{failures} of the checks failed")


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
    with file.claim(path):
        state = f"holds {len(file.load(path).candidates):,} candidates" if path.exists() else "would be new"
    if (room := shutil.disk_usage(path.parent).free) < LEAST_ROOM:
        raise GecnnError(f"checkpoint: {path.parent} has only {room / 2**20:.0f} MiB free")
    return (
        f"checkpoint: {path} {state}; its folder takes writes and locks, and has {room / 2**30:.0f} GiB free"
    )


def _try_devices(
    seats: list[Seat], experiment: Experiment, pool: Pool, stop: Stop
) -> list[tuple[Seat, bool, str]]:
    setup = Setup(experiment, load_grammar("paper"), Path(tempfile.gettempdir()))
    for seat in seats:
        pool.send(seat.rank, Start(setup, seat.gpu.entry if seat.gpu else None))
        for key, recipe in enumerate(RECIPES):
            pool.send(seat.rank, Job(key, recipe, 0, 1))
    verdicts: dict[int, list[tuple[bool, str]]] = {seat.rank: [] for seat in seats}
    retired: set[int] = set()
    while any(len(found) < len(RECIPES) for rank, found in verdicts.items() if rank not in retired):
        stop.check()
        for rank, news in pool.receive(0.1):
            if isinstance(news, Signalled):
                stop.cause = news.name
            elif isinstance(news, Retired):
                verdicts[rank].append((False, news.reason))
                retired.add(rank)
            elif isinstance(news, Finished):
                result = news.result
                platform = f" ({result.platform})" if result.platform else ""
                text = f"{RECIPES[news.key]} recipe: {result.reason}{platform}"
                verdicts[rank].append((result.outcome is Outcome.OK, text))
    ranked = sorted(seats, key=lambda seat: seat.rank)
    return [(seat, *verdict) for seat in ranked for verdict in verdicts[seat.rank]]
