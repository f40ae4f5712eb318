"""What a trainer is told, and what it reports."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from gecnn.experiment import Experiment
from gecnn.grammar.mapping import Genome, Tokens, derive
from gecnn.grammar.rules import Grammar
from gecnn.records import Bars, Result, Stage


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8]) >> 1


def training_seed(seed: int, network: str, run: int = 0, stage: Stage = Stage.SEARCH, repeat: int = 0) -> int:
    return derive_seed(seed, run, stage, repeat, network)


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
    with_validation: bool = False  # those images are trained on too, and so give no fitness
    control: "Job | None" = None  # a job that has succeeded, and so tells an outage from a bad candidate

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


@dataclass(frozen=True)
class Notice:
    """A line for the search's log."""

    text: str


Report = Passed | Saved | Finished | Pulse | Notice


class Evaluator(Protocol):
    @property
    def busy(self) -> bool: ...

    def submit(self, job: Job) -> None: ...

    def advance(self) -> list[Report]:
        """Do a little work."""

    def save(self) -> list[Report]:
        """Put the state of all unfinished work on disk."""


class OneAtATime(ABC):
    """An evaluator that does a whole job in each call, and so has nothing to save."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()

    @property
    def busy(self) -> bool:
        return bool(self.jobs)

    def submit(self, job: Job) -> None:
        self.jobs.append(job)

    def advance(self) -> list[Report]:
        job, started = self.jobs.popleft(), time.time()
        result, ended = self.evaluate(job), time.time()
        return [Finished(job.key, replace(result, seconds=ended - started, started=started, ended=ended))]

    def save(self) -> list[Report]:
        return []

    @abstractmethod
    def evaluate(self, job: Job) -> Result: ...
