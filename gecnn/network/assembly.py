"""Fits layers to the data: a network with its shapes, costs and canonical text."""

from collections.abc import Iterable
from dataclasses import dataclass

from gecnn.errors import InputError
from gecnn.network.layers import KINDS, Layer, Shape
from gecnn.network.reading import read_layers


@dataclass(frozen=True)
class Network:
    input: Shape
    layers: tuple[Layer, ...]
    shapes: tuple[Shape, ...]  # each layer's output
    parameters: int
    flops: int

    @property
    def text(self) -> str:
        return canonical_text(self.layers)


class BadShape(InputError):
    """The layers are well formed, but one of them does not fit its input."""

    def __init__(self, message: str, layers: tuple[Layer, ...]) -> None:
        super().__init__(message)
        self.layers = layers


def canonical_text(layers: Iterable[Layer]) -> str:
    """The one spelling of a network. Training seeds derive from it, so it must never change."""
    return ", ".join(layer.text for layer in layers)


def assemble(tokens: Iterable[str], image: Shape, classes: int) -> Network:
    """The network that the tokens describe. Its last Dense gets one unit per class."""
    layers = read_layers(tokens)
    last = max((place for place, layer in enumerate(layers) if layer.kind == "Dense"), default=None)
    if last is None:
        raise InputError("a network needs a Dense layer at its end, which gives the classes")
    layers = (*layers[:last], Layer("Dense", {**layers[last].values, "units": classes}), *layers[last + 1 :])
    shapes, parameters, flops = [image], 0, 0
    for number, layer in enumerate(layers, 1):
        kind, shape = KINDS[layer.kind], shapes[-1]
        if (kind.needs_image and len(shape) < 3) or min((out := kind.measure(layer.values, shape)).shape) < 1:
            size = "x".join(map(str, shape))
            raise BadShape(f"layer {number}, {layer.text}, does not fit its input of {size}", layers)
        shapes.append(out.shape)
        parameters += out.parameters
        flops += out.flops
    return Network(image, layers, tuple(shapes[1:]), parameters, flops)
