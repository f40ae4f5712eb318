"""A network as a Keras model."""

import math
from collections.abc import Iterable

import keras
from keras import KerasTensor, layers

from gecnn.network.assembly import Network, Node
from gecnn.network.layers import squeezed

WEIGHTED = "Conv2D", "DepthwiseConv2D", "SeparableConv2D", "Dense"


def _layer(node: Node, input: KerasTensor) -> KerasTensor:
    kind, values = node.layer.kind, node.layer.values
    if node.branches:
        join = layers.Concatenate if values.get("join") == "concat" else layers.Add
        return join()([_chain(branch, input) for branch in node.branches])
    if kind == "Whitening":
        return layers.Conv2D(node.output[2], **values, use_bias=False, trainable=False)(input)
    if kind == "SqueezeExcitation":
        means = layers.GlobalAveragePooling2D(keepdims=True)(input)
        hidden = layers.Dense(squeezed(values, node.input), "relu")(means)
        return layers.Multiply()([input, layers.Dense(node.input[2], "sigmoid")(hidden)])
    if kind == "Dense" and len(node.input) > 1:
        input = layers.Flatten()(input)
    return getattr(layers, kind)(**values, **{"use_bias": node.biased} if kind in WEIGHTED else {})(input)


def _chain(nodes: Iterable[Node], tensor: KerasTensor) -> KerasTensor:
    for node in nodes:
        tensor = _layer(node, tensor)
        assert tensor.shape[1:] == node.output, f"{node.layer.text} gives {tensor.shape} in Keras"
    return tensor


def translate(network: Network, half: bool) -> keras.Model:
    keras.config.set_dtype_policy("mixed_bfloat16" if half else "float32")
    images = keras.Input(network.input)
    model = keras.Model(images, _chain(network.nodes, images))
    parameters = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    assert parameters == network.parameters, f"{network.text} has {parameters} parameters in Keras"
    return model
