"""Shape inference: turns layers into a network with its shapes, costs and canonical text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from gecnn.errors import InputError
from gecnn.network.arguments import FULL
from gecnn.network.blocks import Item, nest
from gecnn.network.layers import LAYER_SPECS, POOLINGS, Layer, Shape, Values, pooled, shape_text
from gecnn.network.reading import read_layers
from gecnn.network.training_settings import AUTO, IMAGE_SIZE, TRAINING

MAX_LAYERS = 2000  # with repeats written out
TOO_MANY_LAYERS = f"with its repeats written out, it passes the limit of {MAX_LAYERS:,} layers"
MAX_WIDTH = 999_999  # as for a number that is written; multiples and concatenations could grow without end
MAX_PATCH = 1024  # values in a patch that is whitened


class Node(NamedTuple):
    """A layer with its shapes and costs. Multiples such as 2x are resolved."""

    layer: Layer
    input: Shape
    output: Shape
    parameters: int = 0
    flops: int = 0
    branches: tuple[tuple["Node", ...], ...] = ()  # a Residual's are its body and its shortcut
    biased: bool = True


def walk(nodes: Iterable[Node], level: int = 0) -> Iterator[tuple[int, Node]]:
    """Each node, before those inside it, with the number of blocks around it."""
    for node in nodes:
        yield level, node
        for branch in node.branches:
            yield from walk(branch, level + 1)


def _depth(nodes: Iterable[Node]) -> int:
    return sum(max(map(_depth, node.branches)) if node.branches else 1 for node in nodes)


@dataclass(frozen=True)
class Network:
    input: Shape
    layers: tuple[Layer, ...]  # as written, and then the training settings if there are any
    nodes: tuple[Node, ...]  # as computed: nested, with repeats written out
    parameters: int
    flops: int

    @cached_property
    def text(self) -> str:
        return canonical_text(self.layers)

    @property
    def training(self) -> Values:
        return stated_settings(self.layers)

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(node.output for node in self.nodes)

    @property
    def depth(self) -> int:
        """The layers on the longest path."""
        return _depth(self.nodes)

    @property
    def head(self) -> int:
        """The index in `nodes` of the classifier head, the last Dense layer."""
        return max(place for place, node in enumerate(self.nodes) if node.layer.kind == "Dense")


class BadShape(InputError):
    """The layers are well formed, but one of them does not fit its input."""

    def __init__(self, message: str, layers: tuple[Layer, ...]) -> None:
        super().__init__(message)
        self.layers = layers


def canonical_text(layers: Iterable[Layer]) -> str:
    """The one spelling of a network. Training seeds derive from it, so it must never change."""
    return ", ".join([layer.text for layer in layers])


def stated_settings(layers: Sequence[Layer]) -> Values:
    return layers[-1].stated if layers and layers[-1].kind == TRAINING else {}


def assemble(tokens: Iterable[str], image: Shape, classes: int, fixed: Collection[str] = ()) -> Network:
    """The network that the tokens describe. Its last Dense gets one unit per class, and no activation.

    The `fixed` training settings are left out, and so is a Resizing that would change nothing.
    """
    layers = read_layers(tokens)
    training: tuple[Layer, ...] = ()
    if settings := stated_settings(layers):
        free = layers[-1].with_values(**{name: AUTO for name in settings if name in fixed})
        layers, training = layers[:-1], (free,) if free.stated else ()
    if layers and layers[0].kind == "Resizing":
        layers = layers[IMAGE_SIZE in fixed or layers[0].values["side"] >= max(image[:2]) :]
    last = next((place for place in reversed(range(len(layers))) if layers[place].kind == "Dense"), None)
    if last is None:
        raise InputError("a network needs a Dense layer at its end, which gives the classes")
    after = (layer for layer in layers[last + 1 :] if layer.kind != "Activation")
    layers = (*layers[:last], *_head(classes), *after)
    items = nest(layers)
    if any(layer.kind == "End" for layer in layers[last:]):
        raise InputError("the last Dense layer gives the classes, so it must come after every block")
    layers += training
    nodes = _ShapeInference(layers).infer(items, image)
    return Network(image, layers, nodes, sum(n.parameters for n in nodes), sum(n.flops for n in nodes))


@cache
def _head(classes: int) -> tuple[Layer, ...]:
    return read_layers([f"Dense {classes}"])


class _ShapeInference:
    def __init__(self, layers: tuple[Layer, ...]) -> None:
        self.layers, self.count = layers, 0

    def infer(self, items: Sequence[Item], shape: Shape, base: int = 0) -> tuple[Node, ...]:
        """`base` is what a width of 1x stands for: the channels that enter the innermost block."""
        nodes: list[Node] = []
        self._extend(nodes, items, shape, base)
        return tuple(nodes)

    def _extend(self, nodes: list[Node], items: Sequence[Item], shape: Shape, base: int) -> Shape:
        self.count += len(items) or 1
        if self.count > MAX_LAYERS:
            raise InputError(TOO_MANY_LAYERS)
        for item in items:
            number, layer, branches = item
            if not branches:
                if layer.kind == "BatchNormalization":
                    _drop_bias(nodes)
                elif layer.kind == "Resizing" and number > 1:
                    raise InputError(f"{item} is not first, though it changes the size of the input")
                elif layer.kind == "Whitening" and number > 1 + (self.layers[0].kind == "Resizing"):
                    raise InputError(f"{item} is not first, though its filters are computed from the images")
                if not (node := _node(layer, shape, base)):
                    raise self._bad_shape(item, shape)
            elif layer.kind in ("Repeat", "RepeatUntil"):
                shape = self._repeat(nodes, item, shape, base)
                continue
            else:
                node = self._block(item, shape)
            nodes.append(node)
            shape = node.output
        return shape

    def _repeat(self, nodes: list[Node], item: Item, shape: Shape, base: int) -> Shape:
        values, (body,) = item.layer.values, item.branches
        for _ in range(values.get("times", 0)):
            shape = self._extend(nodes, body, shape, base)
        while "side" in values and (len(shape) < 3 or max(shape[:2]) > values["side"]):
            before, shape = shape, self._extend(nodes, body, shape, base)
            if len(shape) < 3 or shape[:2] == before[:2]:
                raise self._bad_shape(item, before, "does not shrink")
        return shape

    def _bad_shape(self, item: Item, shape: Shape, verb: str = "does not fit") -> BadShape:
        return BadShape(f"{item} {verb} its input of {shape_text(shape)}", self.layers)

    def _block(self, item: Item, shape: Shape) -> Node:
        branches = [self.infer(branch, shape, shape[-1]) for branch in item.branches]
        outputs = [branch[-1].output if branch else shape for branch in branches]
        output, concatenates = outputs[0], item.layer.values.get("join") == "concat"
        if item.layer.kind == "Residual":
            branches.append(self._shortcut(item, shape, output))
        elif len({other[:-1] if concatenates else other for other in outputs}) > 1:
            raise BadShape(f"{item} cannot join {' and '.join(map(shape_text, outputs))}", self.layers)
        elif concatenates:
            output = *output[:-1], sum(other[-1] for other in outputs)
            if output[-1] > MAX_WIDTH:
                raise BadShape(f"{item} passes the limit of {MAX_WIDTH:,} channels", self.layers)
        inner = [node for branch in branches for node in branch]
        costs = sum(node.parameters for node in inner), sum(node.flops for node in inner)
        return Node(item.layer, shape, output, *costs, tuple(branches))

    def _shortcut(self, item: Item, shape: Shape, output: Shape) -> tuple[Node, ...]:
        """Averages down to the body's size, as ResNet-D does, and then projects to its channels."""
        steps = []
        if shape[:-1] != output[:-1]:
            if len(output) < 3 or not (pooling := _pooling_to(shape, output)):
                raise BadShape(
                    f"{item} has no shortcut from {shape_text(shape)} to {shape_text(output)}", self.layers
                )
            steps.append(pooling)
        if shape[-1] != output[-1]:
            steps += "Conv2D 1x 1" if len(shape) == 3 else "Dense 1x", "BatchNormalization"
        return self.infer([Item(item.number, layer) for layer in read_layers(steps)], shape, output[-1])


def _pooling_to(shape: Shape, output: Shape) -> str | None:
    """The pooling with the smallest window that gives this height and width, if any does."""
    for padding in "same", "valid":
        windows = [
            (side, -(-side // wanted) if padding == "same" else side // (wanted + 1) + 1)
            for side, wanted in zip(shape[:2], output, strict=False)
        ]
        if tuple(pooled(side, size, padding)[0] for side, size in windows) == output[:2]:
            return f"AveragePooling2D {windows[0][1]}x{windows[1][1]} {padding}"
    return None


@lru_cache(maxsize=16384)
def _node(layer: Layer, shape: Shape, base: int) -> Node | None:
    """None if the layer does not fit."""
    if LAYER_SPECS[layer.kind].needs_image and len(shape) < 3:
        return None
    for name in "filters", "units":
        if isinstance(multiple := layer.values.get(name), str):
            layer = layer.with_values(**{name: max(1, round(float(multiple[:-1]) * (base or shape[-1])))})
            if layer.values[name] > MAX_WIDTH:
                return None
    if FULL in (sides := layer.values.get("kernel_size", ())):
        layer = layer.with_values(
            kernel_size=tuple(shape[n] if s == FULL else s for n, s in enumerate(sides))
        )
    output, weights, biases, flops = LAYER_SPECS[layer.kind].infer(layer.values, shape)
    if min(output) < 1 or (layer.kind == "Whitening" and output[2] > 2 * MAX_PATCH):
        return None
    return Node(layer, shape, output, weights + biases, flops)


def _drop_bias(nodes: list[Node]) -> None:
    """Removes the bias that the next layer, a batch normalisation, would cancel, also through poolings."""
    place = len(nodes) - 1
    while place > 0 and nodes[place].layer.kind in POOLINGS:
        place -= 1
    if nodes and nodes[place].layer.values.get("activation") == "linear":
        nodes[place] = _unbiased(nodes[place])


@lru_cache(maxsize=4096)
def _unbiased(node: Node) -> Node:
    biases = LAYER_SPECS[node.layer.kind].infer(node.layer.values, node.input).biases
    return node._replace(parameters=node.parameters - biases, biased=False)
