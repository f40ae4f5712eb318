"""Resolves the defaults that depend on the grammar, the data and the device. A checkpoint keeps them."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gecnn.config.experiment import Experiment, Settings, override
from gecnn.grammar.analysis import reachable, rule_graph
from gecnn.grammar.bnf import load_grammar
from gecnn.grammar.rules import Grammar
from gecnn.network.layers import Shape
from gecnn.network.reading import NAMES, WORD

RECIPE, EPOCHS, BATCH = "training.recipe", "training.epochs", "training.batch_size"
METRIC, OVERSAMPLE, FLIPS = "training.metric", "training.oversample", "training.flips"
MAX_FLOPS = "search.max_flops"
MIRRORED = ("cifar10", "cifar100", "fashion-mnist", "fashion-sample")  # a mirror image keeps its class there
# The paper's five layers, and the words that only spell them in another way.
PAPER_LAYERS = {"Conv2D", "MaxPooling2D", "AveragePooling2D", "Dense", "Dropout"}
PAPER_LAYERS |= {"Flatten", "Activation", "Repeat", "RepeatUntil", "End"}

# Each pair is for a CPU and for a GPU. Nothing follows the number of devices or their memory, or the history
# would too.
LARGEST = 40e6, 2e9  # FLOPs for a 32x32 image
LARGEST_BATCH = 200, 1000  # for images of up to 48x48; larger ones get as many pixels
FLOPS_A_SECOND = 100e9, 200e12  # what two cores, or an H100, get done in training
SMALLEST, SMALLEST_BATCH = 8e6, 16
STEPS = 40  # the fewest in an epoch, where the data allows
TRAININGS = 60  # of the largest network, which the hours must cover: the search, reruns and final training


class DataProfile(NamedTuple):
    image: Shape
    training_images: int
    imbalanced: bool


def resolve_recipe(experiment: Experiment, source: Grammar | str) -> Experiment:
    """Choose the recipe for a grammar, or for one network's text, unless the user has."""
    if experiment.gives(RECIPE):
        return experiment
    text = source if isinstance(source, str) else " ".join(_terminals(source))
    modern = has_modern_layers(text) or (experiment.data.own and source != load_grammar("paper"))
    return override(experiment, {RECIPE: "modern" if modern else "paper"})


def has_modern_layers(text: str) -> bool:
    return not {NAMES[word].name for word in WORD.findall(text.casefold()) if word in NAMES} <= PAPER_LAYERS


def _terminals(grammar: Grammar) -> Iterable[str]:
    rules = (grammar.rules[place] for place in reachable([0], rule_graph(grammar)))
    return {
        symbol for rule in rules for each in rule.alternatives for symbol in each if isinstance(symbol, str)
    }


def default_batch(images: int, image: Shape, gpu: bool) -> int:
    """The modern recipe's. It leaves few images over, since an epoch has only whole batches."""
    largest = int(LARGEST_BATCH[gpu] * min(1, 48 * 48 / (image[0] * image[1])))
    return images // math.ceil(images / max(SMALLEST_BATCH, min(largest, images // STEPS)))


def training_seconds(flops: float, images: int, gpu: bool) -> float:
    """A rough estimate for so many images, over all epochs. A step costs three forward passes."""
    return 3 * flops * images / FLOPS_A_SECOND[gpu]


def default_augmentation(epochs: int) -> str:
    """A short training cannot overfit, and only loses by harder images."""
    return "shifts" if epochs <= 20 else "cutout" if epochs < 100 else "full"


def resolve_defaults(
    experiment: Experiment, data: DataProfile, gpu: bool, say: Callable[[str], None]
) -> Experiment:
    """Fill in what a new experiment leaves to the data and the kind of device."""
    if gpu:
        experiment = override(experiment, experiment._on_gpus)
    training, augments, (image, images, imbalanced) = experiment.training, experiment.recipe.augments, data
    choices: Settings = {METRIC: training.metric or ("balanced" if imbalanced else "accuracy")}
    if training.metric is None and imbalanced:
        say(f"the classes are very uneven, so the fitness is balanced accuracy ({METRIC})")
    if training.oversample is None:
        choices[OVERSAMPLE] = choices[METRIC] == "balanced"
        if choices[OVERSAMPLE]:
            say(f"training draws every class equally often, as balanced accuracy counts them ({OVERSAMPLE})")
    if training.flips is None:
        choices[FLIPS] = augments and experiment.data.name in MIRRORED
        if augments and experiment.data.own:
            say(f"images are not mirrored; if a mirror image keeps its class, --set {FLIPS}=true helps")
    if training.batch_size is None:
        choices[BATCH] = default_batch(images, image, gpu)
    area, hours = max(1, image[0] * image[1] / 32**2), experiment.search.hours or math.inf
    # What the hours allow of a network's FLOPs times its epochs.
    work = 3600 * hours / training_seconds(1, TRAININGS * images, gpu)
    epochs, flops = training.epochs, experiment.search.max_flops
    if is_automatic(experiment, EPOCHS) and work < epochs * SMALLEST * area:
        choices[EPOCHS] = epochs = max(1, int(work / (SMALLEST * area)))
        say(f"the hours are few, so {EPOCHS} is {epochs}; the reruns and the final training shrink with it")
    if flops is None:
        allowed = max(SMALLEST * area, min(LARGEST[gpu] * math.sqrt(area), work / epochs))
        flops = int(float(f"{allowed + _flops_for_bands(image):.1e}"))
        choices[MAX_FLOPS] = flops
        say(f"networks have at most {flops:,} FLOPs, to suit {'a GPU' if gpu else 'a CPU'} ({MAX_FLOPS})")
    return override(experiment, choices)


def _flops_for_bands(image: Shape) -> int:
    """What a 2x2 whitening and a 3x3 convolution of 32 filters cost on an image of over three channels."""
    height, width, channels = image
    return 2 * height * width * 8 * channels * (4 * channels + 9 * 32) if channels > 3 else 0


def is_automatic(experiment: Experiment, name: str) -> bool:
    """Whether a setting is left to the data and the device."""
    follows = ("data.legacy", METRIC, OVERSAMPLE, FLIPS, *experiment.recipe.adaptive)
    return name in follows and not experiment.gives(name)
