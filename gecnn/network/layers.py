"""The table of layers: each one's arguments, shape rule and cost."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gecnn.network.arguments import Argument, choice, count, fraction, kernel, size, width
from gecnn.network.training_settings import SETTINGS, TRAINING

Shape = tuple[int, ...]  # (height, width, channels), or (units,) once flattened
Values = Mapping[str, Any]

ACTIVATIONS = ("linear", "relu", "elu", "selu", "tanh", "sigmoid", "gelu", "silu")
POOLINGS = ("MaxPooling2D", "AveragePooling2D")
BLOCKS = ("Residual", "Parallel", "Repeat", "RepeatUntil")  # each holds the layers up to its End


def shape_text(sides: Iterable[int]) -> str:
    return "x".join(map(str, sides))


class LayerStats(NamedTuple):
    shape: Shape  # with a side below 1 if the layer does not fit
    weights: int = 0
    biases: int = 0  # those that a batch normalisation after the layer makes redundant
    flops: int = 0  # of one image's convolutions and matrix products; a multiply-add counts as two


@dataclass(frozen=True)
class LayerSpec:
    name: str
    arguments: tuple[Argument, ...] = ()
    # The output shape and the costs, from the layer's values and its input shape.
    infer: Callable[[Values, Shape], LayerStats] = lambda _, shape: LayerStats(shape)
    needs_image: bool = False
    aliases: tuple[str, ...] = ()


def padded(values: Values) -> tuple[int, int]:
    """The cells that a convolution's padding adds to each axis. The odd one comes after the data."""
    if values["padding"] == "valid":
        return 0, 0
    (rows, columns), (down, across) = values["kernel_size"], values.get("dilation_rate", (1, 1))
    return (rows - 1) * down, (columns - 1) * across


def _convolve(values: Values, shape: Shape) -> LayerStats:
    (height, width, channels), (rows, columns), filters = shape, values["kernel_size"], values["filters"]
    (down, across), (tall, wide), groups = values["strides"], values["dilation_rate"], values["groups"]
    if channels % groups or filters % groups:
        return LayerStats((0,))
    if values["padding"] == "valid":
        height, width = height - (rows - 1) * tall, width - (columns - 1) * wide
    height, width = -(-height // down), -(-width // across)
    weights = rows * columns * channels // groups * filters
    return LayerStats((height, width, filters), weights, filters, 2 * weights * height * width)


def _depthwise(values: Values, shape: Shape) -> LayerStats:
    return _convolve({**values, "filters": shape[2], "groups": shape[2]}, shape)


def _separable(values: Values, shape: Shape) -> LayerStats:
    (height, width, channels), weights, _, _ = _depthwise(values, shape)
    weights += channels * values["filters"]
    output = height, width, values["filters"]
    return LayerStats(output, weights, values["filters"], 2 * weights * height * width)


def _whiten(values: Values, shape: Shape) -> LayerStats:
    """Each principal component of a patch, with both signs. Its filters are not trained, nor counted."""
    plain = {"strides": (1, 1), "dilation_rate": (1, 1), "groups": 1}
    stats = _convolve({**values, **plain, "filters": 2 * math.prod(values["kernel_size"]) * shape[2]}, shape)
    return LayerStats(stats.shape, flops=stats.flops)


def pooled(side: int, window: int, padding: str) -> tuple[int, int]:
    """A side's length after pooling, and the padding cells before the data (the odd one comes after)."""
    if padding == "valid":
        return side // window, 0
    return -(-side // window), -side % window // 2


def _pool(values: Values, shape: Shape) -> LayerStats:
    (height, width, channels), (rows, columns), padding = shape, values["pool_size"], values["padding"]
    return LayerStats((pooled(height, rows, padding)[0], pooled(width, columns, padding)[0], channels))


def _resize(values: Values, shape: Shape) -> LayerStats:
    scale = min(1, values["side"] / max(shape[:2]))
    return LayerStats((*(max(1, round(side * scale)) for side in shape[:2]), shape[2]))


def _global_pool(_: Values, shape: Shape) -> LayerStats:
    return LayerStats(shape[2:])


def squeezed(values: Values, shape: Shape) -> int:
    return max(1, shape[2] // int(values["ratio"]))


def _squeeze_excitation(values: Values, shape: Shape) -> LayerStats:
    channels, hidden = shape[2], squeezed(values, shape)
    return LayerStats(shape, 2 * channels * hidden + hidden + channels, flops=4 * channels * hidden)


def _dense(values: Values, shape: Shape) -> LayerStats:
    weights = math.prod(shape) * values["units"]
    return LayerStats((values["units"],), weights, values["units"], 2 * weights)


_PADDING = choice("padding", ("valid", "same"))
_WINDOW = (
    kernel("kernel_size"),
    choice("activation", ACTIVATIONS),
    replace(_PADDING, omit_default=True),
    replace(size("strides", (1, 1)), omit_default=True, aliases=("stride",)),
    replace(size("dilation_rate", (1, 1)), omit_default=True, aliases=("dilation",)),
)
_CONVOLUTION = width("filters"), *_WINDOW, replace(count("groups", 1), omit_default=True)
_POOLING = size("pool_size", (2, 2)), _PADDING
_DENSE = width("units"), replace(choice("activation", (*ACTIVATIONS, "softmax")), omit_default=True)

LAYER_SPECS = {
    kind.name: kind
    for kind in (
        LayerSpec("Conv2D", _CONVOLUTION, _convolve, True),
        LayerSpec("DepthwiseConv2D", _WINDOW, _depthwise, True),
        LayerSpec("SeparableConv2D", (width("filters"), *_WINDOW), _separable, True),
        LayerSpec("Resizing", (count("side"),), _resize, True),
        LayerSpec("Whitening", (size("kernel_size", (2, 2)), _PADDING), _whiten, True),
        LayerSpec("MaxPooling2D", _POOLING, _pool, True, ("MaxPool2D",)),
        LayerSpec("AveragePooling2D", _POOLING, _pool, True, ("AvgPool2D",)),
        LayerSpec("GlobalMaxPooling2D", (), _global_pool, True, ("GlobalMaxPool2D",)),
        LayerSpec("GlobalAveragePooling2D", (), _global_pool, True, ("GlobalAvgPool2D",)),
        LayerSpec(
            "BatchNormalization",
            (),
            lambda _, s: LayerStats(s, 2 * s[-1]),
            aliases=("BatchNorm", "BatchNorm2D"),
        ),
        LayerSpec("Activation", (replace(choice("activation", ACTIVATIONS), default=None),)),
        LayerSpec("SqueezeExcitation", (count("ratio", 4),), _squeeze_excitation, True),
        LayerSpec("Dropout", (fraction("rate"),)),
        LayerSpec("Flatten", (), lambda _, shape: LayerStats((math.prod(shape),))),
        LayerSpec("Dense", _DENSE, _dense),
        LayerSpec("Residual"),
        LayerSpec("Parallel", (choice("join", ("concat", "sum")),)),
        LayerSpec("Branch"),
        LayerSpec("Repeat", (count("times"),)),
        LayerSpec("RepeatUntil", (count("side"),)),
        LayerSpec("End"),
        LayerSpec(TRAINING, SETTINGS),
    )
}


@dataclass(frozen=True)
class Layer:
    kind: str
    values: Values  # every argument, in the table's order

    def __hash__(self) -> int:
        return hash(self.text)

    def with_values(self, **values: Any) -> "Layer":
        return Layer(self.kind, {**self.values, **values})

    @cached_property
    def stated(self) -> Values:
        """The values that the canonical text gives."""
        arguments = LAYER_SPECS[self.kind].arguments
        return {a.name: v for a in arguments if (v := self.values[a.name]) != a.default or not a.omit_default}

    @cached_property
    def text(self) -> str:
        words = [self.kind]
        for argument in LAYER_SPECS[self.kind].arguments:
            if (value := self.stated.get(argument.name)) is not None:
                keyed = self.kind == TRAINING or (argument.omit_default and not argument.choices)
                text = shape_text(value) if isinstance(value, tuple) else str(value).lower()
                words.append(f"{argument.name}={text}" if keyed else text)
        return " ".join(words)
