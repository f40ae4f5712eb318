"""Settles what an experiment leaves to the data and the device. A checkpoint keeps these choices."""

import math
from collections.abc import Callable

from gecnn.data.prepared import Header
from gecnn.experiment import Experiment, Settings, override

METRIC, FLIPS, EPOCHS, MAX_FLOPS = "training.metric", "training.flips", "training.epochs", "search.max_flops"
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
    area, hours = max(1, header.image[0] * header.image[1] / 32**2), experiment.search.hours or math.inf
    # What the hours allow of a network's FLOPs times its epochs. A step costs three forward passes.
    work = 3600 * hours * FLOPS_A_SECOND[gpu] / (3 * TRAININGS * header.used(experiment.data)["train"])
    epochs, flops = training.epochs, experiment.search.max_flops
    if is_open(experiment, EPOCHS) and work < epochs * SMALLEST * area:
        choices[EPOCHS] = epochs = max(1, int(work / (SMALLEST * area)))
        say(f"the hours are few, so {EPOCHS} is {epochs}; the reruns and the final training shrink with it")
    if flops is None:
        flops = int(float(f"{max(SMALLEST * area, min(LARGEST[gpu] * math.sqrt(area), work / epochs)):.1e}"))
        choices[MAX_FLOPS] = flops
        say(f"networks have at most {flops:,} FLOPs, to suit {'a GPU' if gpu else 'a CPU'} ({MAX_FLOPS})")
    return override(experiment, choices)


def is_open(experiment: Experiment, name: str) -> bool:
    """Whether a setting is left to be settled."""
    return not experiment.gives(name) and (
        name in (METRIC, FLIPS) or (experiment.modern and name in (EPOCHS, MAX_FLOPS))
    )
