"""The MPI transport: rank 0 leads, and every other rank serves with one supervisor."""

import faulthandler
import os
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, NoReturn, TypeVar

import mpi4py

from gecnn.cluster.launcher import PARENT, announced
from gecnn.cluster.messages import News, Order, Pool, Signalled, Start
from gecnn.cluster.placement import Seat, restore_allocated_gpus, take_seat, visible_gpus
from gecnn.cluster.signals import Stop
from gecnn.cluster.supervisor import Supervisor
from gecnn.cluster.watchdog import Watchdog
from gecnn.errors import GecnnError, InputError

mpi4py.rc(initialize=False, finalize=True)  # `join` does it, after a look at the launcher
try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:
    raise InputError(
        "a launcher started gecnn, but mpi4py finds no MPI library; load the cluster's MPI module, "
        f"or install gecnn's mpich extra ({str(error).splitlines()[0]})"
    ) from error

T = TypeVar("T")

# A blocking receive would burn a core and delay signal handlers, so both sides probe and nap.
SHORTEST_NAP, LONGEST_NAP = 5e-5, 0.01
PING_SECONDS = 0.5
FIRST_PATIENCE = 300.0  # seconds, until the settings are known; ranks may start from a busy file system
LEAST_PATIENCE = 10.0  # a rank that kills a stuck trainer is itself silent for some


@dataclass(frozen=True)
class Roll:
    """Asks a worker for its seat."""

    gpus: bool


@dataclass(frozen=True)
class Dismissal:
    error: GecnnError | None


def library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def join() -> int:
    """Initialise MPI if need be, and give the number of ranks."""
    variable, size, _ = announced()
    restore_allocated_gpus()  # first, since a CUDA-aware MPI initialises the driver
    if not MPI.Is_initialized():
        only_pmix = "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ
        if only_pmix and MPI.get_vendor()[0] == "MPICH" and "pmix" not in MPI.Get_library_version().lower():
            raise _mismatch(f"it speaks PMIx, and this {library()} does not")  # which would abort every rank
        with warnings.catch_warnings(action="ignore"):  # mpi4py's own guess at a mismatch, on every rank
            _wait_for_every_rank_to_start(MPI.Init_thread)
    if MPI.COMM_WORLD.size == 1 < size:
        raise _mismatch(f"it started {size} ranks ({variable}), but {library()} sees one")
    return MPI.COMM_WORLD.size


def _mismatch(sign: str) -> InputError:
    return InputError(
        f"the launcher does not match the MPI library: {sign}. Use that library's own mpirun, or "
        "`srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI, or choose the library with "
        "MPI4PY_LIBMPI"
    )


def _wait_for_every_rank_to_start(collective: Callable[[], T]) -> T:
    """A rank that ends or sticks before MPI_Init leaves the others in there for good.

    That call holds the GIL, so only faulthandler can end it, and this function's name is the message.
    """
    faulthandler.dump_traceback_later(FIRST_PATIENCE, exit=True, file=2)
    try:
        return collective()
    finally:
        faulthandler.cancel_dump_traceback_later()


def abort(message: str, status: int = 1) -> NoReturn:
    """End every rank. Merely leaving this one would hang the job."""
    try:
        print(message, file=sys.stderr, flush=True)
        time.sleep(0.2)  # for the launcher to pass the message on
        MPI.COMM_WORLD.Abort(status)
    finally:
        os._exit(status)


class Link:
    """Messages to and from some ranks, of which none may fall silent for longer than `patience`."""

    def __init__(self, comm: MPI.Comm, peers: range) -> None:
        self.comm, self.peers, self.watchdogs = comm, peers, {peer: Watchdog() for peer in peers}
        self.sending: list[MPI.Request] = []
        self.patience, self.pinged = FIRST_PATIENCE, time.monotonic()
        self.farewell: Dismissal | None = None

    def watch(self, start: Start) -> None:
        self.patience = max(LEAST_PATIENCE, start.setup.experiment.cluster.hang_seconds)

    def send(self, peer: int, message: object) -> None:
        # Two blocking sends of large messages, one each way, would wait for each other.
        self.sending = [request for request in self.sending if not request.Test()]
        self.sending.append(self.comm.isend(message, peer))

    def poll(self) -> list[tuple[int, Any]]:
        messages, status = [], MPI.Status()
        # Twice, since the first probe often only pulls the message in.
        while found := self.comm.improbe(status=status) or self.comm.improbe(status=status):
            self.watchdogs[status.source].feed()
            if (message := found.recv()) is not None:
                messages.append((status.source, message))
            if isinstance(message, Dismissal):
                del self.watchdogs[status.source]
        if time.monotonic() - self.pinged > PING_SECONDS:
            self._ping()
        return messages

    def _ping(self) -> None:
        self.pinged = time.monotonic()
        if os.getppid() != PARENT:  # MPICH's ranks would go on, and keep the checkpoint's lock
            os._exit(1)
        for peer, watchdog in self.watchdogs.items():
            if not self.farewell:
                self.send(peer, None)
            if watchdog.silence() > self.patience:
                silent = f"rank {peer} has been silent for {self.patience:g} s, so it is dead or stuck"
                if self.farewell and (error := self.farewell.error):
                    abort(f"gecnn: {error} ({silent})", error.status)
                abort(f"gecnn: {silent}; the same command goes on from the checkpoint")

    def close(self, farewell: Dismissal) -> None:
        """Say goodbye, and wait until each peer has, after which nothing is left in flight."""
        self.farewell, self.patience = farewell, LEAST_PATIENCE if farewell.error else self.patience
        for peer in self.peers:
            self.send(peer, farewell)
        while self.watchdogs:
            self.poll()
            time.sleep(LONGEST_NAP)
        MPI.Request.Waitall(self.sending)


def _nap(idle_since: float) -> float:
    return min(LONGEST_NAP, SHORTEST_NAP + (time.monotonic() - idle_since) / 8)


class MpiPool:
    """Until the first order, a thread answers for the master, which may be long at fetching the data."""

    def __init__(self, link: Link, stop: Stop) -> None:
        self.link, self.stop, self.heard = link, stop, time.monotonic()
        self.early: list[tuple[int, Any]] = []
        self._call_deputy()

    def _call_deputy(self) -> None:
        self.back = threading.Event()
        self.deputy = threading.Thread(target=self._deputise, daemon=True)
        self.deputy.start()

    def _deputise(self) -> None:
        while not self.back.wait(PING_SECONDS):
            self.early += self.link.poll()

    def _relieve_deputy(self) -> None:
        """So that two threads are never in MPI at once."""
        if not self.back.is_set():
            self.back.set()
            self.deputy.join()

    def seats(self, gpus: bool) -> list[Seat]:
        self._relieve_deputy()
        for rank in self.link.peers:
            self.link.send(rank, Roll(gpus))
        seats: list[Seat] = []
        while len(seats) < len(self.link.peers):
            self.stop.check()
            for rank, message in self._receive(PING_SECONDS):
                if isinstance(message, Seat):
                    seats.append(message)
                else:
                    self.early.append((rank, message))
        self._call_deputy()
        return sorted(seats, key=lambda seat: seat.rank)

    def send(self, rank: int, order: Order) -> None:
        self._relieve_deputy()
        if isinstance(order, Start):
            self.link.watch(order)
        self.link.send(rank, order)

    def receive(self, seconds: float) -> list[tuple[int, News]]:
        self._relieve_deputy()
        early, self.early = self.early, []
        return early or self._receive(seconds)

    def _receive(self, seconds: float) -> list[tuple[int, Any]]:
        deadline = time.monotonic() + seconds
        while not (messages := self.link.poll()) and time.monotonic() < deadline:
            time.sleep(_nap(self.heard))
        if messages:
            self.heard = time.monotonic()
        return messages

    def dismiss(self, error: GecnnError | None) -> None:
        self._relieve_deputy()
        self.link.close(Dismissal(error))


def _serve(comm: MPI.Comm, place: int, stop: Stop) -> None:
    link, supervisor, active, told = Link(comm, range(1)), Supervisor(), time.monotonic(), False
    while True:
        for _, order in link.poll():
            active = time.monotonic()
            if isinstance(order, Dismissal):
                supervisor.close()
                link.close(Dismissal(None))
                if order.error:
                    raise order.error
                return
            if isinstance(order, Roll):
                link.send(0, take_seat(comm.rank, place, visible_gpus() if order.gpus else []))
                continue
            if isinstance(order, Start):
                link.watch(order)
            supervisor.obey(order)
        for news in supervisor.poll():
            link.send(0, news)
            active = time.monotonic()
        if stop.cause and not told:
            link.send(0, Signalled(stop.cause))
            told = True
        if supervisor.running:
            wait(supervisor.pipes, _nap(active))
        else:
            time.sleep(_nap(active))  # `wait` rounds up to a millisecond


def share_out(lead: Callable[[Pool], T], stop: Stop) -> T | None:
    """Run `lead` on rank 0 and serve on the others. An expected error is raised on every rank."""
    try:
        comm = _wait_for_every_rank_to_start(MPI.COMM_WORLD.Dup)
        hosts = _wait_for_every_rank_to_start(lambda: comm.allgather(socket.gethostname()))
        if comm.rank:
            _serve(comm, hosts[1 : comm.rank].count(hosts[comm.rank]), stop)
            return None
        pool = MpiPool(Link(comm, range(1, comm.size)), stop)
        try:
            outcome = lead(pool)
        except GecnnError as error:
            pool.dismiss(error)
            raise
        pool.dismiss(None)
        return outcome
    except GecnnError:
        raise
    except BaseException:
        abort(f"{traceback.format_exc()}gecnn: rank {MPI.COMM_WORLD.rank} failed; the checkpoint is intact")
