"""What a network computes, apart from how it is written."""

from collections.abc import Hashable, Iterable

from gecnn.network.assembly import Network, Node, walk
from gecnn.network.layers import POOLINGS, pooled


def essence(network: Network) -> tuple[Hashable, ...]:
    """One item for each layer or block that does anything. Networks with equal essences are one function."""
    return _steps(network.nodes)


def idle_layers(network: Network) -> int:
    return sum(not node.branches and not _step(node) for _, node in walk(network.nodes))


def _steps(nodes: Iterable[Node]) -> tuple[Hashable, ...]:
    return tuple(step for step in map(_step, nodes) if step)


def _step(node: Node) -> Hashable:
    kind, values = node.layer.kind, node.layer.values
    if (kind == "Dropout" and not values["rate"]) or (
        kind == "Activation" and values["activation"] == "linear"
    ):
        return None
    if kind not in POOLINGS:
        return kind, *values.values(), *map(_steps, node.branches)
    # A pooling is the cells at which its windows meet, whatever size and padding put them there.
    edges = []
    for side, window in zip(node.input, values["pool_size"], strict=False):
        count, before = pooled(side, window, values["padding"])
        edges.append(tuple(min(place * window - before, side) for place in range(1, count + 1)))
    idle = all(len(ends) == side for ends, side in zip(edges, node.input, strict=False))
    return None if idle else (kind, *edges)
