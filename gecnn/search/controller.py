"""A whole search: its runs, then the choice of a winner, then the winner's final trainings."""

from collections.abc import Sequence
from dataclasses import replace

from gecnn.config.experiment import Settings
from gecnn.records import (
    Candidate,
    Outcome,
    Record,
    Result,
    Retraining,
    Screening,
    Stage,
    Trial,
    model_training,
)
from gecnn.search.clock import Run, cost
from gecnn.search.engines import make_engine
from gecnn.search.selection import (
    Standing,
    best_length,
    choose_finalists,
    contenders,
    plan_reruns,
    standings,
)
from gecnn.search.space import Space

CHILDREN_PER_CALL = 16  # children per call of `advance`, so that the master attends to its workers in between
# Under a budget in hours:
MAX_LEAD = 8  # how far a run may get ahead, in multiples of its lanes, since all must reach its count
MAX_UNTRAINED = (
    5_000  # children in a row, for each run, that cost no training; `ge` could breed such for hours
)


class SearchController:
    def __init__(self, record: Record, space: Space) -> None:
        self.experiment, self._record = record.as_planned, record
        stored: list[tuple[list[Candidate], list[Screening]]]
        stored = [([], []) for _ in range(self.experiment.search.runs)]
        for candidate in record.candidates:
            stored[candidate.run][0].append(candidate)
        for screening in record.screenings:
            stored[screening.run][1].append(screening)
        self.runs = [
            Run(number, self.experiment, space, make_engine(self.experiment, space), *trials)
            for number, trials in enumerate(stored)
        ]
        self.stage = Stage.SEARCH
        self._contenders = [c for c in record.candidates if c.can_win]
        self._finalists: list[Candidate] | None = None
        self.winner: Candidate | None = None
        self.final_epochs: float = 0
        self.retrainings = list(record.retrainings)
        self.current: list[Retraining] = []  # those of this stage
        self._reruns: list[Retraining] = []  # those that choose the winner
        self._new: list[Trial] = [c for c in record.candidates if not c.result and c.original is None]
        self.ready_runs = dict.fromkeys(range(len(self.runs)))  # runs that may be able to move, in turn
        self._ahead: dict[int, None] = {}  # runs that wait for the others to catch up
        self._untrained = 0
        self.pending: list[Retraining] = []  # those of this stage that are still to be trained
        self.model: Retraining | None = None  # the final training that is to keep its weights
        self.replaced: list[Retraining] = []  # the final trainings from before an extension, once dropped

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
    def planned(self) -> Settings:
        return dict(self._record.planned)

    @property
    def awaits_plan(self) -> bool:
        """Whether hours have yet to decide how many reruns there are, and how long the final trainings."""
        has_hours = bool(self.experiment.search.hours and not self._record.has_fitness_function)
        return has_hours and "final.epochs" not in self._record.planned and bool(self.finalists)

    @property
    def finalists(self) -> list[Candidate]:
        if self._finalists is None:
            count, varied = self.experiment.final.finalists, bool(self.experiment.search.rungs[1:])
            self._contenders = contenders(self._contenders, count)
            self._finalists = choose_finalists(self._contenders, count, varied)
        return self._finalists

    @property
    def standings(self) -> list[Standing]:
        return standings(self.finalists, self._reruns, self.experiment)

    @property
    def _can_pick_winner(self) -> bool:
        return self.stage is Stage.SELECTION and not self.pending and not self.awaits_plan

    @property
    def has_work(self) -> bool:
        """Whether `advance` has more to do without another result."""
        return bool(self.ready_runs or self._new) or self._can_pick_winner

    def is_throttled(self, backlog: bool) -> bool:
        """Under hours no child joins a backlog, since it would have to be trained however few were left."""
        return backlog and self.timed and self.stage is Stage.SEARCH

    def priority(self, trial: Trial) -> tuple[tuple[float, float], float]:
        """A trial's place in the queue, and its cost. Runs stay level, and of one age the longest leads."""
        candidate, run = self.candidate(trial), self.runs[trial.run]
        if isinstance(trial, Retraining):
            return (0, -cost(candidate, trial.epochs)), cost(candidate, trial.epochs)
        work = cost(candidate, candidate.share * self.experiment.training.epochs)
        return (trial.index // run.engine.lanes, -work), work

    def advance(self, backlog: bool = False) -> list[Trial]:
        """The trainings that have become due. `backlog` says that earlier ones still wait for a worker."""
        if self.is_throttled(backlog):
            return []
        if self.ready_runs:
            self._move(self.runs[next(iter(self.ready_runs))], 1 if self.timed else CHILDREN_PER_CALL)
        if self.stage is Stage.SEARCH and not self.ready_runs and all(run.idle for run in self.runs):
            self._select()
        if self._can_pick_winner:
            self._pick_winner()
        if self.stage is Stage.FINAL and not self.pending:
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
            if trial.can_win:
                self._contenders.append(trial)
                self._finalists = None
            self.ready_runs[trial.run] = None
        elif isinstance(trial, Retraining):
            if not trial.lacks_weights or result.outcome is Outcome.OK:  # a diverged repeat erases no score
                trial.result, trial.passed = result, max(trial.passed, len(result.curve) - 1)
            self.pending = [each for each in self.pending if each is not trial]

    def cut_off(self) -> None:
        """End every run at the count that the furthest has reached."""
        self._record = replace(self._record, cutoff=max(1, *(len(run.candidates) for run in self.runs)))
        self._release()

    def plan(self, settings: Settings) -> None:
        """Take over what the hours have chosen. More reruns are due at once."""
        self._record = replace(self._record, planned=self.planned | settings)
        self.experiment = self._record.as_planned
        if self.stage is Stage.SELECTION:
            self._select()

    def record(self, seconds: float) -> Record:
        return replace(
            self._record,
            candidates=[candidate for run in self.runs for candidate in run.candidates],
            populations={run.number: run.engine.populations() for run in self.runs},
            retrainings=self.retrainings,
            screenings=[screening for run in self.runs for screening in run.screenings],
            final_epochs=self.final_epochs,
            stage=self.stage,
            winner=self.winner,
            seconds=seconds,
        )

    def _select(self) -> None:
        reruns = self.planned.get("final.reruns", 0) if self.awaits_plan else self.experiment.final.reruns
        self._enter(Stage.SELECTION, plan_reruns(self.finalists, self.experiment.rerun_epochs, reruns))

    def _pick_winner(self) -> None:
        finals = []
        if rows := self.standings:
            self.winner = winner = rows[0].candidate
            self.final_epochs = best_length(rows, self.experiment) or self.experiment.final_epochs
            finals = [
                Retraining(
                    run=winner.run, index=winner.index, stage=Stage.FINAL, repeat=n, epochs=self.final_epochs
                )
                for n in range(self.experiment.final.retrain)
            ]
        self._enter(Stage.FINAL, finals)

    def _enter(self, stage: Stage, wanted: Sequence[Retraining]) -> None:
        """Plan a stage's trainings. Of those from before an extension, the ones still wanted are kept."""
        known = {old.key: old for old in self.retrainings if old.stage is stage}
        self.current = [known.pop(each.key, each) for each in wanted]
        others = [old for old in self.retrainings if old.stage is not stage]
        if stage is Stage.FINAL:  # an earlier winner's weights and test scores stay until there are new ones
            others = [
                *self._reruns,
                *(old for old in known.values() if old.result and old.result.test is not None),
            ]
        else:
            self._reruns = self.current
            others += known.values() if self.awaits_plan else ()  # the hours may yet want them
        self.retrainings = sorted(self.current + others, key=lambda each: each.stage is Stage.FINAL)
        for retraining in self.current:
            if retraining.result and retraining.result.outcome is Outcome.FAILED:  # format 2 recorded these
                retraining.result, retraining.passed = None, 0
        self.stage, self.model = stage, model_training(self.current) if stage is Stage.FINAL else None
        under_way = {each.key for each in self.pending}
        self.pending = [each for each in self.current if self._is_due(each)]
        self._new += (each for each in self.pending if each.key not in under_way)

    def _is_due(self, retraining: Retraining) -> bool:
        return not retraining.result or (retraining is self.model and retraining.lacks_weights)

    def _finish(self) -> None:
        record = self.record(0.0)
        finals = record.finals
        if (model := model_training(finals)) and model is not self.model:  # the first one has diverged
            model.passed = 0
            self._pick_winner()
            if self.pending:
                return
        if model:
            self.replaced, self.retrainings = record.earlier_finals, self._reruns + finals
        self.stage = Stage.DONE
