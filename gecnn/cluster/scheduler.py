"""The master's queue of jobs, and which worker gets each."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from gecnn.cluster.messages import (
    Event,
    Finished,
    Halt,
    Halted,
    Job,
    JobReport,
    Notice,
    Passed,
    Pool,
    Retired,
    Saved,
    Setup,
    Signalled,
    Start,
)
from gecnn.cluster.placement import Placement, choose_workers
from gecnn.cluster.signals import StopSignal
from gecnn.cluster.supervisor import HALT_SECONDS
from gecnn.errors import GecnnError


@dataclass(order=True)
class QueuedJob:
    priority: tuple[float, ...]  # the lowest goes first
    job: Job = field(compare=False)
    cost: float = field(compare=False)
    pinned: bool = field(compare=False, default=False)  # to its worker, so that no other takes it over


@dataclass
class Worker:
    placement: Placement
    jobs: dict[int, QueuedJob] = field(default_factory=dict)  # by key

    @property
    def load(self) -> float:
        return sum(queued.cost for queued in self.jobs.values())


class Scheduler:
    def __init__(
        self,
        pool: Pool,
        placements: list[Placement],
        setup: Setup,
        stop: StopSignal,
        say: Callable[[str], None],
    ) -> None:
        self.pool, self.stop, self.say, self.placements = pool, stop, say, placements
        self.workers = {each.rank: Worker(each) for each in choose_workers(placements, setup.cluster.device)}
        self.gpus = any(placement.gpu for placement in placements)
        self.slots = setup.cluster.slots if self.gpus and not setup.fitness else 1
        self.queue: list[QueuedJob] = []
        self.retired: dict[Placement, str] = {}  # with their reasons
        self._keys, self._outage = count(), ""
        for placement in placements:
            pool.send(placement.rank, Start(setup, placement.gpu.entry if placement.gpu else None))

    @property
    def busy(self) -> int:
        return sum(bool(worker.jobs) for worker in self.workers.values())

    def describe(self) -> str:
        active = [worker.placement for worker in self.workers.values()]
        kinds = Counter((each.gpu.name if each.gpu else "CPU core", each.host) for each in active)
        text = "training on " + ", ".join(
            f"{number} x {kind} ({host})" for (kind, host), number in kinds.items()
        )
        if spare := len(self.placements) - len(active):
            text += f"; idle for want of a GPU of their own: {spare} of {len(self.placements)} workers"
        return text

    def submit(
        self, job: Job, priority: tuple[float, ...] = (), cost: float = 0, rank: int | None = None
    ) -> int:
        """Queue a job, or send it at once to the worker of that rank. Gives its key."""
        key = next(self._keys)
        queued = QueuedJob((*priority, key), replace(job, key=key), cost, pinned=rank is not None)
        if rank is None:
            heapq.heappush(self.queue, queued)
        else:
            self._send(self.workers[rank], queued)
        return key

    def dispatch(self) -> None:
        """Give the first jobs of the queue to the least loaded workers that have a free slot."""
        while self.queue and (free := [w for w in self.workers.values() if len(w.jobs) < self.slots]):
            self._send(min(free, key=lambda worker: worker.load), heapq.heappop(self.queue))

    def _send(self, worker: Worker, queued: QueuedJob) -> None:
        worker.jobs[queued.job.key] = queued
        self.pool.send(worker.placement.rank, queued.job)

    def receive(self, seconds: float) -> Iterator[JobReport]:
        for rank, event in self.pool.receive(seconds):
            yield from self._handle(rank, event)
        if self._outage:
            raise GecnnError(
                f"the fitness function has an outage: {self._outage}. These failures were not recorded, "
                "and the same command goes on once it works again"
            )
        if self.queue and not self.workers:
            raise GecnnError(
                f"no worker is left. {self._last_retirement()}. Once that is fixed, the same command goes on"
            )

    def halt(self) -> Iterator[JobReport]:
        """Have the workers save and end their trainers."""
        waiting, deadline = set(self.workers), time.monotonic() + 2 * HALT_SECONDS
        for rank in waiting:
            self.pool.send(rank, Halt())
        while waiting and time.monotonic() < deadline:
            for rank, event in self.pool.receive(0.05):
                if isinstance(event, Halted):
                    waiting.discard(rank)
                yield from self._handle(rank, event)

    def _handle(self, rank: int, event: Event) -> Iterator[JobReport]:
        if isinstance(event, Signalled):
            self.stop.cause = self.stop.cause or event.name
        elif isinstance(event, Notice):
            self.say(f"Worker {rank} ({self.workers[rank].placement}): {event.text}")
        elif isinstance(event, Retired):
            worker = self.workers.pop(rank)
            self.retired[worker.placement] = event.reason
            if event.outage:
                self._outage = f"on {worker.placement}, {event.reason}"
            elif self.workers:
                self.say(self._last_retirement())
            self.queue += (queued for queued in worker.jobs.values() if not queued.pinned)
            heapq.heapify(self.queue)
        elif isinstance(event, Finished):
            worker, reason = self.workers[rank], _storable(event.result.reason)
            del worker.jobs[event.key]
            yield Finished(
                event.key, replace(event.result, reason=reason, worker=f"{rank} {worker.placement}")
            )
        elif isinstance(event, Saved):
            queued = self.workers[rank].jobs[event.key]
            queued.job = replace(queued.job, state=event.state)
            yield event
        elif isinstance(event, Passed):
            yield event

    def _last_retirement(self) -> str:
        placement, reason = next(reversed(self.retired.items()))
        return f"Worker {placement.rank} ({placement}) retired: {reason}"


def _storable(reason: str) -> str:
    """An exception's text may hold anything, and HDF5 takes neither a NUL nor a lone surrogate."""
    return reason[:1000].replace("\0", "\\0").encode(errors="backslashreplace").decode()
