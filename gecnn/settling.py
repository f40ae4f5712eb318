"""Settles what an experiment leaves to the data and the device. A checkpoint keeps these choices."""

import math
from collections.abc import Callable

from gecnn.data.prepared import Header
from gecnn.experiment import Experiment, Settings, override

SETTLED = METRIC, FLIPS, MAX_FLOPS = "training.metric", "training.flips", "search.max_flops"
MIRRORED = ("cifar10", "cifar100", "fashion-mnist", "fashion-sample")  # a mirror image keeps its class there

# For a 32x32 image, on a CPU and on a GPU. Neither follows the number of devices, or the history would.
LARGEST = 40e6, 2e9
FLOPS_A_SECOND = 100e9, 200e12  # what two cores, or an H100, get done in training
SMALLEST = 8e6
TRAININGS = 60  # of the largest network, which the hours must cover: the search, reruns and final training


def settle(experiment: Experiment, header: Header, gpu: bool, say: Callable[[str], None]) -> Experiment:
    training = experiment.training
    choices: Settings = {}
    if training.metric is None:
        choices[METRIC] = "balanced" if header.uneven else "accuracy"
        if header.uneven:
            say(f"the classes are very uneven, so the fitness is balanced accuracy ({METRIC})")
    if training.flips is None:
        choices[FLIPS] = experiment.modern and experiment.data.name in MIRRORED
        if experiment.modern and experiment.data.own:
            say(f"images are not mirrored; if a mirror image keeps its class, --set {FLIPS}=true helps")
    if experiment.search.max_flops is None:
        choices[MAX_FLOPS] = limit = _affordable(experiment, header, gpu)
        say(f"networks have at most {limit:,} FLOPs, to suit {'a GPU' if gpu else 'a CPU'} ({MAX_FLOPS})")
    return override(experiment, choices)


def _affordable(experiment: Experiment, header: Header, gpu: bool) -> int:
    area = max(1, header.image[0] * header.image[1] / 32**2)
    limit = LARGEST[gpu] * math.sqrt(area)
    if hours := experiment.search.hours:
        passes = 3 * TRAININGS * experiment.training.epochs * header.used(experiment.data)["train"]
        limit = min(limit, 3600 * hours * FLOPS_A_SECOND[gpu] / passes)
    return int(float(f"{max(limit, SMALLEST * area):.1e}"))
