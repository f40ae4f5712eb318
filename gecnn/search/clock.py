"""The search clock: one run that takes results in an order that no timing can change."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from random import Random

from gecnn.config.experiment import Experiment
from gecnn.records import Candidate, Outcome, Result, Screening
from gecnn.search.engine import Child, Engine, Promotion
from gecnn.search.space import Space, express
from gecnn.search.stopping import Stopping

# The FLOPs that a GPU could have done in the time that a step's launches take, per image. A stored search
# is replayed by this cost, so changing it changes the checkpoint's format.
OVERHEAD_FLOPS = 30_000_000


def cost(candidate: Candidate, epochs: float) -> float:
    """The predicted time of a training, in units of no particular length."""
    return (candidate.cost or OVERHEAD_FLOPS + candidate.flops) * epochs


class Run:
    """Keeps an engine's lanes full. Each lane holds one event: its training's next threshold, or its end.

    When no lane is free, the event with the earliest predicted time is taken, however long its result
    takes to arrive and whatever has arrived before it.
    """

    def __init__(
        self,
        number: int,
        experiment: Experiment,
        space: Space,
        engine: Engine,
        stored: Iterable[Candidate] = (),
        screenings: Iterable[Screening] = (),
    ) -> None:
        self.number, self.space, self.engine = number, space, engine
        self.seed, self.epochs = experiment.search.seed, experiment.training.epochs
        self.stopping = Stopping(experiment) if experiment.training.early_stopping else None
        self.candidates: list[Candidate] = []
        self.screenings, self.promotes = list(screenings), len(experiment.search.rungs) > 1
        self.exhausted = False
        self._closed = False  # whether the engine has asked for a child past the budget
        self._waiting = False  # whether it has nothing to train until the next event
        self._lanes: list[tuple[float, int, float]] = []  # a heap of (predicted time, index, epoch)
        self._in_lane: dict[int, Candidate] = {}  # by index
        self._time: float = 0
        self._events = 0
        self._originals: dict[str, tuple[int, float]] = {}  # network -> index, predicted end
        self._repeats: dict[int, list[Candidate]] = {}  # those that wait, by their original
        self._replay(stored)

    def _replay(self, stored: Iterable[Candidate]) -> None:
        earlier: dict[int, list[Screening]] = defaultdict(list)
        for screening in self.screenings:
            earlier[screening.index].append(screening)
        steps: list[Candidate | Screening] = [*self.screenings, *stored]
        for step in sorted(steps, key=lambda each: each.bred if isinstance(each, Screening) else each.index):
            while self._events < step.events:
                if not self._take_event():
                    raise ValueError(f"candidate {step.index} was bred from a result that is not stored")
            if isinstance(step, Candidate):
                self.candidates.append(step)
            candidate = self.candidates[step.index]
            if earlier[step.index]:  # it enters as it was then
                short = earlier[step.index].pop(0)
                candidate = replace(candidate, share=short.share, result=short.result, thresholds=())
            self._enter(candidate)

    @property
    def idle(self) -> bool:
        return not self._lanes

    def advance(self, budget: int, most: int | None = None) -> list[Candidate]:
        """Breed and promote all that the results so far allow: up to `budget` children in the run, and `most`
        candidates in this call.

        The run closes at the first child that it cannot afford, so it is the start of any longer one. Its
        clock then runs on to the end, and a higher budget needs a new Run from these candidates.
        """
        entered: list[Candidate] = []
        while most is None or len(entered) < most:
            self._closed |= len(self.candidates) >= budget and not self.promotes
            if not (self._closed or self.exhausted or self._waiting) and self._has_room():
                if candidate := self._ask_engine(budget):
                    self._enter(candidate)
                    entered.append(candidate)
            elif not self._take_event():
                break
        return entered

    def record(self, index: int, result: Result) -> None:
        """A training has ended. The engine hears of it when its turn on the clock comes."""
        candidate = self.candidates[index]
        if candidate.share < 1 and result.outcome is Outcome.OK:
            reason = f"screened by {100 * candidate.share:g}% of a full evaluation"
            result = replace(result, outcome=Outcome.STOPPED, reason=reason)
        # One that broke down may have been reported past its curve's last epoch, so it always counts as such.
        passed = len(result.curve) - (result.outcome in (Outcome.OK, Outcome.STOPPED))
        candidate.result, candidate.passed = result, max(candidate.passed, passed)
        for repeat in self._repeats.pop(index, ()):
            repeat.result = _reused(result)

    def _has_room(self) -> bool:
        if self.engine.generational and len(self.candidates) % self.engine.lanes == 0:
            return not self._lanes
        return len(self._lanes) < self.engine.open_lanes

    def _ask_engine(self, budget: int) -> Candidate | None:
        index, promotions = len(self.candidates), f" {len(self.screenings)}" * self.promotes
        choice = self.engine.breed(index, Random(f"{self.seed} {self.number} {index}{promotions}"))
        if isinstance(choice, Promotion):
            return self._promote(choice)
        if choice and index < budget:
            return self._breed(choice)
        if choice:
            self._closed = True
        elif self.promotes and self._lanes:  # those may yet be promoted
            self._waiting = True
        else:
            self.exhausted = True
        return None

    def _breed(self, child: Child) -> Candidate:
        phenotype = express(self.space, child.genome)
        candidate = Candidate(
            run=self.number,
            index=len(self.candidates),
            genome=child.genome,
            parents=child.parents,
            operators=child.operators,
            network=phenotype.text,
            parameters=phenotype.parameters,
            flops=phenotype.flops,
            events=self._events,
            share=child.share,
            cost=phenotype.cost,
        )
        if phenotype.outcome is not Outcome.OK:
            candidate.result = Result(phenotype.outcome, reason=phenotype.reason)
        elif phenotype.text in self._originals:
            candidate.original = self._originals[phenotype.text][0]
            if result := self.candidates[candidate.original].result:
                candidate.result = _reused(result)
        else:
            self._set_thresholds(candidate)
        self.candidates.append(candidate)
        return candidate

    def _promote(self, promotion: Promotion) -> Candidate:
        candidate = self.candidates[promotion.index]
        self.screenings.append(
            Screening(
                run=self.number,
                index=candidate.index,
                result=candidate.result,
                share=candidate.share,
                bred=len(self.candidates),
                events=self._events,
            )
        )
        candidate.share, candidate.result, candidate.passed = promotion.share, None, 0
        self._set_thresholds(candidate)
        return candidate

    def _set_thresholds(self, candidate: Candidate) -> None:
        if self.stopping and candidate.share == 1:
            candidate.thresholds = self.stopping.thresholds(candidate)

    def _enter(self, candidate: Candidate) -> None:
        self.engine.note_bred(candidate)
        self._in_lane[candidate.index] = candidate
        if candidate.trained:
            self._originals[candidate.network] = candidate.index, self._time + cost(candidate, self.epochs)
            self._schedule(candidate, 0)
            return
        end = self._time
        if candidate.original is not None:
            end = max(end, self._originals[candidate.network][1])
            if not candidate.result:
                self._repeats.setdefault(candidate.original, []).append(candidate)
        heapq.heappush(self._lanes, (end, candidate.index, self.epochs))

    def _schedule(self, candidate: Candidate, epoch: float) -> None:
        until = next((at for at, _ in candidate.thresholds if at > epoch), self.epochs)
        time = self._time + cost(candidate, candidate.share * (until - epoch))
        heapq.heappush(self._lanes, (time, candidate.index, until))

    def _take_event(self) -> bool:
        """Move the clock to the next event, unless its result has yet to come."""
        if not self._lanes:
            return False
        time, index, epoch = self._lanes[0]
        candidate = self._in_lane[index]
        goes_on = epoch < self.epochs and candidate.passed >= epoch
        if not goes_on and not candidate.result:
            return False
        heapq.heappop(self._lanes)
        self._time, self._events, self._waiting = time, self._events + 1, False
        if goes_on:
            self._schedule(candidate, epoch)
            return True
        del self._in_lane[index]
        # A promotion would change the candidate, so the engine keeps a copy of a short training.
        self.engine.note_result(candidate if candidate.share == 1 else replace(candidate))
        if self.stopping and candidate.trained:
            self.stopping.note_result(candidate)
        return True


def _reused(result: Result) -> Result:
    """A repeat has its original's result and none of its cost."""
    return replace(result, seconds=0.0, started=0.0, ended=0.0, worker="", platform="")
