"""gecnn as a contender: jobs go through the trainer that a search uses."""

import gc
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import torch

from benchmarks.speed.case import CLASSES, Case, Timing, time_samples
from benchmarks.speed.families import grammar_of
from gecnn.data.prepared import Labelled, write_prepared
from gecnn.experiment import make_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import Network
from gecnn.records import Bars, Outcome
from gecnn.training.job import Finished, Job, Passed, Setup
from gecnn.training.trainer import Trainer


@contextmanager
def open_trainer(case: Case, steps: int) -> Iterator[Trainer]:
    """Its training and validation images together fill `steps` batches."""
    gc.collect()
    torch.cuda.empty_cache()  # a trainer plans with the memory that is free
    grammar, data = grammar_of(case.family), Labelled(*case.data(steps))
    settings = {"training.recipe": grammar, "training.batch_size": case.batch}
    experiment = make_experiment({**settings, "training.flips": grammar == "modern"})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        write_prepared(path, [data.part(1), data.part(0, 1), data.part(0, 1)], list(map(str, range(CLASSES))))
        yield Trainer(Setup(experiment, load_grammar(grammar), Path(folder), path), case.gpu)


def readings(trainer: Trainer, networks: Sequence[Network], epochs: int, bars: Bars = ()) -> Iterator[float]:
    """The clock whenever a training reports an epoch or ends."""
    for key, network in enumerate(networks):
        trainer.submit(Job(key, network.text, key, epochs, bars, with_validation=True))
    while trainer.busy:
        for report in trainer.advance():
            if isinstance(report, Finished) and report.result.outcome is not Outcome.OK:
                raise RuntimeError(f"{networks[report.key].text} ended early: {report.result.reason}")
            if isinstance(report, Passed | Finished):
                yield perf_counter()


def whole(case: Case) -> Timing:
    with open_trainer(case, case.steps) as trainer:
        started = perf_counter()
        seconds = (max(readings(trainer, case.networks, case.epochs)) - started) / len(case.networks)
    return Timing(seconds, seconds, False)


def sampled(case: Case) -> Timing:
    bars = tuple((epoch, 0.0) for epoch in range(1, case.sample_epochs))  # each brings a report, and no stop
    with open_trainer(case, case.sample_steps) as trainer:
        return time_samples(case, lambda network: readings(trainer, [network], case.sample_epochs, bars))


def measure(case: Case) -> Timing:
    """A GPU's slots overlap one network's set-up with others' steps, which no sample would show."""
    return whole(case) if case.gpu else sampled(case)
