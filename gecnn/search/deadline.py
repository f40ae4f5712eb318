"""Plans every stage from what is left of the hours.

Measured time decides only counts: where breeding ends, how many reruns there are, and how long the last
trainings are. The record stores each of them, so the search can be repeated without a clock.
"""

import math
from statistics import fmean

import numpy as np

from gecnn.config.sizing import rounded
from gecnn.records import Candidate, Record, Retraining, Stage
from gecnn.search.controller import SearchController
from gecnn.search.forecast import Forecast, Load
from gecnn.search.selection import best_length, plan_reruns

TARGET = 0.975  # of the hours; the rest is for starting, ending and errors of the forecast
# The final training gets the time for AMPLE_EPOCHS, within these shares. Where that is a lot, it gains more
# from time than from a better choice, and the reruns' share falls.
AMPLE_EPOCHS, FINAL_SHARES, SELECTION_SHARES = 60, (0.4, 0.72), (0.25, 0.12)
MOST_EPOCHS = 400  # of a final training whose length the hours choose, unless its default is more
STRETCH = 10  # how much longer than the longest rerun it may be
MOST_WAVES = 8  # of final trainings that fill the time after a short one
OPTIMISM = 1.03  # a final training can make up for being late, and not for being early
SLACK = 0.85  # the part of its time that the final training keeps if the first reruns need more
HOPELESS = 0.3  # with less than this share of its time, a final training is not paced


class Deadline:
    def __init__(self, controller: SearchController, forecast: Forecast, record: Record) -> None:
        self.controller, self.forecast = controller, forecast
        self.end = TARGET * 3600 * (record.experiment.search.hours or 0)
        self.total = max(1e-9, self.end - record.extended_at)  # what the stages share
        self.settings = record.experiment.final  # as asked for, without the plan
        finals = [each for each in record.retrainings if each.stage is Stage.FINAL and each.weights]
        self.earlier = finals[0] if finals else None  # the model from before an extension

    def update(self, elapsed: float, load: Load) -> str:
        """Make the decisions that are due, and give a line for the log if there is news."""
        controller, left = self.controller, self.end - elapsed
        if controller.stage is Stage.SEARCH and controller.timed and self.forecast.trainings:
            return self._end_runs_if_due(left, load)
        if controller.stage is Stage.SELECTION and controller.awaits_plan:
            if "final.reruns" not in controller.planned:
                lengths = self._rerun_epochs(left, load)
                controller.plan({"final.rerun_epochs": list(lengths), "final.reruns": 0})
            self._add_reruns(left, load)
            if not controller.pending:
                return self._plan_finals(left, load)
        return ""

    def allowance(self, final: Retraining, elapsed: float, load: Load) -> float | None:
        """The seconds for a final training that is about to be queued, if it must keep to any."""
        controller = self.controller
        if controller.model and controller.model.result:  # the hours' work is done, and more was asked for
            return None
        seconds = (self.end - elapsed) / math.ceil(len(controller.pending) / (load.devices * load.slots))
        return seconds if seconds > HOPELESS * self.forecast.retrainings([final], load) else None

    def _is_free(self, name: str) -> bool:
        """Whether the hours may raise a setting. They do not if the search has ended by its count."""
        controller = self.controller
        return name in self.settings.adaptive and bool(controller.cutoff or controller.stage is Stage.SEARCH)

    def _end_runs_if_due(self, left: float, load: Load) -> str:
        controller = self.controller
        furthest = max(len(run.candidates) for run in controller.runs)
        needed = self.forecast.search(furthest, load)
        if controller.finalists:
            needed += self._selection_seconds(load) + self._final_seconds(load)
        if furthest >= controller.budget or needed < left:
            return ""
        controller.cut_off()
        return f"each run ends at {furthest:,} evaluations, which leaves the later stages their time"

    def _most_epochs(self) -> float:
        experiment = self.controller.experiment
        return max(experiment.final_epochs, MOST_EPOCHS * self._is_free("epochs"))

    def _wanted_epochs(self) -> float:
        """For the final training, by the reruns so far."""
        rows, experiment = self.controller.standings, self.controller.experiment
        if chosen := best_length(rows, experiment):
            return chosen
        if rows[0].epochs > experiment.training.epochs and self._is_free("epochs"):
            return min(self._most_epochs(), STRETCH * rows[0].epochs)
        return self._most_epochs()

    def _final_share(self, load: Load) -> float:
        least, most = FINAL_SHARES
        ample = self.forecast.finals(self.controller.finalists[0], AMPLE_EPOCHS, load)
        return min(max(ample / self.total, least), most) if self._is_free("epochs") else most

    def _final_seconds(self, load: Load) -> float:
        leader, most = self.controller.standings[0].candidate, self._final_share(load) * self.total
        if self.earlier:  # an extension must not end with a shorter training
            most = max(most, self.forecast.finals(leader, self.earlier.epochs, load))
        return min(most, self.forecast.finals(leader, self._wanted_epochs(), load))

    def _rounds(self, load: Load) -> float:
        """The reruns to plan for: more on a small validation set, and one wave where time is short."""
        if not self._is_free("reruns"):
            return self.settings.reruns
        if self._is_free("epochs") and self._final_share(load) > fmean(FINAL_SHARES):
            return min(1, max(2, load.devices) / len(self.controller.finalists))
        return max(self.settings.reruns, 2 if self.controller.experiment.training.smooth_score else 1)

    def _rerun_seconds(self, lengths: tuple[float, ...], load: Load) -> float:
        reruns = plan_reruns(self.controller.finalists, lengths, self._rounds(load))
        return self.forecast.retrainings(reruns, load)

    def _selection_seconds(self, load: Load) -> float:
        share = float(np.interp(self._final_seconds(load) / self.total, FINAL_SHARES, SELECTION_SHARES))
        return min(share * self.total, self._rerun_seconds(self._longest_reruns(), load))

    def _longest_reruns(self) -> tuple[float, ...]:
        experiment = self.controller.experiment
        *shorter, longest = experiment.rerun_epochs
        if self._is_free("rerun_epochs"):
            longest = max(longest, self._most_epochs() / experiment.recipe.rerun_factor)
        return *shorter, longest

    def _rerun_epochs(self, left: float, load: Load) -> tuple[float, ...]:
        """The longest that leave the final training its time; at least twice a full one, and as before."""
        *shorter, longest = self._longest_reruns()
        spare, least = left - self._final_seconds(load), 2 * self.controller.experiment.training.epochs
        least = max([least, *self.controller.planned.get("final.rerun_epochs", ())])
        may_shorten = "rerun_epochs" in self.settings.adaptive
        while may_shorten and longest > least and self._rerun_seconds((*shorter, longest), load) > spare:
            longest = max(least, rounded(0.9 * longest))
        return *shorter, longest

    def _add_reruns(self, left: float, load: Load) -> None:
        """One finalist at a time, while a slot is free and the final training keeps its time."""
        controller = self.controller
        finalists, most = controller.finalists, 10_000 if self._is_free("reruns") else self.settings.reruns
        while len(finalists) > 1 and len(controller.pending) <= load.devices * load.slots:
            reruns = round(controller.planned["final.reruns"] + 1 / len(finalists), 6)
            if reruns > most + 1e-4:
                return
            reruns = round(round(reruns * len(finalists)) / len(finalists), 6)
            known = {each.key for each in controller.retrainings if each.stage is Stage.SELECTION}
            turn = plan_reruns(finalists, controller.experiment.rerun_epochs, reruns)
            new = [each for each in turn if each.key not in known]
            needed = self._final_seconds(load) * (SLACK if reruns <= min(1, self._rounds(load)) else 1)
            if new and self.forecast.retrainings(controller.pending + new, load) + needed > left:
                return
            controller.plan({"final.reruns": reruns})

    def _plan_finals(self, left: float, load: Load) -> str:
        controller, winner = self.controller, self.controller.standings[0].candidate
        epochs = self._fitting_epochs(winner, left, load)
        plan = {"final.epochs": epochs}
        if self._is_free("retrain"):  # every device trains the winner, which shows what the seed does to it
            waves = int(left / self.forecast.training(winner, epochs, load, final=True))
            plan["final.retrain"] = min(10_000, load.devices * min(max(1, waves), MOST_WAVES))
        controller.plan(plan)
        return f"the winner's final training has {epochs:g} epochs" * bool(self.settings.retrain)

    def _fitting_epochs(self, winner: Candidate, left: float, load: Load) -> float:
        """Never fewer than it had in the search, or as the winner before an extension."""
        wanted, least = self._wanted_epochs(), self.controller.experiment.training.epochs
        epochs = wanted
        while epochs > least and self.forecast.finals(winner, epochs, load) > OPTIMISM * left:
            epochs = rounded(0.99 * epochs, 3)
        if self.earlier and self.controller.candidate(self.earlier) is winner:
            least = max(least, self.earlier.epochs)
        epochs = max(epochs, min(wanted, least))
        return int(epochs) if epochs >= 50 or epochs % 1 == 0 else epochs
