"""What every contender is asked to train, and how its times become those of a whole training."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gecnn.network.assembly import Network
from gecnn.network.layers import Shape

CLASSES = 10

Train = Callable[[Network], Iterable[float]]  # gives the clock's reading at the end of each epoch


class Timing(NamedTuple):
    """Seconds per network for a whole training."""

    total: float
    steady: float  # without compiling and set-up, where a sample tells them apart
    scaled: bool


@dataclass(frozen=True, eq=False)
class Case:
    family: str
    networks: tuple[Network, ...]
    batch: int
    epochs: int
    steps: int  # in an epoch
    sample_epochs: int  # of which the first takes the compiling
    sample_steps: int
    gpu: bool
    half: bool  # whether the device has bfloat16 instructions

    @property
    def image(self) -> Shape:
        return self.networks[0].input

    def data(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Random uint8 NHWC images and labels for an epoch of whole batches."""
        rng, count = np.random.default_rng(0), steps * self.batch
        return rng.integers(256, size=(count, *self.image), dtype=np.uint8), rng.integers(CLASSES, size=count)


def scale(case: Case, readings: Sequence[float]) -> Timing:
    """From the clock at a sample's start and after each of its epochs."""
    first, *later = np.diff(readings).tolist()
    steady = fmean(later) / case.sample_steps * case.steps * case.epochs
    return Timing(steady + max(0.0, first - fmean(later)), steady, True)


def time_samples(case: Case, train: Train) -> Timing:
    timings = [scale(case, [perf_counter(), *train(network)]) for network in case.networks]
    return Timing(fmean(t.total for t in timings), fmean(t.steady for t in timings), True)
