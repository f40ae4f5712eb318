"""What a network computes, apart from how it is written."""

from collections.abc import Hashable

from gecnn.network.assembly import Network
from gecnn.network.layers import Layer, Shape, pooled


def essence(network: Network) -> tuple[Hashable, ...]:
    """One item for each layer that does anything. Networks with equal essences are one function."""
    steps = map(_step, network.layers, (network.input, *network.shapes))
    return tuple(step for step in steps if step)


def _step(layer: Layer, input: Shape) -> Hashable:
    if layer.kind == "Dropout" and not layer.values["rate"]:
        return None
    if "pool_size" not in layer.values:
        return layer.kind, *layer.values.values()
    # A pooling is the cells at which its windows meet, whatever size and padding put them there.
    edges = []
    for side, window in zip(input, layer.values["pool_size"], strict=False):
        count, before = pooled(side, window, layer.values["padding"])
        edges.append(tuple(min(place * window - before, side) for place in range(1, count + 1)))
    idle = all(len(ends) == side for ends, side in zip(edges, input, strict=False))
    return None if idle else (layer.kind, *edges)
