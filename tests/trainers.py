"""Drives the product's trainer in this process."""

from dataclasses import replace

import numpy as np
import torch

from benchmarks.arrays import dataset_of
from gecnn.cluster.messages import Finished, Job
from gecnn.config.experiment import make_experiment
from gecnn.config.recipes import AUGMENTATION_LEVELS, TrainConfig
from gecnn.data.prepared import Labelled
from gecnn.training.learner import TrainContext
from gecnn.training.statistics import Statistics
from gecnn.training.trainer import Trainer

DROPOUT = "Conv2D 8 3x2 relu, MaxPooling2D 2x2 same, Dropout 0.3, Conv2D 6 3x3 tanh, Dense 12, Dense 4"
EVERYTHING = (
    "Whitening 2 same, Activation gelu, Conv2D 8 3 same strides=2, BatchNormalization, Activation silu, "
    "Residual, Conv2D 2x 2x3 same groups=2, MaxPooling2D 2 same, BatchNormalization, Activation relu, "
    "Parallel concat, SeparableConv2D 1x 3 elu same dilation=2, Branch, DepthwiseConv2D 3 same, Branch, End, "
    "SqueezeExcitation, End, Repeat 2, Parallel sum, Conv2D 1x 1 tanh, Branch, End, End, Dropout 0.1, "
    "GlobalAveragePooling2D, Dense 12 gelu, Dense 4"
)


def patterns(count, seed, image=(13, 10, 3)):
    """Four classes, each a faint pattern under noise."""
    labels = np.arange(count) % 4
    faint = np.random.default_rng(0).integers(40, size=(4, *image))[labels]
    return Labelled(
        (faint + np.random.default_rng(seed).integers(200, size=faint.shape)).astype("u1"), labels
    )


PAPER = TrainConfig("paper", epochs=1, batch_size=32, learning_rate=0.001)
MODERN = {"recipe": "modern", "learning_rate": 0.17, "augmentation": AUGMENTATION_LEVELS["shifts"]}
FULL = replace(AUGMENTATION_LEVELS["full"], flips=True)
VARIED = {"learning_rate": 0.01, "augmentation": replace(FULL, vertical_flips=True, turns=True)}
RESIZED = "Resizing 7, Whitening 2, Conv2D 6 2xfull relu, BatchNormalization, Dense 4"


def changed(job, **changes):
    """A job with other fields, its own or its config's."""
    settings = {name: changes.pop(name) for name in [*changes] if hasattr(job.config, name)}
    return replace(job, config=replace(job.config, **settings), **changes)


def new_job(key, network, seed, epochs, **changes):
    return changed(Job(network, PAPER, seed, key), epochs=epochs, **changes)


def make_setup(folder, splits=None, slots=8):
    dataset = dataset_of(
        folder / "data", splits or [patterns(1111, 1), patterns(601, 2), patterns(203, 3)], 4
    )
    return dataset.setup(make_experiment({"cluster.slots": slots}), folder)


def train_context(image, precision=torch.float32, device="cpu", **settings):
    """Ten epochs of four steps."""
    images = torch.from_numpy(patterns(20, 0, image).images).to(device)
    return TrainContext(
        replace(PAPER, epochs=10, batch_size=5, **settings), Statistics(images), len(images), precision
    )


def results(trainer, *jobs):
    found = {}
    for job in jobs:
        trainer.submit(job)
    while trainer.busy:
        found |= {report.key: report.result for report in trainer.advance() if isinstance(report, Finished)}
    return [found[job.key] for job in jobs]


def reproducible_part(result):
    return result.outcome, result.curve, result.test, result.weights, result.temperature


def in_pieces(setup, job, gpu, plain=False, turns=23):
    """Train a job with a new trainer, from its saved state, after every so many turns."""
    for piece in range(1000):
        trainer = Trainer(setup, gpu, plain)
        trainer.submit(job)
        while not trainer.active or trainer.active[0].loop.calls < turns:
            for report in trainer.advance():
                if isinstance(report, Finished):
                    return report.result, piece
        job = replace(job, state=trainer.save()[0].state)
    raise AssertionError("the pieces make no progress")
