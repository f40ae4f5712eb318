"""A whole search: its runs, then the choice of a winner, then the winner's final trainings."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from gecnn.config.experiment import Experiment
from gecnn.records import (
    Candidate,
    Outcome,
    Record,
    Result,
    Retraining,
    Stage,
    Trial,
    model_training,
    stage_epochs,
)
from gecnn.search.clock import Run, cost
from gecnn.search.engines import make_engine
from gecnn.search.space import Space

CHILDREN_PER_CALL = 16  # children per call of `advance`, so that the master attends to its workers in between
# Under a budget in hours:
MAX_LEAD = (
    8  # how far a run may get ahead, in multiples of its lanes, since all must reach its count in the end
)
MAX_UNTRAINED = (
    5_000  # children in a row, for each run, that cost no training; `ge` could breed such for hours
)


def top_candidates(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    """The best finished networks on validation. One that several runs met stands once, at its best."""

    def rank_key(candidate: Candidate) -> tuple[object, ...]:
        return candidate.rank_key, -candidate.run

    best: dict[str, Candidate] = {}
    for candidate in candidates:
        if candidate.can_win:
            best[candidate.network] = max(best.get(candidate.network, candidate), candidate, key=rank_key)
    return heapq.nlargest(count, best.values(), key=rank_key)


def mean_fitness(candidate: Candidate, retrainings: Iterable[Retraining], experiment: Experiment) -> float:
    """Over its reruns, and its training in the search if that was as long. One that failed counts as zero."""
    reruns = [
        retraining
        for retraining in retrainings
        if retraining.stage is Stage.SELECTION
        and (retraining.run, retraining.index) == (candidate.run, candidate.index)
    ]
    results = [retraining.result for retraining in reruns if retraining.result]
    if candidate.result and (experiment.rerun_epochs == experiment.training.epochs or not results):
        results.append(candidate.result)
    return fmean(result.fitness or 0.0 for result in results)


class SearchController:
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
        self.finalists = top_candidates(record.candidates, self.experiment.final.finalists)
        self.winner: Candidate | None = None
        self.retrainings = list(record.retrainings)
        self._new: list[Trial] = [c for c in record.candidates if not c.result and c.original is None]
        self.ready_runs = dict.fromkeys(range(len(self.runs)))  # runs that may be able to move, in turn
        self._ahead: dict[int, None] = {}  # runs that wait for the others to catch up
        self._untrained = 0
        self._pending = 0  # retrainings of this stage without a result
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
    def has_work(self) -> bool:
        """Whether `advance` has more to do without another result."""
        return bool(self.ready_runs)

    def is_throttled(self, backlog: bool) -> bool:
        """Under hours no child joins a backlog, since it would have to be trained however few were left."""
        return backlog and self.timed and self.stage is Stage.SEARCH

    def priority(self, trial: Trial) -> tuple[tuple[int, int], int]:
        """A trial's place in the queue, and its cost. Runs stay level, and of one age the longest leads."""
        candidate, stage = (
            self.candidate(trial),
            trial.stage if isinstance(trial, Retraining) else Stage.SEARCH,
        )
        age = trial.index // self.runs[trial.run].engine.lanes if trial is candidate else 0
        work = cost(candidate.flops, stage_epochs(self.experiment, stage))
        return (age, -work), work

    def advance(self, backlog: bool = False) -> list[Trial]:
        """The trainings that have become due. `backlog` says that earlier ones still wait for a worker."""
        if self.is_throttled(backlog):
            return []
        if self.ready_runs:
            self._move(self.runs[next(iter(self.ready_runs))], 1 if self.timed else CHILDREN_PER_CALL)
        if self.stage is Stage.SEARCH and not self.ready_runs and all(run.idle for run in self.runs):
            self._select()
        if self.stage is Stage.SELECTION and not self._pending:
            self._pick_winner()
        if self.stage is Stage.FINAL and not self._pending:
            self._finish()
        new, self._new = self._new, []
        return new

    def _move(self, run: Run, count: int) -> None:
        del self.ready_runs[run.number]
        if self.timed:
            slowest = min(len(other.candidates) for other in self.runs if other is run or not other.exhausted)
            if len(run.candidates) > slowest + MAX_LEAD * run.engine.lanes:
                self._ahead[run.number] = None
                return
        bred = run.advance(self.budget, count)
        trained = [candidate for candidate in bred if candidate.trained]
        self._new += trained
        self._untrained = 0 if trained else self._untrained + len(bred)
        if len(bred) == count:
            self.ready_runs[run.number] = None
        if bred or run.exhausted:
            self._release()
        if self.timed and self._untrained > MAX_UNTRAINED * len(self.runs):
            self.cut_off()

    def _release(self) -> None:
        self.ready_runs |= self._ahead
        self._ahead = {}

    def candidate(self, trial: Trial) -> Candidate:
        return self.runs[trial.run].candidates[trial.index]

    def note_passed(self, trial: Trial, epoch: int) -> None:
        trial.passed = max(trial.passed, epoch)
        if isinstance(trial, Candidate):
            self.ready_runs[trial.run] = None

    def note_result(self, trial: Trial, result: Result) -> None:
        trial.state = ""
        if isinstance(trial, Candidate):
            self.runs[trial.run].record(trial.index, result)
            self.finalists = top_candidates([*self.finalists, trial], self.experiment.final.finalists)
            self.ready_runs[trial.run] = None
        elif isinstance(trial, Retraining):
            if not trial.lacks_weights or result.outcome is Outcome.OK:  # a diverged repeat erases no score
                trial.result, trial.passed = result, max(trial.passed, len(result.curve) - 1)
            self._pending -= 1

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

    def _pick_winner(self) -> None:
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
        self.retrainings = sorted(wanted + others, key=lambda retraining: retraining.stage is Stage.FINAL)
        for retraining in wanted:
            if retraining.result and retraining.result.outcome is Outcome.FAILED:  # format 2 recorded these
                retraining.result, retraining.passed = None, 0
        self.stage, self.model = stage, model_training(wanted) if stage is Stage.FINAL else None
        due = [retraining for retraining in wanted if self.is_due(retraining)]
        self._pending = len(due)
        self._new += due

    def is_due(self, retraining: Retraining) -> bool:
        return not retraining.result or (retraining is self.model and retraining.lacks_weights)

    def _finish(self) -> None:
        record = self.record(0.0)
        finals = record.finals
        if (model := model_training(finals)) and model is not self.model:  # the first one has diverged
            model.passed = 0
            self._pick_winner()
            if self._pending:
                return
        if model:
            self.replaced = record.retrainings_of(record.earlier_winner, Stage.FINAL)
            self.retrainings = [
                retraining for retraining in self.retrainings if retraining.stage is not Stage.FINAL
            ] + finals
        self.stage = Stage.DONE
