"""Trains jobs on this process's device, several at once on a GPU."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from gecnn.data.prepared import read_header
from gecnn.network.assembly import Network, assemble, walk
from gecnn.training.bench import open_bench
from gecnn.training.device import open_device
from gecnn.training.device_check import check_device
from gecnn.training.fallback import Fallbacks, graph_of
from gecnn.training.job import Finished, Job, Notice, Pulse, Report, Saved, Setup
from gecnn.training.loop import Loop
from gecnn.training.slots import CudaSlot, Slot

PULSE_SECONDS = 0.5
MEMORY_SHARE = 0.6  # of a GPU's free memory; the rest is for cuDNN's workspaces and for testing in float32


@dataclass
class Occupant:
    loop: Loop
    turns: Iterator[Report | None]
    calls_at_pulse: int = 0
    saved: float = field(default_factory=time.monotonic)


class Trainer:
    def __init__(
        self, setup: Setup, gpu: bool, plain: bool = False, fallbacks: Fallbacks | None = None
    ) -> None:
        assert setup.data
        self.setup, self.gpu, self.data = setup, gpu, read_header(setup.data)
        self.fallbacks, self.notices = fallbacks or Fallbacks(), list[Notice]()
        device = open_device(gpu, plain)
        if gpu:
            device, self.notices = check_device(device, setup.experiment.training.recipe, self.fallbacks)
        self.bench = open_bench(setup, device)
        self.free: list[Slot] = (
            [CudaSlot() for _ in range(setup.experiment.cluster.slots)] if gpu else [Slot()]
        )
        self.budget = _budget() if gpu else math.inf
        self.released = True  # nothing has started or ended since the unused memory was last given back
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
        reports: list[Report] = [*self.notices]
        self.notices.clear()
        for occupant in list(self.occupants):
            with occupant.loop.slot.selected():
                report = next(occupant.turns)
            self._charge()
            if report:
                reports.append(report)
            if isinstance(report, Finished):
                self.occupants.remove(occupant)
                self.free.append(occupant.loop.slot)
                self.released = False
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
        if self.gpu and not self._make_room(memory):
            return
        self._charge()
        slot, self.released = self.free.pop(), False
        self._allow_graphs(slot, network)
        with slot.selected():
            loop = Loop(*self.waiting.popleft(), self.bench, slot)
        self.occupants.append(Occupant(loop, loop.run()))

    def _make_room(self, memory: int) -> bool:
        """Whether a training of so many bytes may start now. One that is alone always may.

        What torch has reserved counts, and not what the trainings need: a slot's pool and cached blocks
        only grow, so even a busy one may hold much that an earlier network left.
        """
        if not all(occupant.loop.calls for occupant in self.occupants):
            return False  # that one has yet to take its memory
        if not self.released and torch.cuda.memory_reserved() + memory > self.budget:
            for slot in self.free:
                slot.release()
            torch.cuda.empty_cache()  # waits for every slot, so it is not done before each training
            self.released = True
        return not self.occupants or torch.cuda.memory_reserved() + memory <= self.budget

    def _allow_graphs(self, slot: Slot, network: Network) -> None:
        graph = graph_of(network.text)
        slot.captures = self.bench.device.graphs and graph not in self.fallbacks.crashed
        slot.capture_guard = partial(self.fallbacks.attempt, graph)
        if reason := self.fallbacks.crashed.get(graph):
            self.notices.append(Notice(f"training without {graph}, which is slower: its capture {reason}"))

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


def _budget() -> float:
    """The bytes that torch may reserve, with the data that it holds already."""
    torch.cuda.empty_cache()  # of the device's check
    return torch.cuda.memory_reserved() + MEMORY_SHARE * torch.cuda.mem_get_info()[0]


def _memory(network: Network, batch: int, modern: bool) -> int:
    """A generous guess at a training's bytes: activations in warmup and graphs, and all weights."""
    values = sum(math.prod(node.output) for _, node in walk(network.nodes))
    # The paper's recipe also keeps the first layer's patches, and validates in larger batches.
    per_image = 12 * values if modern else 32 * (values + 64 * math.prod(network.input))
    return batch * per_image + 48 * network.parameters
