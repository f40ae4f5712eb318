"""The table of layers: each one's arguments, shape rule and cost."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gecnn.network.arguments import Argument, choice, count, share, size, width

Shape = tuple[int, ...]  # (height, width, channels), or (units,) once flattened
Values = Mapping[str, Any]

ACTIVATIONS = ("linear", "relu", "elu", "selu", "tanh", "sigmoid", "gelu", "silu")
POOLINGS = ("MaxPooling2D", "AveragePooling2D")
BLOCKS = ("Residual", "Parallel", "Repeat", "RepeatUntil")  # each holds the layers up to its End


def shape_text(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))


class Measure(NamedTuple):
    shape: Shape  # with a side below 1 if the layer does not fit
    weights: int = 0
    biases: int = 0  # those that a batch normalisation after the layer makes pointless
    flops: int = 0  # of one image's convolutions and matrix products; a multiply-add counts as two


@dataclass(frozen=True)
class Kind:
    name: str
    arguments: tuple[Argument, ...] = ()
    measure: Callable[[Values, Shape], Measure] = lambda _, shape: Measure(shape)
    needs_image: bool = False
    aliases: tuple[str, ...] = ()


def padded(values: Values) -> tuple[int, int]:
    """The cells that a convolution's padding adds to each axis. The odd one comes after the data."""
    if values["padding"] == "valid":
        return 0, 0
    (rows, columns), (down, across) = values["kernel_size"], values.get("dilation_rate", (1, 1))
    return (rows - 1) * down, (columns - 1) * across


def _convolve(values: Values, shape: Shape) -> Measure:
    (height, width, channels), (rows, columns), filters = shape, values["kernel_size"], values["filters"]
    (down, across), (tall, wide), groups = values["strides"], values["dilation_rate"], values["groups"]
    if channels % groups or filters % groups:
        return Measure((0,))
    if values["padding"] == "valid":
        height, width = height - (rows - 1) * tall, width - (columns - 1) * wide
    height, width = -(-height // down), -(-width // across)
    weights = rows * columns * channels // groups * filters
    return Measure((height, width, filters), weights, filters, 2 * weights * height * width)


def _depthwise(values: Values, shape: Shape) -> Measure:
    return _convolve({**values, "filters": shape[2], "groups": shape[2]}, shape)


def _separable(values: Values, shape: Shape) -> Measure:
    (height, width, channels), weights, _, _ = _depthwise(values, shape)
    weights += channels * values["filters"]
    output = height, width, values["filters"]
    return Measure(output, weights, values["filters"], 2 * weights * height * width)


def _whiten(values: Values, shape: Shape) -> Measure:
    """Each principal component of a patch, with both signs. Its filters are not trained, nor counted."""
    plain = {"strides": (1, 1), "dilation_rate": (1, 1), "groups": 1}
    measure = _convolve(
        {**values, **plain, "filters": 2 * math.prod(values["kernel_size"]) * shape[2]}, shape
    )
    return Measure(measure.shape, flops=measure.flops)


def pooled(side: int, window: int, padding: str) -> tuple[int, int]:
    """A side's length after pooling, and the padding cells before the data (the odd one comes after)."""
    if padding == "valid":
        return side // window, 0
    return -(-side // window), -side % window // 2


def _pool(values: Values, shape: Shape) -> Measure:
    (height, width, channels), (rows, columns), padding = shape, values["pool_size"], values["padding"]
    return Measure((pooled(height, rows, padding)[0], pooled(width, columns, padding)[0], channels))


def _pool_all(_: Values, shape: Shape) -> Measure:
    return Measure(shape[2:])


def squeezed(values: Values, shape: Shape) -> int:
    return max(1, shape[2] // int(values["ratio"]))


def _excite(values: Values, shape: Shape) -> Measure:
    channels, hidden = shape[2], squeezed(values, shape)
    return Measure(shape, 2 * channels * hidden + hidden + channels, flops=4 * channels * hidden)


def _connect(values: Values, shape: Shape) -> Measure:
    weights = math.prod(shape) * values["units"]
    return Measure((values["units"],), weights, values["units"], 2 * weights)


_PADDING = choice("padding", ("valid", "same"))
_WINDOW = (
    size("kernel_size"),
    choice("activation", ACTIVATIONS),
    replace(_PADDING, quiet=True),
    replace(size("strides", (1, 1)), quiet=True, aliases=("stride",)),
    replace(size("dilation_rate", (1, 1)), quiet=True, aliases=("dilation",)),
)
_CONVOLUTION = width("filters"), *_WINDOW, replace(count("groups", 1), quiet=True)
_POOLING = size("pool_size", (2, 2)), _PADDING
_DENSE = width("units"), replace(choice("activation", (*ACTIVATIONS, "softmax")), quiet=True)

KINDS = {
    kind.name: kind
    for kind in (
        Kind("Conv2D", _CONVOLUTION, _convolve, True),
        Kind("DepthwiseConv2D", _WINDOW, _depthwise, True),
        Kind("SeparableConv2D", (width("filters"), *_WINDOW), _separable, True),
        Kind("Whitening", (size("kernel_size", (2, 2)), _PADDING), _whiten, True),
        Kind("MaxPooling2D", _POOLING, _pool, True, ("MaxPool2D",)),
        Kind("AveragePooling2D", _POOLING, _pool, True, ("AvgPool2D",)),
        Kind("GlobalMaxPooling2D", (), _pool_all, True, ("GlobalMaxPool2D",)),
        Kind("GlobalAveragePooling2D", (), _pool_all, True, ("GlobalAvgPool2D",)),
        Kind(
            "BatchNormalization", (), lambda _, s: Measure(s, 2 * s[-1]), aliases=("BatchNorm", "BatchNorm2D")
        ),
        Kind("Activation", (replace(choice("activation", ACTIVATIONS), default=None),)),
        Kind("SqueezeExcitation", (count("ratio", 4),), _excite, True),
        Kind("Dropout", (share("rate"),)),
        Kind("Flatten", (), lambda _, shape: Measure((math.prod(shape),))),
        Kind("Dense", _DENSE, _connect),
        Kind("Residual"),
        Kind("Parallel", (choice("join", ("concat", "sum")),)),
        Kind("Branch"),
        Kind("Repeat", (count("times"),)),
        Kind("RepeatUntil", (count("side"),)),
        Kind("End"),
    )
}


@dataclass(frozen=True)
class Layer:
    kind: str
    values: Values  # every argument, in the table's order

    def __hash__(self) -> int:
        return hash(self.text)

    def having(self, **values: Any) -> "Layer":
        return Layer(self.kind, {**self.values, **values})

    @cached_property
    def stated(self) -> Values:
        """The values that the canonical text gives."""
        arguments = KINDS[self.kind].arguments
        return {a.name: v for a in arguments if (v := self.values[a.name]) != a.default or not a.quiet}

    @cached_property
    def text(self) -> str:
        words = [self.kind]
        for argument in KINDS[self.kind].arguments:
            if (value := self.stated.get(argument.name)) is not None:
                key = f"{argument.name}=" if argument.quiet and not argument.choices else ""
                words.append(key + (shape_text(value) if isinstance(value, tuple) else str(value)))
        return " ".join(words)
