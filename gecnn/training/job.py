"""What a trainer is told, and what it reports."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gecnn.experiment import Experiment
from gecnn.grammar.mapping import Genome, Tokens, derive
from gecnn.grammar.rules import Grammar
from gecnn.records import Bars, Result


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8]) >> 1


@dataclass(frozen=True)
class Setup:
    """What all jobs of a search have in common."""

    experiment: Experiment
    grammar: Grammar
    folder: Path  # for weights and the state of unfinished trainings
    data: Path | None = None  # the prepared file
    fitness: bytes = b""  # the user's own function, pickled by the master, in place of data


@dataclass(frozen=True)
class Job:
    key: int
    source: Genome | str  # to be decoded, or a network's text
    seed: int
    epochs: int
    bars: Bars = ()
    test: bool = False
    keep_weights: bool = False
    state: str = ""

    def tokens(self, grammar: Grammar) -> Tokens:
        return (self.source,) if isinstance(self.source, str) else derive(grammar, self.source) or ()


@dataclass(frozen=True)
class Passed:
    """The training goes on after this epoch."""

    key: int
    epoch: int


@dataclass(frozen=True)
class Saved:
    key: int
    state: str


@dataclass(frozen=True)
class Finished:
    key: int
    result: Result


@dataclass(frozen=True)
class Pulse:
    """Every training under way has finished a step since the last pulse."""


Report = Passed | Saved | Finished | Pulse


class Evaluator(Protocol):
    @property
    def busy(self) -> bool: ...

    def submit(self, job: Job) -> None: ...

    def advance(self) -> list[Report]:
        """Do a little work."""

    def save(self) -> list[Report]:
        """Put the state of all unfinished work on disk."""
