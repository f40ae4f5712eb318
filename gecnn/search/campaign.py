"""A whole search: its runs, then the choice of a winner, then the winner's final trainings."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from gecnn.experiment import Experiment
from gecnn.records import Candidate, Outcome, Record, Result, Retraining, Stage, Trial, model_training
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.space import Space

BROOD = 16  # children per call of `advance`, so that the master attends to its workers in between
# Under a budget in hours:
LEAD = 8  # how far a run may get ahead, in fillings of its lanes, since all must reach its count in the end
BARREN = 5_000  # children in a row, for each run, that cost no training; `ge` could breed such for hours


def leaders(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    """The best finished networks on validation. One that several runs met stands once, at its best."""

    def merit(candidate: Candidate) -> tuple[object, ...]:
        return candidate.standing, -candidate.run

    best: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.contends:
            best[candidate.network] = max(best.get(candidate.network, candidate), candidate, key=merit)
    return heapq.nlargest(count, best.values(), key=merit)


def mean_fitness(candidate: Candidate, retrainings: Iterable[Retraining], experiment: Experiment) -> float:
    """Over its reruns, and its training in the search if that was as long. One that failed counts as zero."""
    reruns = [
        again
        for again in retrainings
        if again.stage is Stage.SELECTION and (again.run, again.index) == (candidate.run, candidate.index)
    ]
    results = [again.result for again in reruns if again.result]
    if candidate.result and (experiment.rerun_epochs == experiment.training.epochs or not results):
        results.append(candidate.result)
    return fmean(result.fitness or 0.0 for result in results)


class Campaign:
    def __init__(self, record: Record, space: Space) -> None:
        self.experiment, self._record = record.experiment, record
        stored: list[list[Candidate]] = [[] for _ in range(self.experiment.search.runs)]
        for candidate in record.candidates:
            stored[candidate.run].append(candidate)
        self.runs = [
            Run(number, self.experiment, space, make_engine(self.experiment, space), candidates)
            for number, candidates in enumerate(stored)
        ]
        self.stage = Stage.SEARCH
        self.finalists = leaders(record.candidates, self.experiment.final.finalists)
        self.winner: Candidate | None = None
        self.retrainings = list(record.retrainings)
        self._new: list[Trial] = [c for c in record.candidates if not c.result and c.original is None]
        self._stirred = dict.fromkeys(range(len(self.runs)))  # runs that may be able to move, in turn
        self._held: dict[int, None] = {}  # runs that wait for the others to catch up
        self._barren = 0
        self._awaited = 0  # retrainings of this stage without a result
        self.model: Retraining | None = None  # the final training that is to keep its weights
        self.replaced: list[
            Retraining
        ] = []  # the final trainings of an earlier winner, once they are dropped

    @property
    def budget(self) -> int:
        return self._record.budget

    @property
    def timed(self) -> bool:
        return self._record.timed

    @property
    def cutoff(self) -> int | None:
        return self._record.cutoff

    @property
    def restless(self) -> bool:
        """Whether `advance` has more to do without another result."""
        return bool(self._stirred)

    def advance(self, brood: int = BROOD) -> list[Trial]:
        """The trainings that have become due."""
        if self._stirred:
            self._move(self.runs[next(iter(self._stirred))], brood)
        if self.stage is Stage.SEARCH and not self._stirred and all(run.idle for run in self.runs):
            self._select()
        if self.stage is Stage.SELECTION and not self._awaited:
            self._crown()
        if self.stage is Stage.FINAL and not self._awaited:
            self._finish()
        new, self._new = self._new, []
        return new

    def _move(self, run: Run, brood: int) -> None:
        del self._stirred[run.number]
        if self.timed:
            slowest = min(len(other.candidates) for other in self.runs if other is run or not other.exhausted)
            if len(run.candidates) > slowest + LEAD * run.engine.lanes:
                self._held[run.number] = None
                return
        bred = run.advance(self.budget, brood)
        trained = [candidate for candidate in bred if candidate.trained]
        self._new += trained
        self._barren = 0 if trained else self._barren + len(bred)
        if len(bred) == brood:
            self._stirred[run.number] = None
        if bred or run.exhausted:
            self._release()
        if self.timed and self._barren > BARREN * len(self.runs):
            self.cut_off()

    def _release(self) -> None:
        self._stirred |= self._held
        self._held = {}

    def candidate(self, trial: Trial) -> Candidate:
        return self.runs[trial.run].candidates[trial.index]

    def note_passed(self, trial: Trial, epoch: int) -> None:
        trial.passed = max(trial.passed, epoch)
        if isinstance(trial, Candidate):
            self._stirred[trial.run] = None

    def note_result(self, trial: Trial, result: Result) -> None:
        trial.state = ""
        if isinstance(trial, Candidate):
            self.runs[trial.run].record(trial.index, result)
            self.finalists = leaders([*self.finalists, trial], self.experiment.final.finalists)
            self._stirred[trial.run] = None
        elif isinstance(trial, Retraining):
            if not trial.lacks_weights or result.outcome is Outcome.OK:  # a diverged repeat erases no score
                trial.result, trial.passed = result, max(trial.passed, len(result.curve) - 1)
            self._awaited -= 1

    def cut_off(self) -> None:
        """End every run at the count that the furthest has reached."""
        self._record = replace(self._record, cutoff=max(1, *(len(run.candidates) for run in self.runs)))
        self._release()

    def record(self, seconds: float) -> Record:
        return replace(
            self._record,
            candidates=[candidate for run in self.runs for candidate in run.candidates],
            populations={run.number: run.engine.populations() for run in self.runs},
            retrainings=self.retrainings,
            stage=self.stage,
            winner=self.winner,
            seconds=seconds,
        )

    def _select(self) -> None:
        reruns = self.experiment.final.reruns if len(self.finalists) > 1 else 0
        self._enter(Stage.SELECTION, self.finalists, reruns)

    def _crown(self) -> None:
        self.winner = max(
            self.finalists, key=lambda c: mean_fitness(c, self.retrainings, self.experiment), default=None
        )
        self._enter(Stage.FINAL, [self.winner] if self.winner else [], self.experiment.final.retrain)

    def _enter(self, stage: Stage, candidates: Sequence[Candidate], repeats: int) -> None:
        """Plan a stage's trainings. Of those from before an extension, the ones still wanted are kept."""
        known = {(old.run, old.index, old.repeat): old for old in self.retrainings if old.stage is stage}
        wanted = [
            known.pop(
                (c.run, c.index, repeat), Retraining(run=c.run, index=c.index, stage=stage, repeat=repeat)
            )
            for c in candidates
            for repeat in range(repeats)
        ]
        others = [old for old in self.retrainings if old.stage is not stage]
        if stage is Stage.FINAL:  # an earlier winner's weights and test scores stay until there are new ones
            others += (old for old in known.values() if old.result and old.result.test is not None)
        self.retrainings = sorted(others + wanted, key=lambda again: again.stage is Stage.FINAL)
        for again in wanted:
            if again.result and again.result.outcome is Outcome.FAILED:  # format 2 recorded these
                again.result, again.passed = None, 0
        self.stage, self.model = stage, model_training(wanted) if stage is Stage.FINAL else None
        due = [again for again in wanted if self.is_due(again)]
        self._awaited = len(due)
        self._new += due

    def is_due(self, again: Retraining) -> bool:
        return not again.result or (again is self.model and again.lacks_weights)

    def _finish(self) -> None:
        record = self.record(0.0)
        finals = record.finals
        if (model := model_training(finals)) and model is not self.model:  # the first one has diverged
            model.passed = 0
            self._crown()
            if self._awaited:
                return
        if model:
            self.replaced = record.retrainings_of(record.earlier_winner, Stage.FINAL)
            self.retrainings = [
                again for again in self.retrainings if again.stage is not Stage.FINAL
            ] + finals
        self.stage = Stage.DONE
