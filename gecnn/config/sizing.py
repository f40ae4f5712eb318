"""Sizes a new search's networks and trainings by its data, its hours and the kind of device.

No measured speed and no count of devices plays a part, or the history would depend on them.
"""

import math
from collections.abc import Callable

from gecnn.config.defaults import (
    BATCH,
    EPOCHS,
    MAX_FLOPS,
    MAX_PARAMETERS,
    SMALLEST_BATCH,
    DataProfile,
    default_batch,
    fixed_settings,
    terminals,
)
from gecnn.config.experiment import Experiment, Settings, override
from gecnn.grammar.rules import Grammar
from gecnn.network.layers import Shape
from gecnn.network.reading import kinds_in
from gecnn.network.training_settings import IMAGE_SIZE

# Each pair is for a CPU core and for a GPU.
FLOPS_A_SECOND = 100e9, 200e12  # that a recent core, or an H100, gets done in training
LARGEST = 40e6, 2e9  # FLOPs for a 32x32 image, without hours
MOST_IMAGES = 300_000, 2_000_000  # that a full training sees by default

# Beside its images, a step costs as much as forward passes of so many FLOPs, and so many more for each
# parameter that it updates. Measured with Muon on a CPU.
STEP_FLOPS, PARAMETER_FLOPS = 60e6, 1500
FEW_PARAMETERS, HEAD_INPUTS = 500_000, 512  # the least limit, and what each class adds to it

SMALLEST = 8e6  # the least limit on FLOPs for a 32x32 image, below which few networks are left
GROWTH = 4  # how far beyond LARGEST the hours may raise it
TRAININGS = 50  # full ones of the largest network, which the hours of one device must cover
BALANCE = 78  # that network's FLOPs, over the root of its FLOPs times the images that it sees
FULL_STEPS, LEAST_STEPS = 240, 24  # the steps wanted of a full training, and those that a short one needs
FEWEST_STEPS = 12  # in an epoch of a long training
RUNG_FACTOR = 4
FEW_FOR_VALIDATION = 1000  # below which accuracy is too coarse to rank by
RERUNS_ON_FOLDS = 3


def training_seconds(flops: float, images: float, gpu: bool) -> float:
    """A rough estimate for so many images, over all epochs. A step costs three forward passes."""
    return 3 * flops * images / FLOPS_A_SECOND[gpu]


def rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def size_search(
    experiment: Experiment, grammar: Grammar, data: DataProfile, gpu: bool, say: Callable[[str], None]
) -> Experiment:
    """Only what the user has not set."""
    hours, is_ge = experiment.search.hours, experiment.search.engine == "ge"
    has_batch = experiment.gives(BATCH)
    work = 3600 * (hours or math.inf) / training_seconds(1, TRAININGS, gpu)  # FLOPs times images
    if experiment.recipe.adapts or (hours and not is_ge):
        if not experiment.gives(MAX_FLOPS):
            flops = _flop_limit(experiment, grammar, data.image, work, gpu)
            experiment = override(experiment, {MAX_FLOPS: flops})
            say(f"networks have at most {flops:,} FLOPs, to suit {'a GPU' if gpu else 'a CPU'} ({MAX_FLOPS})")
        if not experiment.gives(EPOCHS):
            experiment = override(experiment, _full_training(experiment, data, work, gpu))
    choices = {} if is_ge else _ranking(experiment, data)
    if hours and experiment.recipe.adapts and not experiment.gives(MAX_PARAMETERS):
        # The updates of a step may cost twice as much as its images.
        most = 2 * experiment.search.limits[1] * _batch(experiment, data, gpu) / PARAMETER_FLOPS
        most = max(most, FEW_PARAMETERS + HEAD_INPUTS * data.classes)
        choices[MAX_PARAMETERS] = min(experiment.search.max_parameters, int(rounded(most)))
        say(f"networks have at most {choices[MAX_PARAMETERS]:,} parameters ({MAX_PARAMETERS})")
    if experiment.recipe.adapts and not has_batch:
        choices["final.batch_size"] = default_batch(data.training_images, data.image, gpu, FEWEST_STEPS)
    if experiment.search.engine == "tree":
        choices["search.rungs"] = _rungs(experiment, data, work, gpu)
    if hours and not is_ge:
        names = "reruns", "retrain", *["rerun_epochs", "epochs"] * experiment.recipe.adapts
        choices["final.adaptive"] = [name for name in names if not experiment.gives(f"final.{name}")]
    experiment = override(experiment, {name: v for name, v in choices.items() if not experiment.gives(name)})
    short = " and ".join(f"{100 * share:g}%" for share in experiment.search.rungs[:-1])
    say(
        f"a full training has {experiment.training.epochs:g} epochs ({EPOCHS})"
        + f", and {short} of one screens the children (search.rungs)" * bool(short)
    )
    return experiment


def _flop_limit(experiment: Experiment, grammar: Grammar, image: Shape, work: float, gpu: bool) -> int:
    area = max(1, image[0] * image[1] / 32**2)
    resizes = IMAGE_SIZE not in fixed_settings(experiment) and any(
        "Resizing" in kinds_in(terminal) for terminal in terminals(grammar)
    )
    largest = LARGEST[gpu] * math.sqrt(area)
    if experiment.search.hours:
        largest = min(GROWTH * largest, BALANCE * math.sqrt(work))
    return int(rounded(max(largest, SMALLEST * (1 if resizes else area)) + _flops_for_bands(image)))


def _flops_for_bands(image: Shape) -> int:
    """What a 2x2 whitening and a 3x3 convolution of 32 filters cost on an image of over three channels."""
    height, width, channels = image
    return 2 * height * width * 8 * channels * (4 * channels + 9 * 32) if channels > 3 else 0


def _batch(experiment: Experiment, data: DataProfile, gpu: bool) -> int:
    return experiment.training.batch_size or default_batch(data.training_images, data.image, gpu)


def _full_training(experiment: Experiment, data: DataProfile, work: float, gpu: bool) -> Settings:
    """The recipe's epochs, but enough steps for few images, and no more than there is time for."""
    images, batch = data.training_images, _batch(experiment, data, gpu)
    seen = experiment.training.epochs * images
    if experiment.recipe.adapts:
        seen = min(max(seen, FULL_STEPS * min(batch, images)), MOST_IMAGES[gpu])
    seen = min(seen, max(work / experiment.search.limits[1], 2 * LEAST_STEPS * SMALLEST_BATCH))
    epochs = round(seen / images) if seen >= 3 * images else max(0.001, rounded(seen / images))
    if experiment.final.epochs:
        epochs = min(epochs, experiment.final.epochs)
    if experiment.gives(BATCH):
        return {EPOCHS: epochs}
    return {EPOCHS: epochs, BATCH: min(batch, max(SMALLEST_BATCH, round(seen / FULL_STEPS)))}


def _rungs(experiment: Experiment, data: DataProfile, work: float, gpu: bool) -> list[float]:
    """One short training, and shorter ones until dozens of them fit the hours."""
    seen = experiment.training.epochs * data.training_images
    steps, rungs = seen / _batch(experiment, data, gpu), [1.0]
    while steps * rungs[0] / RUNG_FACTOR >= LEAST_STEPS and (
        rungs[0] == 1 or rungs[0] * seen * experiment.search.limits[1] > work / 2
    ):
        rungs.insert(0, rungs[0] / RUNG_FACTOR)
    return rungs


def _ranking(experiment: Experiment, data: DataProfile) -> Settings:
    """How candidates are compared, and whether the reruns choose the final training's length."""
    recipe, choices = experiment.recipe, Settings()
    if recipe.adapts or experiment.data.own:
        choices["training.smooth_score"] = data.validation_images < FEW_FOR_VALIDATION
        choices["final.folds"] = data.has_folds
    if recipe.adapts and data.has_folds:
        choices["final.reruns"] = RERUNS_ON_FOLDS
    if recipe.rerun_factor > 1 and not experiment.final.epochs:
        choices["final.rerun_epochs"] = experiment.training.epochs, *experiment.rerun_epochs
    return choices
