"""Trains jobs on this process's device, several at once on a GPU."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from gecnn.data.prepared import read_header
from gecnn.network.assembly import Network, assemble, walk
from gecnn.training.bench import open_bench
from gecnn.training.device import open_device
from gecnn.training.job import Finished, Job, Pulse, Report, Saved, Setup
from gecnn.training.loop import Loop
from gecnn.training.slots import CudaSlot, Slot

PULSE_SECONDS = 0.5
MEMORY_SHARE = 0.6  # of a GPU's free memory; the rest covers what the slots' pools keep from earlier networks


@dataclass
class Occupant:
    loop: Loop
    turns: Iterator[Report | None]
    memory: int
    calls_at_pulse: int = 0
    saved: float = field(default_factory=time.monotonic)


class Trainer:
    def __init__(self, setup: Setup, gpu: bool, plain: bool = False) -> None:
        assert setup.data
        self.setup, self.gpu, self.data = setup, gpu, read_header(setup.data)
        self.bench = open_bench(setup, open_device(gpu, plain))
        self.free: list[Slot] = (
            [CudaSlot() for _ in range(setup.experiment.cluster.slots)] if gpu else [Slot()]
        )
        self.memory = MEMORY_SHARE * torch.cuda.mem_get_info()[0] if gpu else math.inf
        self.waiting: deque[tuple[Job, Network]] = deque()
        self.occupants: list[Occupant] = []
        self.pulsed = self.charged = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.occupants)

    def submit(self, job: Job) -> None:
        self.waiting.append(
            (job, assemble(job.tokens(self.setup.grammar), self.data.image, self.data.classes))
        )

    def advance(self) -> list[Report]:
        self._admit()
        reports: list[Report] = []
        for occupant in list(self.occupants):
            with occupant.loop.slot.selected():
                report = next(occupant.turns)
            self._charge()
            if report:
                reports.append(report)
            if isinstance(report, Finished):
                self.occupants.remove(occupant)
                self.free.append(occupant.loop.slot)
            elif self.charged - occupant.saved > self.setup.experiment.cluster.save_seconds:
                reports.append(self._save(occupant))
        if self.charged - self.pulsed > PULSE_SECONDS and all(
            occupant.loop.calls > occupant.calls_at_pulse for occupant in self.occupants
        ):
            reports.append(Pulse())
            self.pulsed = self.charged
            for occupant in self.occupants:
                occupant.calls_at_pulse = occupant.loop.calls
        if reports:
            self._require_usual_plans()
        return reports

    def save(self) -> list[Report]:
        self._require_usual_plans()
        return [self._save(occupant) for occupant in self.occupants if occupant.loop.calls]

    def _admit(self) -> None:
        """Start the next job if it fits. One at a time, so that the other slots are topped up in between."""
        if not (self.waiting and self.free):
            return
        job, network = self.waiting[0]
        memory = _memory(network, self.bench.course(job).batch, self.setup.experiment.modern)
        if self.occupants and memory + sum(occupant.memory for occupant in self.occupants) > self.memory:
            return
        self._charge()
        slot = self.free.pop()
        with slot.selected():
            loop = Loop(*self.waiting.popleft(), self.bench, slot)
        self.occupants.append(Occupant(loop, loop.run(), memory))

    def _charge(self) -> None:
        """Share the time since the last call among the trainings under way."""
        before, self.charged = self.charged, time.monotonic()
        for occupant in self.occupants:
            occupant.loop.seconds += (self.charged - before) / len(self.occupants)

    def _save(self, occupant: Occupant) -> Saved:
        with occupant.loop.slot.selected():
            state = occupant.loop.save()
        occupant.saved = time.monotonic()
        return Saved(occupant.loop.job.key, state)

    def _require_usual_plans(self) -> None:
        """Short of memory, PyTorch silently caches another cuDNN plan, which rounds differently."""
        if self.gpu and torch.cuda.memory_stats_as_nested_dict()["num_ooms"]:
            raise torch.OutOfMemoryError("cuDNN found no room for its workspace")


def _memory(network: Network, batch: int, modern: bool) -> int:
    """A generous guess at a training's bytes: activations in rehearsal and graphs, and all weights."""
    values = sum(math.prod(node.output) for _, node in walk(network.nodes))
    # The paper's recipe also keeps the first layer's patches, and validates in larger batches.
    per_image = 12 * values if modern else 32 * (values + 64 * math.prod(network.input))
    return batch * per_image + 48 * network.parameters
