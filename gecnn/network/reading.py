"""Reads layers from a derivation's tokens or from a network's text. Values are parsed, never evaluated."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from gecnn.errors import InputError, suggest
from gecnn.network.arguments import Argument
from gecnn.network.layers import ACTIVATIONS, LAYER_SPECS, Layer, LayerSpec
from gecnn.network.training_settings import SETTINGS, TRAINING

# A pair in brackets is one word. Other punctuation only separates, so `filters=32` is 'filters' '32'.
WORD = re.compile(r"\(\s*\d+\s*,\s*\d+\s*\)|[^\s,;:=()]+")
NAMES = {name.casefold(): kind for kind in LAYER_SPECS.values() for name in (kind.name, *kind.aliases)}
ARGUMENTS = [argument for kind in LAYER_SPECS.values() for argument in kind.arguments]
ACTIVATED = {name for name, kind in NAMES.items() if any(a.name == "activation" for a in kind.arguments)}
ANY_ACTIVATION = {
    word for argument in ARGUMENTS if argument.name == "activation" for word in argument.choices
}
LAYER_KEY = "class_name"  # what precedes a layer's name in the paper's own files
VOCABULARY = {
    *LAYER_SPECS,
    LAYER_KEY,
    *(word for a in ARGUMENTS for word in (a.name, *a.aliases, *a.choices)),
}
KEYS = {key for argument in ARGUMENTS for key in (argument.name, *argument.aliases)}
PARSERS = list({argument.expects: argument.parse for argument in ARGUMENTS}.values())  # one for each type
TRAINING_WORD = re.compile(
    r"sgd|n?adam(w|ax)?|rms_?prop|ada(grad|delta)|muon|nesterov|momentum|optimi[sz]er|lr|learning([-_]?rate)?"
    r"|(weight_?)?decay|epochs?|batch[-_]?size|scheduler?|loss|\w*cross_?entropy|augment\w*|early_?stop\w*",
    re.IGNORECASE,
)


SETTING_NAMES = ", ".join(setting.name for setting in SETTINGS)


class MissingValue(InputError):
    """A layer's last word is a key, whose value has not come."""


def hint(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: what was probably meant, or nothing."""
    if TRAINING_WORD.fullmatch(word):
        return f"; training settings follow the word {TRAINING}, which takes {SETTING_NAMES}"
    return suggest(word, known)


@lru_cache(maxsize=4096)
def word_class(word: str) -> str | tuple[bool, ...] | None:
    """Lower-case words of one class can replace each other in any layer. An unknown word has no class."""
    if word in NAMES or word in KEYS or word == LAYER_KEY:
        return word
    accepted = tuple(parse(word) is not None for parse in PARSERS)
    return (*accepted, word.isdecimal()) if any(accepted) else None


def kinds_in(terminal: str) -> list[str]:
    """The kinds of layer that a terminal names, except Activation, which may also be a key."""
    words = WORD.findall(terminal.casefold())
    return [NAMES[word].name for word in words if word in NAMES and word != "activation"]


def starts_layer(word: str, before: Sequence[str]) -> bool:
    """Whether a lower-case word is a layer's name, after these words of the current layer.

    `activation` is read as a key while that layer has no activation. Both readings compute the same.
    """
    if word == "activation" and before and before[0] in ACTIVATED:
        return not ANY_ACTIVATION.isdisjoint(before)
    return word in NAMES


def read_layers(tokens: Iterable[str]) -> tuple[Layer, ...]:
    """A layer's name starts a layer, and the words up to the next are its arguments.

    The settings after each `Training`, wherever it stands, become one last layer, if there are any.
    """
    groups: list[list[str]] = []
    group: list[str] = []
    text = " ".join(tokens)
    for lowered in WORD.findall(text.casefold()):
        if lowered in NAMES and starts_layer(lowered, group):
            groups.append(group := [lowered])
        elif lowered == LAYER_KEY:
            continue
        elif group:
            group.append(lowered)
        else:
            word = next((word for word in WORD.findall(text) if word.casefold() == lowered), lowered)
            raise InputError(f"{word!r} is not a layer{hint(word, LAYER_SPECS)}")
    layers: list[Layer] = []
    settings: list[str] = []
    for group in groups:
        layer = _layer(*group)
        if layer.kind == TRAINING:
            settings += group[1:]
            continue
        # A Dense's text leaves `linear` out, so an Activation after it would be read back as its own.
        if (
            layers
            and layers[-1].kind == "Dense"
            and layer.kind == "Activation"
            and len(layers[-1].stated) == 1
        ):
            layer = layers.pop().with_values(**layer.values)
        layers.append(layer)
    if settings and (training := _layer(TRAINING.casefold(), *settings)).stated:
        layers.append(training)
    return tuple(layers)


@lru_cache(maxsize=4096)
def _layer(name: str, *words: str) -> Layer:
    kind, values = NAMES[name], read_arguments(name, *words)
    for argument in kind.arguments:
        if argument.name not in values and argument.default is None:
            raise InputError(f"{kind.name} lacks its {argument.name}, {argument.expects}")
    return Layer(kind.name, {a.name: values.get(a.name, a.default) for a in kind.arguments})


def read_arguments(name: str, *words: str) -> dict[str, Any]:
    """The values that lower-case words give to a layer's arguments, without defaults."""
    kind = NAMES[name]
    unset = {argument.name: argument for argument in kind.arguments}
    keys = {key: argument.name for argument in kind.arguments for key in (argument.name, *argument.aliases)}
    values: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if keys.get(word) in values:
            raise InputError(f"{kind.name} is given {word} twice")
        if word in keys:
            argument, word = unset[keys[word]], next(rest, "")
        elif chosen := [argument for argument in unset.values() if word in argument.choices]:
            argument = chosen[0]
        elif kind.name == TRAINING:
            raise InputError(f"{TRAINING} takes KEY=VALUE, not {word!r}; its keys are {SETTING_NAMES}")
        elif word in ACTIVATIONS and "activation" not in keys:
            raise InputError(f"{kind.name} takes no activation; as a layer, write Activation {word}")
        elif unset:
            argument = next(iter(unset.values()))
        else:
            raise InputError(f"{word!r} is one value too many for {kind.name}{hint(word, LAYER_SPECS)}")
        values[argument.name] = _value(kind, unset.pop(argument.name), word)
    return values


def _value(kind: LayerSpec, argument: Argument, word: str) -> Any:
    if (value := argument.parse(word)) is None:
        raise (InputError if word else MissingValue)(
            f"{kind.name}'s {argument.name} must be {argument.expects}, not {word!r}"
            f"{hint(word, VOCABULARY - {word})}"
        )
    return value
