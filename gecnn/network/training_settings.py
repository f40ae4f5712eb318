"""The settings that may follow the word Training in a network's text."""

from dataclasses import replace

from gecnn.network.arguments import Argument, choice, fraction, rate, switch

TRAINING, AUTO = "Training", "auto"
OPTIMISERS = ("muon", "adam", "adamw", "sgd")
IMAGE_SIZE = "image_size"  # the name under which Resizing layers can be fixed, like a setting


def _optional(argument: Argument, *aliases: str) -> Argument:
    """`auto` leaves it to the experiment, as leaving it out does."""
    return replace(
        argument,
        expects=f"{argument.expects}, or {AUTO}",
        parse=lambda word: AUTO if word == AUTO else argument.parse(word),
        default=AUTO,
        omit_default=True,
        aliases=aliases,
    )


AUGMENTATIONS = (
    _optional(fraction("shifts")),
    _optional(switch("flips")),
    _optional(switch("vertical_flips")),
    _optional(switch("turns")),
    _optional(fraction("cutout")),
    _optional(switch("cutmix")),
    _optional(fraction("jitter")),
)
SETTINGS = (
    _optional(choice("optimiser", OPTIMISERS), "optimizer"),
    _optional(rate("learning_rate"), "lr"),
    _optional(rate("weight_decay")),
    _optional(fraction("label_smoothing")),
    *AUGMENTATIONS,
)
