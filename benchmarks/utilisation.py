"""How busy the real master keeps 8 simulated GPUs, whose trainings replay recorded learning curves.

usage: python -m benchmarks.utilisation

A step takes 60 us plus its FLOPs at 200 TFLOP/s, times a log-normal error of 30% that the clock cannot know.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.recordings import Recordings, read_trainings
from gecnn.cluster.messages import Command, Event, Finished, Halt, Halted, Job, Passed, Setup
from gecnn.cluster.placement import Gpu, Placement
from gecnn.cluster.scheduler import Scheduler
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import make_experiment
from gecnn.records import Outcome, Record, Result
from gecnn.runner.master import Master
from gecnn.runner.progress import NullDisplay
from gecnn.search.controller import SearchController

GPUS, EVALUATIONS, SEEDS = 8, 1000, 5
THROUGHPUT = (0, 0.63, 0.8, 0.87, 0.91, 0.94, 0.96, 0.98, 1)  # of an H100, by the trainings that share it


@dataclass
class Simulated:
    job: Job
    curve: tuple[float, ...]
    epoch_cost: float
    epoch: int = 0  # at which it next reports
    left: float = 0.0  # until then

    def go_on(self) -> None:
        rung = next((rung for rung, _ in self.job.thresholds if rung > self.epoch), self.job.config.epochs)
        self.epoch, self.left = rung, (rung - self.epoch) * self.epoch_cost


class SimulatedPool:
    def __init__(self, space: Recordings) -> None:
        self.space, self.gpus = space, {rank: [] for rank in range(1, GPUS + 1)}
        self.halted: list[tuple[int, Event]] = []
        self.time = self.work = 0.0

    def placements(self, gpus: bool) -> list[Placement]:
        return [Placement(rank, "node", Gpu(str(rank), str(rank), "H100")) for rank in self.gpus]

    def send(self, rank: int, order: Command) -> None:
        if isinstance(order, Halt):
            self.halted.append((rank, Halted()))
        elif isinstance(order, Job):
            recorded = self.space.training(tuple(order.network.split()))
            cost = (60 + recorded.flops * 128 / 2e8) * Random(order.seed).lognormvariate(0, 0.3)
            self.gpus[rank].append(training := Simulated(order, recorded.curve, cost))
            training.go_on()

    def receive(self, seconds: float) -> list[tuple[int, Event]]:
        """Time passes only while the master waits: its own work takes none."""
        if self.halted or not seconds:
            return self.halted
        shares = [(rank, t, THROUGHPUT[len(ts)] / len(ts)) for rank, ts in self.gpus.items() for t in ts]
        rank, first, share = min(shares, key=lambda each: each[1].left / each[2])
        step = first.left / share
        for _, training, share in shares:
            training.left -= step * share
            self.work += step * share
        self.time += step
        curve, thresholds = first.curve[: first.epoch], dict(first.job.thresholds)
        if first.epoch in thresholds and max(curve) >= thresholds[first.epoch]:
            first.go_on()
            return [(rank, Passed(first.job.key, len(curve)))]
        self.gpus[rank].remove(first)
        outcome = Outcome.STOPPED if first.epoch in thresholds else Outcome.OK
        return [(rank, Finished(first.job.key, Result(outcome, curve[-1], curve)))]


def utilisation(space: Recordings, runs: int, lanes: int, stopping: bool, seed: int) -> float:
    search = {"engine": "random", "runs": runs, "parallel": lanes, "evaluations": EVALUATIONS, "seed": seed}
    settings = {"training.early_stopping": stopping, "final.finalists": 1, "final.retrain": 0}
    experiment = make_experiment({f"search.{key}": value for key, value in search.items()} | settings)
    pool, display = SimulatedPool(space), NullDisplay()
    with tempfile.TemporaryDirectory() as folder:
        scheduler = Scheduler(
            pool, pool.placements(True), Setup(experiment.cluster, Path(folder)), StopSignal(), display.say
        )
        controller = SearchController(Record(experiment, space.grammar.text, "simulated"), space)
        Master(controller, scheduler, None, Path(folder, "checkpoint.h5"), display, 0.0).run()
    return pool.work / pool.time / GPUS


def main() -> None:
    space = Recordings(read_trainings("random"))
    for runs, lanes in (5, 16), (1, 64), (1, 16):
        for stopping in False, True:
            shares = [utilisation(space, runs, lanes, stopping, seed) for seed in range(SEEDS)]
            print(
                f"{runs} x {lanes} lanes, early stopping {'on ' if stopping else 'off'}: "
                f"{fmean(shares):.0%} busy ({min(shares):.0%} to {max(shares):.0%} over {SEEDS} seeds)"
            )


if __name__ == "__main__":
    main()
