"""gecnn as a contender: jobs go through the trainer that a search uses."""

import gc
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import torch

from benchmarks.arrays import dataset_of
from benchmarks.speed.case import CLASSES, Case, Timing, time_samples
from benchmarks.speed.families import grammar_of
from benchmarks.training import ExperimentTrainer
from gecnn.cluster.messages import Finished, Passed
from gecnn.config.experiment import make_experiment
from gecnn.data.prepared import Labelled
from gecnn.network.assembly import Network
from gecnn.records import Outcome, Thresholds


@contextmanager
def open_trainer(case: Case, steps: int) -> Iterator[ExperimentTrainer]:
    """Its training and validation images together fill `steps` batches."""
    gc.collect()
    torch.cuda.empty_cache()  # a trainer plans with the memory that is free
    grammar, data = grammar_of(case.family), Labelled(*case.data(steps))
    settings = {"training.recipe": grammar, "training.batch_size": case.batch}
    experiment = make_experiment(
        {**settings, "training.flips": grammar == "modern", "training.metric": "accuracy"}
    )
    with tempfile.TemporaryDirectory() as folder:
        dataset = dataset_of(Path(folder, "data"), [data.part(1), data.part(0, 1), data.part(0, 1)], CLASSES)
        yield ExperimentTrainer(experiment, dataset, Path(folder), case.gpu)


def readings(
    trainer: ExperimentTrainer, networks: Sequence[Network], epochs: int, thresholds: Thresholds = ()
) -> Iterator[float]:
    """The clock whenever a training reports an epoch or ends."""
    for key, network in enumerate(networks):
        job = trainer.job(network.text, key, key, epochs)
        trainer.submit(replace(job, thresholds=thresholds, config=replace(job.config, with_validation=True)))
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
    thresholds = tuple(
        (epoch, 0.0) for epoch in range(1, case.sample_epochs)
    )  # each brings a report, and no stop
    with open_trainer(case, case.sample_steps) as trainer:
        return time_samples(
            case, lambda network: readings(trainer, [network], case.sample_epochs, thresholds)
        )


def measure(case: Case) -> Timing:
    """A GPU's slots overlap one network's set-up with others' steps, which no sample would show."""
    return whole(case) if case.gpu else sampled(case)
