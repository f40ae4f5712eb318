"""Devices that only pretend to train, on a clock of their own, under the real master."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from gecnn.cluster.messages import Command, Event, Finished, Halt, Halted, Job, Passed, Setup
from gecnn.cluster.placement import Gpu, Placement
from gecnn.cluster.scheduler import Scheduler
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import Experiment
from gecnn.data.prepared import Header
from gecnn.data.preprocessing import Preprocessing
from gecnn.grammar.rules import Grammar
from gecnn.records import Outcome, Record, Result
from gecnn.runner.dataset import Dataset
from gecnn.runner.master import Master
from gecnn.runner.progress import NullDisplay
from gecnn.search.controller import SearchController
from gecnn.search.space import Space

THROUGHPUT = (0, 0.63, 0.8, 0.87, 0.91, 0.94, 0.96, 0.98, 1)  # of an H100, by the trainings that share it


class Made(NamedTuple):
    """What a job would give."""

    curve: tuple[float, ...]  # after each epoch, of which the last may be a part
    seconds: float  # at a device's whole throughput


@dataclass
class Simulated:
    job: Job
    made: Made
    started: float
    epoch: int = 0  # at which it next reports
    left: float = 0.0  # until then
    seconds: float = 0.0

    def go_on(self) -> None:
        last = len(self.made.curve)
        until = next((epoch for epoch, _ in self.job.thresholds if epoch > self.epoch), last)
        self.epoch, self.left = until, (until - self.epoch) / last * self.made.seconds


@dataclass
class SimulatedPool:
    train: Callable[[Job], Made]
    devices: int
    gpu: bool
    time: float = 0.0
    work: float = 0.0  # seconds of whole throughput
    busy: float = 0.0  # seconds in which a device had a training
    running: dict[int, list[Simulated]] = field(default_factory=dict)
    halted: list[tuple[int, Event]] = field(default_factory=list)

    def placements(self, gpus: bool) -> list[Placement]:
        ranks = range(1, self.devices + 1)
        return [Placement(n, "node", Gpu(str(n), str(n), "H100") if self.gpu else None) for n in ranks]

    def send(self, rank: int, order: Command) -> None:
        if isinstance(order, Halt):
            self.halted.append((rank, Halted()))
        elif isinstance(order, Job):
            self.running.setdefault(rank, []).append(
                training := Simulated(order, self.train(order), self.time)
            )
            training.go_on()

    def receive(self, seconds: float) -> list[tuple[int, Event]]:
        """Time passes only while the master waits: its own work takes none."""
        rates = [
            (rank, training, (THROUGHPUT[len(shared)] if self.gpu else 1) / len(shared))
            for rank, shared in self.running.items()
            for training in shared
        ]
        if self.halted or not seconds or not rates:
            return self.halted
        rank, first, rate = min(rates, key=lambda each: each[1].left / each[2])
        step = min(first.left / rate, max(seconds, self.time / 500))
        for other, training, share in rates:
            training.left -= step * share
            training.seconds += step / len(self.running[other])
            self.work += step * share
        self.time, self.busy = self.time + step, self.busy + step * sum(map(bool, self.running.values()))
        if first.job.seconds and self.time > first.started + first.job.seconds:  # it has skipped the rest
            first.epoch, first.left = len(first.made.curve), 0
        return [(rank, self._report(rank, first))] if first.left < 1e-9 else []

    def _report(self, rank: int, training: Simulated) -> Event:
        job, curve = training.job, training.made.curve[: training.epoch]
        thresholds = dict(job.thresholds)
        if max(curve) >= thresholds.get(training.epoch, math.inf):
            training.go_on()
            return Passed(job.key, len(curve))
        self.running[rank].remove(training)
        result = Result(
            Outcome.STOPPED if training.epoch in thresholds else Outcome.OK,
            curve[-1],
            curve,
            test=curve[-1] if job.test else None,
            weights=f"weights-{job.seed}-{job.config.epochs}" * job.keep_weights,
            seconds=training.seconds,
            started=training.started,
            ended=self.time,
        )
        return Finished(job.key, result)


def made_up_dataset(train: int, validation: int, test: int) -> Dataset:
    sizes = {"train": train, "validation": validation, "test": test}
    return Dataset(
        Path(), Header(Preprocessing(height=32, width=32, channels=3), tuple("0123456789"), sizes, ""), sizes
    )


def new_search(
    experiment: Experiment, grammar: Grammar, dataset: Dataset, pool: SimulatedPool
) -> tuple[Record, Space]:
    """With the defaults that `evolve` would resolve."""
    experiment = dataset.resolve(experiment, pool.placements(True)[0], lambda _: None, grammar)
    return dataset.recorded_in(Record(experiment, grammar.text, "")), dataset.space(experiment, grammar)


def simulate(record: Record, space: Space, pool: SimulatedPool, dataset: Dataset | None = None) -> Record:
    display = NullDisplay()
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(record.experiment.cluster, Path(folder))
        scheduler = Scheduler(pool, pool.placements(True), setup, StopSignal(), display.say)
        controller, path = SearchController(record, space), Path(folder, "checkpoint.h5")
        master = Master(
            controller, scheduler, dataset, path, display, pool.time - record.seconds, lambda: pool.time
        )
        master.run()
        return master.record()
