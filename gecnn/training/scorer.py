"""Evaluates candidates with a fitness function of the user's, in place of training."""

import math
import pickle
import platform
import random
import time
import traceback
from collections import deque

import numpy as np

from gecnn.records import Outcome, Result
from gecnn.training.job import Finished, Job, Report, Setup


class Scorer:
    def __init__(self, setup: Setup) -> None:
        self.grammar, self.function = setup.grammar, pickle.loads(setup.fitness)
        self.jobs: deque[Job] = deque()

    @property
    def busy(self) -> bool:
        return bool(self.jobs)

    def submit(self, job: Job) -> None:
        self.jobs.append(job)

    def advance(self) -> list[Report]:
        job, started = self.jobs.popleft(), time.time()
        random.seed(job.seed)
        np.random.seed(job.seed % 2**32)
        outcome, fitness, reason = Outcome.OK, None, ""
        try:
            value = float(self.function(job.tokens(self.grammar)))
        except Exception as error:
            outcome, reason = Outcome.FAILED, traceback.format_exception_only(error)[-1].strip()
        else:
            if math.isfinite(value):
                fitness = value
            else:
                outcome, reason = Outcome.DIVERGED, f"the fitness is {value}"
        ended, where = time.time(), f"Python {platform.python_version()}"
        result = Result(
            outcome,
            fitness,
            reason=reason,
            seconds=ended - started,
            started=started,
            ended=ended,
            platform=where,
        )
        return [Finished(job.key, result)]

    def save(self) -> list[Report]:
        return []
