"""What all of a trainer's trainings share: the data on the device, and the choice of a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import safetensors.torch
import torch

from gecnn.data.prepared import read_header
from gecnn.experiment import Training
from gecnn.network.assembly import Network
from gecnn.settling import default_batch
from gecnn.training import modern, paper
from gecnn.training.device import Device
from gecnn.training.job import Job, Setup
from gecnn.training.learner import Course, Learner
from gecnn.training.statistics import Statistics
from gecnn.training.sweep import Split


@dataclass(frozen=True)
class Bench:
    settings: Training
    device: Device
    folder: Path
    train: Split
    validation: Split
    both: Callable[[], Split]
    test: Split
    statistics: Statistics

    def lessons(self, job: Job) -> Split:
        return self.both() if job.with_validation else self.train

    def course(self, job: Job) -> Course:
        count, *image = self.lessons(job).images.shape
        # A search of format 2 left the batch open, and had a GPU's on any device.
        batch = min(count, self.settings.batch_size or default_batch(count, tuple(image), gpu=True))
        means = self.device.precision, self.device.kernels
        return Course(self.settings, self.statistics, count, batch, job.epochs, *means)


def choose_learner(network: Network, recipe: str, device: Device) -> type[Learner]:
    if recipe == "modern":
        return modern.ModernLearner
    if device.kernels:
        from gecnn.training.fused import fusable  # Triton is absent from CPU builds of torch
        from gecnn.training.fused_learner import FusedLearner

        if fusable(network):
            return FusedLearner
    return paper.PaperLearner


def open_bench(setup: Setup, device: Device) -> Bench:
    assert setup.data
    arrays, gpu = safetensors.torch.load_file(setup.data), device.place.type == "cuda"
    train, validation, test = (
        Split(arrays[f"{name}_images"][:size], arrays[f"{name}_labels"][:size])
        for name, size in read_header(setup.data).used(setup.experiment.data).items()
    )
    columns = list(zip(train, validation, strict=True))
    # CPU trainers share the mapped file, so only one that needs both splits in one piece copies them.
    both = cache(lambda: Split(*(torch.cat(parts).to(device.place) for parts in columns)))
    if gpu:
        parts = slice(len(train.labels)), slice(len(train.labels), None)
        test = Split(*(column.cuda() for column in test))
        train, validation = (Split(*(column[part] for column in both())) for part in parts)
        torch.cuda.synchronize()  # the slots' streams do not wait for the default one
    statistics = Statistics(train.images)
    return Bench(setup.experiment.training, device, setup.folder, train, validation, both, test, statistics)
