"""The constructor calls that make a network's torch modules. They can be run, or written out as source."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from gecnn.network.assembly import Network, Node
from gecnn.network.layers import Values, padded, pooled, squeezed
from gecnn.training import custom_modules

USUAL = {
    "stride": (1, 1),
    "dilation": (1, 1),
    "padding": (0, 0),
    "groups": 1,
    "bias": True,
    "ceil_mode": False,
}


class ModuleSpec(NamedTuple):
    module: type[nn.Module]
    arguments: tuple[Any, ...]  # which may be plans too
    options: dict[str, Any]


def _call(module: type[nn.Module], *arguments: object, **options: object) -> ModuleSpec:
    return ModuleSpec(module, arguments, {key: v for key, v in options.items() if v != USUAL.get(key)})


ACTIVATIONS: dict[str, ModuleSpec] = {
    "linear": _call(nn.Identity),
    "relu": _call(nn.ReLU),
    "elu": _call(nn.ELU),
    "selu": _call(nn.SELU),
    "tanh": _call(nn.Tanh),
    "sigmoid": _call(nn.Sigmoid),
    "gelu": _call(nn.GELU),
    "silu": _call(nn.SiLU),
    "softmax": _call(nn.Softmax, 1),
}


def _chain(*plans: ModuleSpec) -> ModuleSpec:
    return _call(nn.Sequential, *plans)


def _activation(values: Values) -> list[ModuleSpec]:
    return [] if values["activation"] == "linear" else [ACTIVATIONS[values["activation"]]]


def _zeros(rows: int, columns: int) -> list[ModuleSpec]:
    sides = columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    return [_call(nn.ZeroPad2d, sides)] if any(sides) else []


def _window(node: Node, filters: int, groups: int, bias: bool) -> list[ModuleSpec]:
    """A convolution pads both sides alike, so only an uneven padding is a module of its own."""
    values, (rows, columns) = node.layer.values, padded(node.layer.values)
    # A stride past the input's side computes the same as that side, and there oneDNN's bfloat16 gradient of
    # the weights is wrong.
    strides = tuple(map(min, values["strides"], node.input))
    convolution = _call(
        nn.Conv2d,
        *(node.input[2], filters, values["kernel_size"]),
        stride=strides,
        padding=(rows // 2, columns // 2),
        dilation=values["dilation_rate"],
        groups=groups,
        bias=bias,
    )
    return [*_zeros(rows % 2, columns % 2), convolution]


def _convolution(node: Node) -> ModuleSpec:
    values = node.layer.values
    window = _window(node, node.output[2], values.get("groups", node.input[2]), node.biased)
    links = *window, *_activation(values)
    # The paper's convolutions are always in a chain, whose place is part of their stored weights' names.
    return _chain(*links) if links[1:] or node.biased else links[0]


def _separable(node: Node) -> ModuleSpec:
    channels, mixing = node.input[2], _call(nn.Conv2d, node.input[2], node.output[2], 1, bias=node.biased)
    return _chain(*_window(node, channels, channels, False), mixing, *_activation(node.layer.values))


def _resizing(node: Node) -> ModuleSpec:
    window = node.input[0] // node.output[0], node.input[1] // node.output[1]
    return _call(custom_modules.Resizing, window, node.output[:2])


def _whitening(node: Node) -> ModuleSpec:
    values = node.layer.values
    return _chain(
        *_zeros(*padded(values)), _call(custom_modules.Whitening, node.input[2], values["kernel_size"])
    )


def _pooling(pool: type[nn.Module], node: Node, **options: bool) -> ModuleSpec:
    # ceil_mode supplies the odd padding cell, after the data.
    window, padding = node.layer.values["pool_size"], node.layer.values["padding"]
    before = tuple(pooled(side, size, padding)[1] for side, size in zip(node.input, window, strict=False))
    overhangs = padding == "same" and any(side % size for side, size in zip(node.input, window, strict=False))
    return _call(pool, window, padding=before, ceil_mode=overhangs, **options)


def _dense(node: Node) -> ModuleSpec:
    dense = _call(custom_modules.Dense, math.prod(node.input), node.output[0], bias=node.biased)
    return _chain(dense, *activation) if (activation := _activation(node.layer.values)) else dense


def _block(node: Node) -> ModuleSpec:
    join = custom_modules.Concatenation if node.layer.values.get("join") == "concat" else custom_modules.Sum
    return _call(
        join, *(_chain(*plans(nodes)) if nodes else ACTIVATIONS["linear"] for nodes in node.branches)
    )


BUILDERS: dict[str, Callable[[Node], ModuleSpec]] = {
    "Conv2D": _convolution,
    "DepthwiseConv2D": _convolution,
    "SeparableConv2D": _separable,
    "Resizing": _resizing,
    "Whitening": _whitening,
    "MaxPooling2D": partial(_pooling, nn.MaxPool2d),
    "AveragePooling2D": partial(_pooling, custom_modules.AveragePooling, count_include_pad=False),
    "GlobalMaxPooling2D": lambda node: _chain(_call(nn.MaxPool2d, node.input[:2]), _call(nn.Flatten)),
    "GlobalAveragePooling2D": lambda _: _chain(_call(nn.AdaptiveAvgPool2d, 1), _call(nn.Flatten)),
    "BatchNormalization": lambda n: _call(nn.BatchNorm2d if n.input[1:] else nn.BatchNorm1d, n.input[-1]),
    "Activation": lambda node: ACTIVATIONS[node.layer.values["activation"]],
    "SqueezeExcitation": lambda n: _call(
        custom_modules.SqueezeExcitation, n.input[2], squeezed(n.layer.values, n.input)
    ),
    "Dropout": lambda node: _call(nn.Dropout, node.layer.values["rate"]),
    "Flatten": lambda _: _call(custom_modules.Flatten),
    "Dense": _dense,
    "Residual": _block,
    "Parallel": _block,
}


def plans(nodes: Iterable[Node]) -> list[ModuleSpec]:
    return [BUILDERS[node.layer.kind](node) for node in nodes]


def plan(network: Network, standardised: bool) -> ModuleSpec:
    """A Sequential with one module per node, after the modern recipe's standardisation if that is wanted."""
    first: list[ModuleSpec] = [_call(custom_modules.Standardise, network.input[2])] if standardised else []
    return _chain(*first, *plans(network.nodes))


def make(plan: ModuleSpec) -> nn.Module:
    return plan.module(*(make(a) if isinstance(a, ModuleSpec) else a for a in plan.arguments), **plan.options)
