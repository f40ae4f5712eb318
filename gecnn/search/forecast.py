"""Predicts how long trainings and the rest of a search will take, from those that have finished."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gecnn.config.sizing import PARAMETER_FLOPS, STEP_FLOPS
from gecnn.records import Candidate, Outcome, Record, Result, Retraining, Stage, Trial
from gecnn.search.clock import cost
from gecnn.search.controller import SearchController
from gecnn.search.selection import plan_reruns

# How busy one training by itself keeps a GPU. On an H100 that was 63% for the paper's small networks. The
# forecast is optimistic, since a final training can skip steps if it is late, and cannot add any if early.
ALONE = 0.9
SCORING = 1 / 3  # the cost of scoring an image, over that of training on it
IMAGE_FLOPS = 2e6  # what an image costs in even the smallest network
TESTING = 1  # and that of testing it, which is done in float32


@dataclass(frozen=True)
class Load:
    devices: int
    slots: int  # trainings at once on each
    under_way: Sequence[Trial] = ()


def _throughput(trainings: float) -> float:
    """Of a GPU that so many share."""
    return 1 - (1 - ALONE) / trainings


def spread(seconds: Iterable[float], load: Load) -> float:
    """How long the devices need for trainings, each of which would take so long by itself."""
    queues = [(0.0, 0)] * load.devices
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(queues, (queues[0][0] + each, queues[0][1] + 1))
    return max(total * ALONE / _throughput(min(max(count, 1), load.slots)) for total, count in queues)


class Forecast:
    def __init__(self, controller: SearchController, record: Record) -> None:
        self.controller = controller
        self.sizes = record.sizes or {"train": 1, "validation": 0, "test": 0}
        self.seconds, self.work, self.trainings = 0.0, 0.0, 0  # of the search's finished trainings
        for screening in record.screenings:
            self._add(controller.candidate(screening), screening.share, screening.result)
        for candidate in record.candidates:
            self.add(candidate)

    def add(self, candidate: Candidate) -> None:
        if candidate.trained:
            self._add(candidate, candidate.share, candidate.result)

    def _add(self, candidate: Candidate, share: float, result: Result | None) -> None:
        if result:
            self.seconds, self.work = self.seconds + result.seconds, self.work + cost(candidate, share)
            self.trainings += 1

    def _images(self, candidate: Candidate, epochs: float, final: bool) -> float:
        """The cost of a training, in images trained on."""
        train, validation, test = (self.sizes[name] for name in ("train", "validation", "test"))
        experiment = self.controller.experiment
        step = (STEP_FLOPS + PARAMETER_FLOPS * candidate.parameters) / (candidate.flops + IMAGE_FLOPS)
        trained = epochs * (1 + step / (experiment.batch_for(epochs) or math.inf))
        if final and experiment.recipe.final_uses_validation:
            return trained * (train + validation) + TESTING * test
        scored = math.ceil(epochs) * min(validation, validation if epochs >= 1 else epochs * train / 2)
        return trained * train + SCORING * scored + TESTING * test * final

    def training(self, candidate: Candidate, epochs: float, load: Load, final: bool = False) -> float:
        """The seconds that a finalist needs on a device of its own, by its longest and latest training."""
        measured = [(self.controller.experiment.training.epochs, candidate.result)] + [
            (each.epochs, each.result)
            for each in self.controller.retrainings
            if each.stage is Stage.SELECTION and self.controller.candidate(each) is candidate
        ]
        length, result = max(
            ((length, result) for length, result in measured if result and result.outcome is Outcome.OK),
            key=lambda pair: (pair[0], pair[1].ended),
        )
        sharing = min(max((result.ended - result.started) / max(result.seconds, 1e-9), 1), load.slots)
        alone = max(result.seconds, 1e-3) * _throughput(sharing) / ALONE
        return alone * self._images(candidate, epochs, final) / self._images(candidate, length, False)

    def retrainings(self, retrainings: Iterable[Retraining], load: Load) -> float:
        """The seconds until all of these have ended."""
        return spread(
            (
                self.training(self.controller.candidate(each), each.epochs, load, each.stage is Stage.FINAL)
                * max(0, 1 - each.passed / each.epochs)
                for each in retrainings
            ),
            load,
        )

    def finals(self, candidate: Candidate, epochs: float, load: Load) -> float:
        count = self.controller.experiment.final.retrain
        return spread([self.training(candidate, epochs, load, final=True)] * count, load)

    def search(self, budget: int, load: Load) -> float:
        """The seconds until every run has ended at `budget` evaluations."""
        runs = self.controller.runs
        under_way = [
            self.seconds / self.work * cost(c, c.share) for c in load.under_way if isinstance(c, Candidate)
        ]
        unbred = sum(max(0, budget - len(run.candidates)) for run in runs if not run.exhausted)
        each = (self.seconds + sum(under_way)) / sum(len(run.candidates) for run in runs)
        return max([(sum(under_way) + unbred * each) / load.devices, *under_way])

    def time_to_end(self, load: Load) -> float | None:
        """Without hours. None until something is known."""
        controller, experiment = self.controller, self.controller.experiment
        if not self.trainings:
            return None
        if controller.stage is Stage.SEARCH:
            reruns = plan_reruns(controller.finalists, experiment.rerun_epochs, experiment.final.reruns)
            left = self.search(controller.budget, load) + self.retrainings(reruns, load)
        else:
            left = self.retrainings(controller.pending, load)
        if controller.finalists and controller.stage is not Stage.FINAL:
            left += self.finals(controller.finalists[0], experiment.final_epochs, load)
        return left
