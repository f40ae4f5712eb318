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
from multiprocessing.connection import wait
from typing import Any, NoReturn, TypeVar

import mpi4py

from gecnn.cluster.launcher import PARENT, rank_from_environment
from gecnn.cluster.messages import Command, Event, PlacementRequest, Pool, Shutdown, Signalled, Start
from gecnn.cluster.placement import Placement, place_worker, restore_allocated_gpus, visible_gpus
from gecnn.cluster.signals import StopSignal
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

# A blocking receive would burn a core and delay signal handlers, so both sides probe and sleep.
MIN_SLEEP, MAX_SLEEP = 5e-5, 0.01
PING_SECONDS = 0.5
START_TIMEOUT = 300.0  # seconds, until the settings are known; ranks may start from a busy file system
MIN_TIMEOUT = 10.0  # a rank that kills a stuck trainer is itself silent for some


def library() -> str:
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def join() -> int:
    """Initialise MPI if need be, and give the number of ranks."""
    variable, size, _ = rank_from_environment()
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
    faulthandler.dump_traceback_later(START_TIMEOUT, exit=True, file=2)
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


class Channel:
    """Messages to and from some ranks, of which none may fall silent for longer than `timeout`."""

    def __init__(self, comm: MPI.Comm, peers: range) -> None:
        self.comm, self.peers, self.watchdogs = comm, peers, {peer: Watchdog() for peer in peers}
        self.sending: list[MPI.Request] = []
        self.timeout, self.pinged = START_TIMEOUT, time.monotonic()
        self.shutdown: Shutdown | None = None

    def watch(self, start: Start) -> None:
        self.timeout = max(MIN_TIMEOUT, start.setup.cluster.hang_seconds)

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
            if isinstance(message, Shutdown):
                del self.watchdogs[status.source]
        if time.monotonic() - self.pinged > PING_SECONDS:
            self._ping()
        return messages

    def _ping(self) -> None:
        self.pinged = time.monotonic()
        if os.getppid() != PARENT:  # MPICH's ranks would go on, and keep the checkpoint's lock
            os._exit(1)
        for peer, watchdog in self.watchdogs.items():
            if not self.shutdown:
                self.send(peer, None)
            if watchdog.silence() > self.timeout:
                silent = f"rank {peer} has been silent for {self.timeout:g} s, so it is dead or stuck"
                if self.shutdown and (error := self.shutdown.error):
                    abort(f"gecnn: {error} ({silent})", error.status)
                abort(f"gecnn: {silent}; the same command goes on from the checkpoint")

    def close(self, shutdown: Shutdown) -> None:
        """Send the shutdown, and wait for each peer's, after which nothing is left in flight."""
        self.shutdown, self.timeout = shutdown, MIN_TIMEOUT if shutdown.error else self.timeout
        for peer in self.peers:
            self.send(peer, shutdown)
        while self.watchdogs:
            self.poll()
            time.sleep(MAX_SLEEP)
        MPI.Request.Waitall(self.sending)


def _poll_interval(idle_since: float) -> float:
    return min(MAX_SLEEP, MIN_SLEEP + (time.monotonic() - idle_since) / 8)


class MpiPool:
    """Until the first command, a thread answers for the master, which may be long at fetching the data."""

    def __init__(self, channel: Channel, stop: StopSignal) -> None:
        self.channel, self.stop, self.heard = channel, stop, time.monotonic()
        self.early: list[tuple[int, Any]] = []
        self._start_heartbeat_thread()

    def _start_heartbeat_thread(self) -> None:
        self.back = threading.Event()
        self.heartbeat_thread = threading.Thread(target=self._keep_alive, daemon=True)
        self.heartbeat_thread.start()

    def _keep_alive(self) -> None:
        while not self.back.wait(PING_SECONDS):
            self.early += self.channel.poll()

    def _stop_heartbeat_thread(self) -> None:
        """So that two threads are never in MPI at once."""
        if not self.back.is_set():
            self.back.set()
            self.heartbeat_thread.join()

    def placements(self, gpus: bool) -> list[Placement]:
        self._stop_heartbeat_thread()
        for rank in self.channel.peers:
            self.channel.send(rank, PlacementRequest(gpus))
        placements: list[Placement] = []
        while len(placements) < len(self.channel.peers):
            self.stop.check()
            for rank, message in self._receive(PING_SECONDS):
                if isinstance(message, Placement):
                    placements.append(message)
                else:
                    self.early.append((rank, message))
        self._start_heartbeat_thread()
        return sorted(placements, key=lambda placement: placement.rank)

    def send(self, rank: int, command: Command) -> None:
        self._stop_heartbeat_thread()
        if isinstance(command, Start):
            self.channel.watch(command)
        self.channel.send(rank, command)

    def receive(self, seconds: float) -> list[tuple[int, Event]]:
        self._stop_heartbeat_thread()
        early, self.early = self.early, []
        return early or self._receive(seconds)

    def _receive(self, seconds: float) -> list[tuple[int, Any]]:
        deadline = time.monotonic() + seconds
        while not (messages := self.channel.poll()) and time.monotonic() < deadline:
            time.sleep(_poll_interval(self.heard))
        if messages:
            self.heard = time.monotonic()
        return messages

    def shut_down(self, error: GecnnError | None) -> None:
        self._stop_heartbeat_thread()
        self.channel.close(Shutdown(error))


def _serve(comm: MPI.Comm, place: int, stop: StopSignal) -> None:
    channel, supervisor, active, signal_sent = Channel(comm, range(1)), Supervisor(), time.monotonic(), False
    while True:
        for _, command in channel.poll():
            active = time.monotonic()
            if isinstance(command, Shutdown):
                supervisor.close()
                channel.close(Shutdown(None))
                if command.error:
                    raise command.error
                return
            if isinstance(command, PlacementRequest):
                channel.send(0, place_worker(comm.rank, place, visible_gpus() if command.gpus else []))
                continue
            if isinstance(command, Start):
                channel.watch(command)
            supervisor.handle(command)
        for event in supervisor.poll():
            channel.send(0, event)
            active = time.monotonic()
        if stop.cause and not signal_sent:
            channel.send(0, Signalled(stop.cause))
            signal_sent = True
        if supervisor.running:
            wait(supervisor.pipes, _poll_interval(active))
        else:
            time.sleep(_poll_interval(active))  # `wait` rounds up to a millisecond


def run_ranks(master: Callable[[Pool], T], stop: StopSignal) -> T | None:
    """Run `master` on rank 0 and serve on the others. An expected error is raised on every rank."""
    try:
        comm = _wait_for_every_rank_to_start(MPI.COMM_WORLD.Dup)
        hosts = _wait_for_every_rank_to_start(lambda: comm.allgather(socket.gethostname()))
        if comm.rank:
            _serve(comm, hosts[1 : comm.rank].count(hosts[comm.rank]), stop)
            return None
        pool = MpiPool(Channel(comm, range(1, comm.size)), stop)
        try:
            outcome = master(pool)
        except GecnnError as error:
            pool.shut_down(error)
            raise
        pool.shut_down(None)
        return outcome
    except GecnnError:
        raise
    except BaseException:
        abort(f"{traceback.format_exc()}gecnn: rank {MPI.COMM_WORLD.rank} failed; the checkpoint is intact")
