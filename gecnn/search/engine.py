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
    share: float = 1  # of a full training, in its first one


@dataclass(frozen=True)
class Promotion:
    """A longer training for a candidate whose short one has been noted."""

    index: int
    share: float


class Engine(Protocol):
    """Breeds the candidates of one run.

    A resume repeats the `note_` calls and no call of `breed`. So a child may depend on those calls and on
    `rng`, but not on whether `breed` ran before, on the budget, or on a result that is not yet noted.
    """

    lanes: int  # the most candidates under way at once
    generational: bool  # whether all lanes empty before any is refilled

    @property
    def open_lanes(self) -> int:
        """How many of the lanes may be used by now."""

    def breed(self, index: int, rng: Random) -> Child | Promotion | None:
        """What the next free lane is for, or None if the space is used up."""

    def note_bred(self, candidate: Candidate) -> None:
        """It has been bred, or promoted."""

    def note_result(self, candidate: Candidate) -> None: ...

    def populations(self) -> list[Population]:
        """The survivors of each generation so far."""
