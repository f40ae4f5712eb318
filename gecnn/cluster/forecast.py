"""Predicts how long the rest of a search will take, from what its trainings have cost so far."""

import math
from collections.abc import Iterable

from gecnn.records import Candidate, Stage, stage_epochs
from gecnn.search.campaign import Campaign

ALONE = 1.6  # one training by itself keeps an H100 only 63% busy
MARGIN = 1.1
WITH_VALIDATION = 1.15  # the cost of an epoch that trains on those images instead of scoring them


class Forecast:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self.seconds, self.trainings = 0.0, 0  # of the search's finished trainings
        self.add(candidate for run in campaign.runs for candidate in run.candidates)

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if candidate.trained and candidate.result:
                self.seconds += candidate.result.seconds
                self.trainings += 1

    def seconds_left(self, budget: int, under_way: int, devices: int, slots: int) -> float | None:
        """If every run ends at `budget` evaluations. None until something is known."""
        campaign, experiment = self.campaign, self.campaign.experiment
        if not self.trainings:
            return None

        def spread(jobs: list[float]) -> float:
            longest = max(jobs, default=0.0)
            if slots == 1:
                return max(longest, math.ceil(len(jobs) / devices) * sum(jobs) / max(1, len(jobs)))
            return max(longest * ALONE, sum(jobs) / devices)

        costs = {(c.run, c.index): c.result.seconds for c in campaign.finalists if c.result}
        stretch, final = experiment.final_epochs / experiment.training.epochs, experiment.final
        stretch *= WITH_VALIDATION if experiment.modern else 1
        dearest = max(costs.values(), default=0.0)
        finals = spread([dearest * stretch] * final.retrain)
        if campaign.stage is Stage.SEARCH:
            bred = sum(len(run.candidates) for run in campaign.runs)
            unbred = sum(max(0, budget - len(run.candidates)) for run in campaign.runs if not run.exhausted)
            trainings = under_way + unbred * (self.trainings + under_way) / bred
            search = max(dearest * bool(trainings), trainings * self.seconds / self.trainings / devices)
            reruns = [cost * experiment.rerun_epochs / experiment.training.epochs for cost in costs.values()]
            return MARGIN * (search + spread(reruns * final.reruns * (len(costs) > 1)) + finals)
        epochs = stage_epochs(experiment, campaign.stage)
        rest = spread(
            [
                costs[again.run, again.index] * (epochs - again.passed) / experiment.training.epochs
                for again in campaign.retrainings
                if again.stage is campaign.stage and campaign.is_due(again)
            ]
        )
        return rest + finals * (campaign.stage is Stage.SELECTION)
