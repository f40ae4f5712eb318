"""The master's workers: which of them train, on what, and which job goes where."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from gecnn.cluster import launcher
from gecnn.cluster.local import LocalPool
from gecnn.cluster.messages import Halt, Halted, News, Pool, Retired, Signalled, Start
from gecnn.cluster.placement import Seat
from gecnn.cluster.signals import Stop
from gecnn.cluster.supervisor import HALT_SECONDS
from gecnn.errors import GecnnError, InputError
from gecnn.training.job import Finished, Job, Notice, Passed, Saved, Setup

T = TypeVar("T")


def with_workers(lead: Callable[[Pool], T], stop: Stop) -> T | None:
    """Run `lead` over the launcher's other ranks, which return None, or else over processes of our own."""
    if launcher.launched():
        from gecnn.cluster import mpi

        if mpi.join() > 1:
            return mpi.share_out(lead, stop)
    pool = LocalPool()
    try:
        return lead(pool)
    finally:
        pool.close()


def choose_seats(seats: list[Seat], device: str) -> list[Seat]:
    """Those that train: one worker per GPU if there is any GPU, or else all.

    Processes on one GPU would only take turns, and each could make the other run out of memory.
    """
    first = {seat.gpu.uuid: seat for seat in reversed(seats) if seat.gpu}
    if device == "cuda" and not first:
        hosts = ", ".join(sorted({seat.host for seat in seats}))
        raise InputError(
            f"the device is cuda, but no GPU is visible on {hosts}; "
            "ask the scheduler for GPUs, give a container --nv or --gpus, or pass --device cpu"
        )
    return [seat for seat in seats if not first or seat in first.values()]


def _storable(reason: str) -> str:
    """An exception's text may hold anything, and HDF5 takes neither a NUL nor a lone surrogate."""
    return reason[:1000].replace("\0", "\\0").encode(errors="backslashreplace").decode()


@dataclass(order=True)
class Ticket:
    priority: tuple[int, ...]
    job: Job = field(compare=False)
    cost: int = field(compare=False)


@dataclass
class Worker:
    seat: Seat
    tickets: dict[int, Ticket] = field(default_factory=dict)

    @property
    def load(self) -> int:
        return sum(ticket.cost for ticket in self.tickets.values())


class Crew:
    def __init__(
        self, pool: Pool, seats: list[Seat], setup: Setup, stop: Stop, say: Callable[[str], None]
    ) -> None:
        self.pool, self.stop, self.say, self.everyone = pool, stop, say, seats
        self.workers = {
            seat.rank: Worker(seat) for seat in choose_seats(seats, setup.experiment.cluster.device)
        }
        self.gpus = any(seat.gpu for seat in seats)
        self.slots = setup.experiment.cluster.slots if self.gpus and not setup.fitness else 1
        self.queue: list[Ticket] = []
        self._last_words = ""
        for seat in seats:
            pool.send(seat.rank, Start(setup, seat.gpu.entry if seat.gpu else None))

    @property
    def busy(self) -> int:
        return sum(bool(worker.tickets) for worker in self.workers.values())

    def describe(self) -> str:
        seats = [worker.seat for worker in self.workers.values()]
        kinds = Counter((seat.gpu.name if seat.gpu else "CPU core", seat.host) for seat in seats)
        text = "training on " + ", ".join(
            f"{count} x {kind} ({host})" for (kind, host), count in kinds.items()
        )
        if spare := len(self.everyone) - len(seats):
            text += f"; idle for want of a GPU of their own: {spare} of {len(self.everyone)} workers"
        return text

    def add(self, ticket: Ticket) -> None:
        heapq.heappush(self.queue, ticket)

    def dispatch(self) -> None:
        """Give the first jobs of the queue to the least loaded workers that have a free slot."""
        while self.queue and (free := [w for w in self.workers.values() if len(w.tickets) < self.slots]):
            worker, ticket = min(free, key=lambda worker: worker.load), heapq.heappop(self.queue)
            worker.tickets[ticket.job.key] = ticket
            self.pool.send(worker.seat.rank, ticket.job)

    def receive(self, seconds: float) -> Iterator[Passed | Saved | Finished]:
        for rank, news in self.pool.receive(seconds):
            yield from self._hear(rank, news)
        if not self.workers:
            raise GecnnError(
                f"no worker is left. {self._last_words}. Once that is mended, the same command goes on"
            )

    def halt(self) -> Iterator[Passed | Saved | Finished]:
        """Have the workers save and end their trainers."""
        waiting, deadline = set(self.workers), time.monotonic() + 2 * HALT_SECONDS
        for rank in waiting:
            self.pool.send(rank, Halt())
        while waiting and time.monotonic() < deadline:
            for rank, news in self.pool.receive(0.05):
                if isinstance(news, Halted):
                    waiting.discard(rank)
                yield from self._hear(rank, news)

    def _hear(self, rank: int, news: News) -> Iterator[Passed | Saved | Finished]:
        if isinstance(news, Signalled):
            self.stop.cause = self.stop.cause or news.name
        elif isinstance(news, Notice):
            self.say(f"Worker {rank} ({self.workers[rank].seat}): {news.text}")
        elif isinstance(news, Retired):
            worker = self.workers.pop(rank)
            self._last_words = f"Worker {rank} ({worker.seat}) retired: {news.reason}"
            if self.workers:
                self.say(self._last_words)
            for ticket in worker.tickets.values():
                self.add(ticket)
        elif isinstance(news, Finished):
            worker = self.workers[rank]
            del worker.tickets[news.key]
            reason = _storable(news.result.reason)
            yield Finished(news.key, replace(news.result, reason=reason, worker=f"{rank} {worker.seat}"))
        elif isinstance(news, Saved):
            ticket = self.workers[rank].tickets[news.key]
            ticket.job = replace(ticket.job, state=news.state)
            yield news
        elif isinstance(news, Passed):
            yield news
