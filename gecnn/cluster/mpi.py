"""The MPI transport: rank 0 leads, and every other rank serves with one supervisor."""

import os
import socket
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any, NoReturn, TypeVar

from gecnn.cluster.launcher import announced
from gecnn.cluster.messages import News, Order, Pool, Signalled, Start
from gecnn.cluster.placement import Seat, take_seat, visible_gpus
from gecnn.cluster.signals import Stop
from gecnn.cluster.supervisor import Supervisor
from gecnn.cluster.watchdog import Watchdog
from gecnn.errors import GecnnError, InputError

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
PING_SECONDS = 1.0
LEAST_PATIENCE = 10.0  # seconds; a rank that kills a stuck trainer is itself silent for some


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


def abort(message: str, status: int = 1) -> NoReturn:
    """End every rank. Merely leaving this one would hang the job."""
    print(message, file=sys.stderr, flush=True)
    time.sleep(0.2)  # for the launcher to pass the message on
    MPI.COMM_WORLD.Abort(status)
    os._exit(status)


class Link:
    """Messages to and from some ranks, of which none may fall silent once `patience` is set."""

    def __init__(self, comm: MPI.Comm, peers: Iterable[int]) -> None:
        self.comm, self.watchdogs = comm, {peer: Watchdog() for peer in peers}
        self.sending: list[MPI.Request] = []
        self.patience, self.pinged = float("inf"), time.monotonic()

    def watch(self, start: Start) -> None:
        self.patience = max(LEAST_PATIENCE, start.setup.experiment.cluster.hang_seconds)
        for watchdog in self.watchdogs.values():
            watchdog.feed()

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
        if time.monotonic() - self.pinged > PING_SECONDS / 2 and self.patience < float("inf"):
            self.pinged = time.monotonic()
            for peer, watchdog in self.watchdogs.items():
                self.send(peer, None)
                if watchdog.silence() > self.patience:
                    abort(
                        f"gecnn: rank {peer} has been silent for {self.patience:g} s, so it is dead or "
                        "stuck; the same command goes on from the checkpoint"
                    )
        return messages

    def close(self, last: Dismissal) -> None:
        """Say goodbye to the peers in `watchdogs`, and send nothing more."""
        for peer in self.watchdogs:
            self.send(peer, last)
        MPI.Request.Waitall(self.sending)


def _nap(idle_since: float) -> float:
    return min(LONGEST_NAP, SHORTEST_NAP + (time.monotonic() - idle_since) / 8)


class MpiPool:
    def __init__(self, comm: MPI.Comm) -> None:
        self.link, self.heard = Link(comm, range(1, comm.size)), time.monotonic()
        self.early: list[tuple[int, News]] = []

    def seats(self, gpus: bool) -> list[Seat]:
        for rank in self.link.watchdogs:
            self.link.send(rank, Roll(gpus))
        seats: list[Seat] = []
        while len(seats) < len(self.link.watchdogs):
            for rank, message in self._receive(1.0):
                if isinstance(message, Seat):
                    seats.append(message)
                else:
                    self.early.append((rank, message))
        return sorted(seats, key=lambda seat: seat.rank)

    def send(self, rank: int, order: Order) -> None:
        if isinstance(order, Start):
            self.link.watch(order)
        self.link.send(rank, order)

    def receive(self, seconds: float) -> list[tuple[int, News]]:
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
        """Each worker answers in kind, after which nothing is left in flight."""
        self.link.close(Dismissal(error))
        while self.link.watchdogs:
            for rank, message in self._receive(1.0):
                if isinstance(message, Dismissal):
                    del self.link.watchdogs[rank]


def _serve(comm: MPI.Comm, place: int, stop: Stop) -> None:
    link, supervisor, active, told = Link(comm, [0]), Supervisor(), time.monotonic(), False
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
    variable, size, _ = announced()
    if MPI.COMM_WORLD.size == 1 < size:
        raise InputError(
            f"the launcher does not match the MPI library: it started {size} ranks ({variable}), but "
            f"{library()} sees one. Use that library's own mpirun, or `srun --mpi=pmi2` for MPICH and "
            "`srun --mpi=pmix` for Open MPI, or choose the library with MPI4PY_LIBMPI"
        )
    comm = MPI.COMM_WORLD.Dup()
    try:
        hosts = comm.allgather(socket.gethostname())
        if comm.rank:
            _serve(comm, hosts[1 : comm.rank].count(hosts[comm.rank]), stop)
            return None
        pool = MpiPool(comm)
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
        abort(f"{traceback.format_exc()}gecnn: rank {comm.rank} failed; the checkpoint is intact")


def world_size() -> int:
    return MPI.COMM_WORLD.size
