"""Trains jobs on this process's device, several at once on a GPU."""

import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from gecnn.cluster.messages import Finished, Heartbeat, Job, Notice, Report, Saved, Setup
from gecnn.data.prepared import read_header
from gecnn.network.assembly import Network, assemble
from gecnn.training.device import Device, open_device
from gecnn.training.device_check import check_device
from gecnn.training.device_data import load_device_data
from gecnn.training.fallback import Fallbacks, graph_of
from gecnn.training.learner import choose_learner
from gecnn.training.loop import Loop
from gecnn.training.slots import CudaSlot, Slot

HEARTBEAT_SECONDS = 0.5
MEMORY_SHARE = 0.6  # of a GPU's free memory; the rest is for cuDNN's workspaces and for testing in float32
BYTES_PER_PARAMETER = 48  # with its gradients and the optimiser's state


@dataclass
class ActiveJob:
    loop: Loop
    turns: Iterator[Report | None]
    calls_at_heartbeat: int = 0
    saved: float = field(default_factory=time.monotonic)


class Trainer:
    def __init__(
        self, setup: Setup, gpu: bool, plain: bool = False, fallbacks: Fallbacks | None = None
    ) -> None:
        assert setup.data
        self.setup, self.gpu, self.header = setup, gpu, read_header(setup.data)
        self.fallbacks, self.notices = fallbacks or Fallbacks(), list[Notice]()
        self.device = open_device(gpu, plain)
        self.checked: dict[str, Device] = {}  # by recipe: the device, without any features that failed
        self.data = load_device_data(setup, self.device.place)
        self.free: list[Slot] = [CudaSlot() for _ in range(setup.cluster.slots)] if gpu else [Slot()]
        self.budget = _budget() if gpu else math.inf
        self.released = True  # nothing has started or ended since the unused memory was last given back
        self.waiting: deque[tuple[Job, Network]] = deque()
        self.active: list[ActiveJob] = []
        self.last_heartbeat = self.charged = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.active)

    def submit(self, job: Job) -> None:
        self.waiting.append((job, assemble([job.network], self.header.image, self.header.classes)))

    def device_for(self, recipe: str) -> Device:
        """A GPU is checked before its first job of each recipe."""
        if self.gpu and recipe not in self.checked:
            self.checked[recipe], notices = check_device(self.device, recipe, self.fallbacks)
            self.notices += notices
            torch.cuda.empty_cache()
        return self.checked.get(recipe, self.device)

    def advance(self) -> list[Report]:
        self._admit()
        reports: list[Report] = [*self.notices]
        self.notices.clear()
        for active_job in list(self.active):
            with active_job.loop.slot.selected():
                report = next(active_job.turns)
            self._charge()
            if report:
                reports.append(report)
            if isinstance(report, Finished):
                self.active.remove(active_job)
                self.free.append(active_job.loop.slot)
                self.released = False
            elif self.charged - active_job.saved > self.setup.cluster.save_seconds:
                reports.append(self._save(active_job))
        if self.charged - self.last_heartbeat > HEARTBEAT_SECONDS and all(
            active_job.loop.calls > active_job.calls_at_heartbeat for active_job in self.active
        ):
            reports.append(Heartbeat())
            self.last_heartbeat = self.charged
            for active_job in self.active:
                active_job.calls_at_heartbeat = active_job.loop.calls
        if reports:
            self._require_usual_plans()
        return reports

    def save(self) -> list[Report]:
        self._require_usual_plans()
        return [self._save(active_job) for active_job in self.active if active_job.loop.calls]

    def _admit(self) -> None:
        """Start the next job if it fits. One at a time, so that the other slots are topped up in between."""
        if not (self.waiting and self.free):
            return
        job, network = self.waiting[0]
        device = self.device_for(job.config.recipe)
        per_image = choose_learner(network, job.config.recipe, device.kernels).bytes_per_image(network)
        batch = min(job.config.batch_size, len(self.data.train.labels))
        if self.gpu and not self._make_room(batch * per_image + BYTES_PER_PARAMETER * network.parameters):
            return
        self._charge()
        slot, self.released = self.free.pop(), False
        self._allow_graphs(slot, network, device)
        with slot.selected():
            loop = Loop(*self.waiting.popleft(), self.data, device, slot, self.setup.folder)
        self.active.append(ActiveJob(loop, loop.run()))

    def _make_room(self, memory: int) -> bool:
        """Whether a training of so many bytes may start now. One that is alone always may.

        What torch has reserved counts, and not what the trainings need: a slot's pool and cached blocks
        only grow, so even a busy one may hold much that an earlier network left.
        """
        if not all(active_job.loop.calls for active_job in self.active):
            return False  # that one has yet to take its memory
        if not self.released and torch.cuda.memory_reserved() + memory > self.budget:
            for slot in self.free:
                slot.release()
            torch.cuda.empty_cache()  # waits for every slot, so it is not done before each training
            self.released = True
        return not self.active or torch.cuda.memory_reserved() + memory <= self.budget

    def _allow_graphs(self, slot: Slot, network: Network, device: Device) -> None:
        graph = graph_of(network.text)
        slot.captures = device.graphs and graph not in self.fallbacks.crashed
        slot.capture_guard = partial(self.fallbacks.attempt, graph)
        if reason := self.fallbacks.crashed.get(graph):
            self.notices.append(Notice(f"training without {graph}, which is slower: its capture {reason}"))

    def _charge(self) -> None:
        """Share the time since the last call among the trainings under way."""
        before, self.charged = self.charged, time.monotonic()
        for active_job in self.active:
            active_job.loop.seconds += (self.charged - before) / len(self.active)

    def _save(self, active_job: ActiveJob) -> Saved:
        with active_job.loop.slot.selected():
            state = active_job.loop.save()
        active_job.saved = time.monotonic()
        return Saved(active_job.loop.job.key, state)

    def _require_usual_plans(self) -> None:
        """Short of memory, PyTorch silently caches another cuDNN plan, which rounds differently."""
        if self.gpu and torch.cuda.memory_stats_as_nested_dict()["num_ooms"]:
            raise torch.OutOfMemoryError("cuDNN found no room for its workspace")


def _budget() -> float:
    """The bytes that torch may reserve, with the data that it holds already."""
    return torch.cuda.memory_reserved() + MEMORY_SHARE * torch.cuda.mem_get_info()[0]
