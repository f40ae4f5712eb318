"""The table of layers: each one's arguments, shape rule and cost."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Shape = tuple[int, ...]  # (height, width, channels), or (units,) once flattened
Values = Mapping[str, Any]

ACTIVATIONS = ("linear", "relu", "elu", "selu", "tanh", "sigmoid")
PADDINGS = ("valid", "same")


class Measure(NamedTuple):
    shape: Shape
    parameters: int = 0
    flops: int = 0  # of one image's forward pass; a multiply-add counts as two


@dataclass(frozen=True)
class Argument:
    name: str
    expects: str
    parse: Callable[[str], Any]  # gives None for a word that is no such value
    default: Any = None
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kind:
    name: str
    arguments: tuple[Argument, ...]
    measure: Callable[[Values, Shape], Measure]
    needs_image: bool = False
    aliases: tuple[str, ...] = ()


def _count(name: str) -> Argument:
    def parse(word: str) -> int | None:
        return int(word) if re.fullmatch(r"0*[1-9][0-9]{0,5}", word) else None

    return Argument(name, "a whole number from 1 to 999999", parse)


def _size(name: str, default: tuple[int, int] | None = None) -> Argument:
    def parse(word: str) -> tuple[int, int] | None:
        match = re.fullmatch(r"\(?\s*([1-9][0-9]{0,3})\s*(?:[,x]\s*([1-9][0-9]{0,3})\s*)?\)?", word)
        return (int(match[1]), int(match[2] or match[1])) if match else None

    return Argument(name, "a size such as 3, 3x3 or (3, 3)", parse, default)


def _choice(name: str, choices: tuple[str, ...]) -> Argument:
    expects = f"one of {', '.join(choices)}"
    return Argument(name, expects, lambda word: word if word in choices else None, choices[0], choices)


def _share(word: str) -> float | None:
    number = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e-?[0-9]+)?", word)
    return float(word) if number and float(word) < 1 else None


def _convolve(values: Values, shape: Shape) -> Measure:
    (height, width, channels), (rows, columns), filters = shape, values["kernel_size"], values["filters"]
    output, fan_in = (height - rows + 1, width - columns + 1, filters), rows * columns * channels
    return Measure(output, (fan_in + 1) * filters, 2 * fan_in * math.prod(output))


def pooled(side: int, window: int, padding: str) -> tuple[int, int]:
    """A side's length after pooling, and the padding cells before the data (the odd one comes after)."""
    if padding == "valid":
        return side // window, 0
    return -(-side // window), -side % window // 2


def _pool(values: Values, shape: Shape) -> Measure:
    (height, width, channels), (rows, columns), padding = shape, values["pool_size"], values["padding"]
    return Measure((pooled(height, rows, padding)[0], pooled(width, columns, padding)[0], channels))


def _connect(values: Values, shape: Shape) -> Measure:
    fan_in, units = math.prod(shape), values["units"]
    return Measure((units,), (fan_in + 1) * units, 2 * fan_in * units)


_CONVOLUTION = (_count("filters"), _size("kernel_size"), _choice("activation", ACTIVATIONS))
_POOLING = (_size("pool_size", (2, 2)), _choice("padding", PADDINGS))

KINDS = {
    kind.name: kind
    for kind in (
        Kind("Conv2D", _CONVOLUTION, _convolve, needs_image=True),
        Kind("MaxPooling2D", _POOLING, _pool, needs_image=True, aliases=("MaxPool2D",)),
        Kind("AveragePooling2D", _POOLING, _pool, needs_image=True, aliases=("AvgPool2D",)),
        Kind("Dropout", (Argument("rate", "a number from 0 to below 1", _share),), lambda _, s: Measure(s)),
        Kind("Dense", (_count("units"),), _connect),
    )
}


@dataclass(frozen=True)
class Layer:
    kind: str
    values: Values  # every argument, in the table's order

    @property
    def text(self) -> str:
        words = ("x".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in self.values.values())
        return " ".join((self.kind, *words))
