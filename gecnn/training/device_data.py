"""The data on a trainer's device, which all of its trainings share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import safetensors.torch
import torch
from torch import Tensor

from gecnn.cluster.messages import Setup
from gecnn.config.recipes import TrainConfig
from gecnn.data.prepared import read_header
from gecnn.training.batches import Split
from gecnn.training.statistics import Statistics


@dataclass(frozen=True)
class DeviceData:
    train: Split
    validation: Split
    both: Callable[[], Split]
    test: Split
    statistics: Statistics
    folds: Tensor  # of each image in `both`, if the data has any

    def splits(self, config: TrainConfig) -> tuple[Split, Split]:
        """The images to train on, and those to score."""
        if config.fold is not None:
            held_out = self.folds == config.fold
            return _part(self.both(), ~held_out), _part(self.both(), held_out)
        if config.with_validation:
            return self.both(), _part(self.validation, slice(0))
        return self.train, _part(self.validation, slice(config.validation_images))


def _part(split: Split, rows: slice | Tensor) -> Split:
    return Split(split.images[rows], split.labels[rows])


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
        train, validation = (_part(both(), part) for part in parts)
        torch.cuda.synchronize()  # the slots' streams do not wait for the default one
    folds = torch.tensor(read_header(setup.data).folds_in_use(setup.sizes), dtype=torch.int64, device=place)
    return DeviceData(train, validation, both, test, Statistics(train.images), folds)
