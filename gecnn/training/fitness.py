"""Evaluates candidates with a fitness function of the user's, in place of training."""

import math
import pickle
import platform
import random
import traceback

import numpy as np

from gecnn.cluster.messages import Job, Setup
from gecnn.grammar.mapping import parse_tokens
from gecnn.records import Outcome, Result
from gecnn.training.evaluator import SerialEvaluator


class FitnessEvaluator(SerialEvaluator):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.function = pickle.loads(setup.fitness)
        self.platform = f"Python {platform.python_version()}"

    def evaluate(self, job: Job) -> Result:
        random.seed(job.seed)
        np.random.seed(job.seed % 2**32)
        try:
            share = () if job.share is None else (job.share,)
            fitness = float(self.function(parse_tokens(job.network), *share))
        except MemoryError:
            raise  # earlier calls may be to blame, so the supervisor tries it in a new process
        except Exception as error:
            reason = traceback.format_exception_only(error)[-1].strip()
            return Result(Outcome.FAILED, reason=reason, platform=self.platform)
        if not math.isfinite(fitness):
            return Result(Outcome.DIVERGED, reason=f"the fitness is {fitness}", platform=self.platform)
        return Result(Outcome.OK, fitness, platform=self.platform)
