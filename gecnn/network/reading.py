"""Reads layers from a derivation's tokens or from a network's text. Values are parsed, never evaluated."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from gecnn.errors import InputError, suggest
from gecnn.network.layers import KINDS, Argument, Kind, Layer

# A pair in brackets is one word. Other punctuation only separates, so `filters=32` is 'filters' '32'.
WORD = re.compile(r"\(\s*\d+\s*,\s*\d+\s*\)|[^\s,;:=()]+")
NAMES = {name.casefold(): kind for kind in KINDS.values() for name in (kind.name, *kind.aliases)}
ARGUMENTS = [argument for kind in KINDS.values() for argument in kind.arguments]
LAYER_KEY = "class_name"  # what precedes a layer's name in the paper's own files
VOCABULARY = {*KINDS, LAYER_KEY, *(word for a in ARGUMENTS for word in (a.name, *a.choices))}


def read_layers(tokens: Iterable[str]) -> tuple[Layer, ...]:
    """A layer's name starts a layer, and the words up to the next are its arguments."""
    groups: list[list[str]] = []
    for word in WORD.findall(" ".join(tokens)):
        folded = word.casefold()
        if folded in NAMES:
            groups.append([folded])
        elif folded == LAYER_KEY:
            continue
        elif groups:
            groups[-1].append(folded)
        else:
            raise InputError(f"{word!r} is not a layer{suggest(word, KINDS)}")
    return tuple(_layer(*group) for group in groups)


@lru_cache(maxsize=4096)
def _layer(name: str, *words: str) -> Layer:
    kind = NAMES[name]
    unset = {argument.name: argument for argument in kind.arguments}
    values: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if word in values:
            raise InputError(f"{kind.name} is given {word} twice")
        if word in unset:
            argument, word = unset[word], next(rest, "")
        elif unset:
            argument = next(iter(unset.values()))
        else:
            raise InputError(f"{word!r} is one value too many for {kind.name}{suggest(word, KINDS)}")
        values[argument.name] = _value(kind, unset.pop(argument.name), word)
    for argument in unset.values():
        if argument.default is None:
            raise InputError(f"{kind.name} lacks its {argument.name}, {argument.expects}")
    return Layer(kind.name, {a.name: values.get(a.name, a.default) for a in kind.arguments})


def _value(kind: Kind, argument: Argument, word: str) -> Any:
    if (value := argument.parse(word)) is None:
        raise InputError(
            f"{kind.name}'s {argument.name} must be {argument.expects}, not {word!r}"
            f"{suggest(word, VOCABULARY - {word})}"
        )
    return value
