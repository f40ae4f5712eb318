"""The data on a trainer's device, which all of its trainings share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import safetensors.torch
import torch

from gecnn.cluster.messages import Setup
from gecnn.config.recipes import TrainConfig
from gecnn.training.batches import Split
from gecnn.training.statistics import Statistics


@dataclass(frozen=True)
class DeviceData:
    train: Split
    validation: Split
    both: Callable[[], Split]
    test: Split
    statistics: Statistics

    def train_split(self, config: TrainConfig) -> Split:
        return self.both() if config.with_validation else self.train


def load_device_data(setup: Setup, place: torch.device) -> DeviceData:
    assert setup.data
    arrays = safetensors.torch.load_file(setup.data)
    train, validation, test = (
        Split(arrays[f"{name}_images"][:size], arrays[f"{name}_labels"][:size])
        for name, size in setup.sizes.items()
    )
    columns = list(zip(train, validation, strict=True))
    # CPU trainers share the mapped file, so only one that needs both splits in one piece copies them.
    both = cache(lambda: Split(*(torch.cat(parts).to(place) for parts in columns)))
    if place.type == "cuda":
        parts = slice(len(train.labels)), slice(len(train.labels), None)
        test = Split(*(column.cuda() for column in test))
        train, validation = (Split(*(column[part] for column in both())) for part in parts)
        torch.cuda.synchronize()  # the slots' streams do not wait for the default one
    return DeviceData(train, validation, both, test, Statistics(train.images))
