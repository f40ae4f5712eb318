"""Predicts how long the rest of a search will take, and ends its runs in time for a budget in hours."""

import math
from collections.abc import Iterable

from gecnn.records import Candidate, Stage, stage_epochs
from gecnn.search.controller import SearchController

ALONE = 1.6  # one training by itself keeps an H100 only 63% busy
MARGIN = 1.1
WITH_VALIDATION = 1.15  # the cost of an epoch that trains on those images instead of scoring them


class Forecast:
    def __init__(self, controller: SearchController) -> None:
        self.controller = controller
        self.seconds, self.trainings = 0.0, 0  # of the search's finished trainings
        self.add(candidate for run in controller.runs for candidate in run.candidates)

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if candidate.trained and candidate.result:
                self.seconds += candidate.result.seconds
                self.trainings += 1

    def end_runs_if_due(self, elapsed: float, under_way: int, devices: int, slots: int) -> float | None:
        """Cut the runs off once the rest needs all remaining hours. Then gives the seconds that it needs."""
        if (remaining := self._remaining(elapsed)) is None:
            return None
        furthest = max(len(run.candidates) for run in self.controller.runs)
        needed = self.seconds_left(furthest, under_way, devices, slots) or 0
        if furthest >= self.controller.budget or needed < remaining:
            return None
        self.controller.cut_off()
        return needed

    def time_to_end(self, elapsed: float, under_way: int, devices: int, slots: int) -> float | None:
        left, remaining = (
            self.seconds_left(self.controller.budget, under_way, devices, slots),
            self._remaining(elapsed),
        )
        return left if remaining is None else max(0.0, min(remaining, left or remaining))

    def _remaining(self, elapsed: float) -> float | None:
        """Of the hours, while they have yet to end the runs."""
        controller = self.controller
        if controller.timed and controller.stage is Stage.SEARCH:
            return 3600 * (controller.experiment.search.hours or 0) - elapsed
        return None

    def seconds_left(self, budget: int, under_way: int, devices: int, slots: int) -> float | None:
        """If every run ends at `budget` evaluations. None until something is known."""
        controller, experiment = self.controller, self.controller.experiment
        if not self.trainings:
            return None

        def spread(jobs: list[float]) -> float:
            longest = max(jobs, default=0.0)
            if slots == 1:
                return max(longest, math.ceil(len(jobs) / devices) * sum(jobs) / max(1, len(jobs)))
            return max(longest * ALONE, sum(jobs) / devices)

        costs = {(c.run, c.index): c.result.seconds for c in controller.finalists if c.result}
        stretch, final = experiment.final_epochs / experiment.training.epochs, experiment.final
        stretch *= WITH_VALIDATION if experiment.recipe.final_uses_validation else 1
        costliest = max(costs.values(), default=0.0)
        finals = spread([costliest * stretch] * final.retrain)
        if controller.stage is Stage.SEARCH:
            bred = sum(len(run.candidates) for run in controller.runs)
            unbred = sum(max(0, budget - len(run.candidates)) for run in controller.runs if not run.exhausted)
            trainings = under_way + unbred * (self.trainings + under_way) / bred
            search = max(costliest * bool(trainings), trainings * self.seconds / self.trainings / devices)
            reruns = [cost * experiment.rerun_epochs / experiment.training.epochs for cost in costs.values()]
            return MARGIN * (search + spread(reruns * final.reruns * (len(costs) > 1)) + finals)
        epochs = stage_epochs(experiment, controller.stage)
        rest = spread(
            [
                costs[retraining.run, retraining.index]
                * (epochs - retraining.passed)
                / experiment.training.epochs
                for retraining in controller.retrainings
                if retraining.stage is controller.stage and controller.is_due(retraining)
            ]
        )
        return rest + finals * (controller.stage is Stage.SELECTION)
