"""What a trainer process runs: something that takes jobs, and works on them a little at a time."""

import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import replace
from typing import Protocol

from gecnn.cluster.messages import Finished, Job, Report
from gecnn.records import Result


class Evaluator(Protocol):
    @property
    def busy(self) -> bool: ...

    def submit(self, job: Job) -> None: ...

    def advance(self) -> list[Report]:
        """Do a little work."""

    def save(self) -> list[Report]:
        """Put the state of all unfinished work on disk."""


class SerialEvaluator(ABC):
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
