"""The rungs of the `tree` engine: the results on each, and which one's turn it is."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gecnn.records import Candidate, Outcome
from gecnn.search.pareto import Objective, top_k_by_size
from gecnn.search.selection import START

FIRST_FULL = 3  # trainings that skip the screening, so that the shortest search has a choice
CHEAP = 0.25  # below this share, the screening saves enough for fewer to skip it
FIRST_SCREENED, SCREENED = 6, 4  # trainings on a rung before its first promotion, and between later ones
OWN_EVIDENCE = 8  # results on a rung, from which on every other choice for it ignores the lower ones
BEST, OFFERED = 48, 16  # of a rung's results: those that are remembered, and those offered for a promotion


class Rungs:
    def __init__(self, shares: Sequence[float], objective: Objective | None) -> None:
        self.shares, self.objective = tuple(shares), objective
        self.screened: dict[str, Candidate] = {}  # by network: those that could be promoted
        self.work: float = 0  # of all results, in full trainings
        self._begun = [0] * len(shares)  # trainings, without those of the starts
        self._full = 0  # full trainings that are under way or have succeeded
        self._best: list[list[Candidate]] = [[] for _ in shares]

    def number(self, candidate: Candidate) -> int:
        return self.shares.index(candidate.share)

    def note_bred(self, candidate: Candidate) -> None:
        self.screened.pop(candidate.network, None)
        self._begun[self.number(candidate)] += candidate.operators != START
        self._full += candidate.share == 1

    def note_result(self, candidate: Candidate) -> None:
        self.work += candidate.share
        if candidate.share < 1 and candidate.result and candidate.result.outcome is Outcome.STOPPED:
            # Among the trainings of its own rung, a short one has come to its end.
            candidate = replace(candidate, result=replace(candidate.result, outcome=Outcome.OK))
            self.screened[candidate.network] = candidate
        self._full -= candidate.share == 1 and not candidate.can_win
        self._best[self.number(candidate)].append(candidate)

    def best(self) -> list[list[Candidate]]:
        """On each rung."""
        self._best = [top_k_by_size(each, self.objective, BEST) for each in self._best]
        return [list(each) for each in self._best]

    def next(self) -> int:
        """The highest rung whose turn has come."""
        top, begun = len(self.shares) - 1, self._begun
        if self._full < math.ceil(FIRST_FULL * min(1, self.shares[0] / CHEAP)):
            return top
        return next((n for n in range(top, 0, -1) if begun[n - 1] >= FIRST_SCREENED + SCREENED * begun[n]), 0)

    def lowest_heeded(self, rung: int) -> int:
        """Short trainings mislead near the top, so a rung also follows its own evidence."""
        return rung if len(self._best[rung]) >= OWN_EVIDENCE and self._begun[rung] % 2 else 0

    def promotable(self, rung: int) -> list[Candidate]:
        waiting = (c for c in self._best[rung] if self.screened.get(c.network) is c)
        return top_k_by_size(waiting, self.objective, OFFERED)
