"""The search clock: one run that takes results in an order that no timing can change."""

import heapq
from collections.abc import Iterable
from dataclasses import replace
from random import Random

from gecnn.config.experiment import Experiment
from gecnn.records import Candidate, Outcome, Result
from gecnn.search.engine import Engine
from gecnn.search.space import Space, express
from gecnn.search.stopping import Stopping

# The FLOPs that a GPU could have done in the time that a step's launches take, per image. A stored search
# is replayed by this cost, so changing it changes the checkpoint's format.
OVERHEAD_FLOPS = 30_000_000


def cost(flops: int, epochs: int) -> int:
    """The predicted time of a training, in units of no particular length."""
    return (OVERHEAD_FLOPS + flops) * epochs


class Run:
    """Keeps an engine's lanes full. Each lane holds one event: its candidate's next rung, or its end.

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
    ) -> None:
        self.number, self.space, self.engine = number, space, engine
        self.seed, self.epochs = experiment.search.seed, experiment.training.epochs
        self.stopping = Stopping(experiment) if experiment.training.early_stopping else None
        self.candidates: list[Candidate] = []
        self.exhausted = False
        self._lanes: list[tuple[int, int, int]] = []  # a heap of (predicted time, index, epoch)
        self._time = self._events = 0
        self._originals: dict[str, tuple[int, int]] = {}  # network -> index, predicted end
        self._repeats: dict[int, list[Candidate]] = {}  # those that wait, by their original
        for candidate in stored:
            while self._events < candidate.events:
                if not self._take_event():
                    raise ValueError(f"candidate {candidate.index} was bred from a result that is not stored")
            self._enter(candidate)

    @property
    def idle(self) -> bool:
        return not self._lanes

    def advance(self, budget: int, most: int | None = None) -> list[Candidate]:
        """Breed all that the results so far allow, up to `budget` in the run and `most` in this call.

        At the budget the clock runs on to the end, so a higher budget needs a new Run from these candidates.
        """
        first = len(self.candidates)
        while most is None or len(self.candidates) - first < most:
            if len(self.candidates) < budget and not self.exhausted and self._has_room():
                self._breed()
            elif not self._take_event():
                break
        return self.candidates[first:]

    def record(self, index: int, result: Result) -> None:
        """A training has ended. The engine hears of it when its turn on the clock comes."""
        candidate = self.candidates[index]
        # One that broke down may have been reported past its curve's last epoch, so it always counts as such.
        passed = len(result.curve) - (result.outcome in (Outcome.OK, Outcome.STOPPED))
        candidate.result, candidate.passed = result, max(candidate.passed, passed)
        for repeat in self._repeats.pop(index, ()):
            repeat.result = _reused(result)

    def _has_room(self) -> bool:
        if self.engine.generational and len(self.candidates) % self.engine.lanes == 0:
            return not self._lanes
        return len(self._lanes) < self.engine.lanes

    def _breed(self) -> None:
        index = len(self.candidates)
        child = self.engine.breed(index, Random(f"{self.seed} {self.number} {index}"))
        if child is None:
            self.exhausted = True
            return
        phenotype = express(self.space, child.genome)
        candidate = Candidate(
            run=self.number,
            index=index,
            genome=child.genome,
            parents=child.parents,
            operators=child.operators,
            network=phenotype.text,
            parameters=phenotype.parameters,
            flops=phenotype.flops,
            events=self._events,
        )
        if phenotype.outcome is not Outcome.OK:
            candidate.result = Result(phenotype.outcome, reason=phenotype.reason)
        elif phenotype.text in self._originals:
            candidate.original = self._originals[phenotype.text][0]
            if result := self.candidates[candidate.original].result:
                candidate.result = _reused(result)
        elif self.stopping:
            candidate.thresholds = self.stopping.thresholds(candidate)
        self._enter(candidate)

    def _enter(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        self.engine.note_bred(candidate)
        if candidate.trained:
            end = self._time + cost(candidate.flops, self.epochs)
            self._originals[candidate.network] = candidate.index, end
            self._schedule(candidate, 0)
            return
        end = self._time
        if candidate.original is not None:
            end = max(end, self._originals[candidate.network][1])
            if not candidate.result:
                self._repeats.setdefault(candidate.original, []).append(candidate)
        heapq.heappush(self._lanes, (end, candidate.index, self.epochs))

    def _schedule(self, candidate: Candidate, epoch: int) -> None:
        rung = next((rung for rung, _ in candidate.thresholds if rung > epoch), self.epochs)
        heapq.heappush(self._lanes, (self._time + cost(candidate.flops, rung - epoch), candidate.index, rung))

    def _take_event(self) -> bool:
        """Move the clock to the next event, unless its result has yet to come."""
        if not self._lanes:
            return False
        time, index, epoch = self._lanes[0]
        candidate = self.candidates[index]
        goes_on = epoch < self.epochs and candidate.passed >= epoch
        if not goes_on and not candidate.result:
            return False
        heapq.heappop(self._lanes)
        self._time, self._events = time, self._events + 1
        if goes_on:
            self._schedule(candidate, epoch)
            return True
        self.engine.note_result(candidate)
        if self.stopping and candidate.trained:
            self.stopping.note_result(candidate)
        return True


def _reused(result: Result) -> Result:
    """A repeat has its original's result and none of its cost."""
    return replace(result, seconds=0.0, started=0.0, ended=0.0, worker="", platform="")
