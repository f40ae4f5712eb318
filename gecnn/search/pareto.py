"""The Pareto front of fitness against size."""

import heapq
from collections.abc import Iterable
from typing import Literal, Protocol

from gecnn.records import Candidate

Objective = Literal["parameters", "flops"]


class HasSize(Protocol):
    @property
    def parameters(self) -> int: ...

    @property
    def flops(self) -> int: ...


def size(network: HasSize, objective: Objective | None) -> int:
    """Without a second objective all networks have one size."""
    return getattr(network, objective) if objective else 0


def pareto_front(candidates: Iterable[Candidate], objective: Objective) -> list[Candidate]:
    """The finished candidates that are fitter than every other of their size or less, smallest first."""
    return top_k_by_size(candidates, objective, 1)


def top_k_by_size(
    candidates: Iterable[Candidate], objective: Objective | None, top_k: int
) -> list[Candidate]:
    """The finished candidates that are among the `top_k` fittest of their size or less, smallest first."""
    finished = [
        (size(c, objective), -c.result.rank_key[1], c.run, c.index, c)
        for c in candidates
        if c.can_win and c.result and c.result.fitness is not None
    ]
    finished.sort(key=lambda row: row[:4])
    fittest = [float("-inf")] * top_k  # a heap
    kept = []
    for _, loss, _, _, candidate in finished:
        if -loss > fittest[0]:
            heapq.heapreplace(fittest, -loss)
            kept.append(candidate)
    return kept
