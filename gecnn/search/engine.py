"""What the search clock asks of an engine."""

from dataclasses import dataclass
from random import Random
from typing import Protocol

from gecnn.grammar.mapping import Genome
from gecnn.records import Candidate

Population = tuple[int, ...]  # candidates' indices, the best first


@dataclass(frozen=True)
class Child:
    genome: Genome
    parents: tuple[int, ...] = ()
    operators: str = ""  # their names, separated by spaces


class Engine(Protocol):
    """Breeds the candidates of one run.

    A resume repeats the `note_` calls and no call of `breed`. So a child may depend on those calls and on
    `rng`, but not on whether `breed` ran before, on the budget, or on a result that is not yet noted.
    """

    lanes: int  # candidates under way at once
    generational: bool  # whether all lanes empty before any is refilled

    def breed(self, index: int, rng: Random) -> Child | None:
        """The next child, or None if the space is used up."""

    def note_bred(self, candidate: Candidate) -> None: ...

    def note_result(self, candidate: Candidate) -> None: ...

    def populations(self) -> list[Population]:
        """The survivors of each generation so far."""
