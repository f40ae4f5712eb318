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
from gecnn.network.training_settings import AUGMENTATIONS, IMAGE_SIZE, SETTINGS

RECIPE, EPOCHS, BATCH = "training.recipe", "training.epochs", "training.batch_size"
METRIC, OVERSAMPLE, FLIPS = "training.metric", "training.oversample", "training.flips"
MAX_FLOPS, MAX_PARAMETERS, FIXED = "search.max_flops", "search.max_parameters", "training.fixed"
MIRRORED = ("cifar10", "cifar100", "fashion-mnist", "fashion-sample")  # a mirror image keeps its class there
# The paper's five layers, and the words that only spell them in another way.
PAPER_LAYERS = {"Conv2D", "MaxPooling2D", "AveragePooling2D", "Dense", "Dropout"}
PAPER_LAYERS |= {"Flatten", "Activation", "Repeat", "RepeatUntil", "End"}

# For a CPU and for a GPU. Nothing follows the number of devices or their memory, or the history would too.
LARGEST_BATCH = 200, 1000  # for images of up to 48x48; larger ones get as many pixels
SMALLEST_BATCH = 16
STEPS = 40  # the fewest in an epoch, where the data allows
AUTOMATIC = (
    *(
        "data.legacy",
        METRIC,
        OVERSAMPLE,
        FLIPS,
        FIXED,
        EPOCHS,
        BATCH,
        MAX_FLOPS,
        MAX_PARAMETERS,
        "training.smooth_score",
    ),
    *(
        "search.rungs",
        "search.start",
        "final.rerun_epochs",
        "final.reruns",
        "final.folds",
        "final.adaptive",
        "final.batch_size",
    ),
)


class DataProfile(NamedTuple):
    image: Shape
    classes: int
    training_images: int
    validation_images: int
    imbalanced: bool
    has_folds: bool = False


def resolve_recipe(experiment: Experiment, source: Grammar | str) -> Experiment:
    """Choose the recipe for a grammar, or for one network's text, unless the user has."""
    if experiment.gives(RECIPE):
        return experiment
    text = source if isinstance(source, str) else " ".join(terminals(source))
    modern = has_modern_layers(text) or (experiment.data.own and source != load_grammar("paper"))
    return override(experiment, {RECIPE: "modern" if modern else "paper"})


def has_modern_layers(text: str) -> bool:
    return not {NAMES[word].name for word in WORD.findall(text.casefold()) if word in NAMES} <= PAPER_LAYERS


def terminals(grammar: Grammar) -> Iterable[str]:
    rules = (grammar.rules[place] for place in reachable([0], rule_graph(grammar)))
    return {
        symbol for rule in rules for each in rule.alternatives for symbol in each if isinstance(symbol, str)
    }


def default_batch(images: int, image: Shape, gpu: bool, steps: int = STEPS) -> int:
    """The modern recipe's. It leaves few images over, since an epoch has only whole batches."""
    largest = int(LARGEST_BATCH[gpu] * min(1, 48 * 48 / (image[0] * image[1])))
    return images // math.ceil(images / max(SMALLEST_BATCH, min(largest, images // steps)))


def default_augmentation(epochs: float, images: int) -> str:
    """Few epochs cannot overfit, and few steps cannot learn from hard images, so both lose by them."""
    if epochs <= 20:
        return "shifts"
    if epochs * images < 500_000:
        return "long_shifts"
    return "cutout" if epochs < 100 or epochs * images < 2_000_000 else "full"


def resolve_defaults(
    experiment: Experiment, data: DataProfile, gpu: bool, say: Callable[[str], None]
) -> Experiment:
    """Fill in what a new experiment's trainings leave to the data and the kind of device."""
    training, augments = experiment.training, experiment.recipe.augments
    choices: Settings = {METRIC: training.metric or ("balanced" if data.imbalanced else "accuracy")}
    if training.metric is None and data.imbalanced:
        say(f"the classes are very uneven, so the fitness is balanced accuracy ({METRIC})")
    if training.oversample is None:
        choices[OVERSAMPLE] = choices[METRIC] == "balanced"
        if choices[OVERSAMPLE]:
            say(f"training draws every class equally often, as balanced accuracy counts them ({OVERSAMPLE})")
    if training.flips is None:
        choices[FLIPS] = augments and experiment.data.name in MIRRORED
    if training.batch_size is None:
        choices[BATCH] = default_batch(data.training_images, data.image, gpu)
    return override(experiment, choices | {FIXED: fixed_settings(experiment)})


def fixed_settings(experiment: Experiment) -> tuple[str, ...]:
    """What a grammar may not vary: all that the user has decided, and all that the recipe lacks."""
    training = experiment.training
    if experiment.gives(FIXED):
        return training.fixed
    names = [setting.name for setting in SETTINGS]
    fixed = {name for name in names if experiment.gives(f"training.{name}")}
    if not experiment.recipe.augments:
        fixed |= set(names) - {"learning_rate"}
    if training.augmentation == "off":
        fixed |= {setting.name for setting in AUGMENTATIONS}
    elif training.augmentation != "auto":
        fixed |= {"shifts", "cutout", "cutmix", "jitter"}
    if training.flips is False or experiment.data.name == "mnist":
        fixed |= {"flips", "vertical_flips"}
    return *(name for name in names if name in fixed), *[IMAGE_SIZE] * experiment.gives("data.image_size")


def is_automatic(experiment: Experiment, name: str) -> bool:
    """Whether a setting is left to the data, the device and the hours."""
    return name in AUTOMATIC and not experiment.gives(name)
