"""Recognises networks that compute the same function but are written differently."""

from collections.abc import Hashable, Iterable

from gecnn.network.assembly import Network, Node, walk
from gecnn.network.layers import POOLINGS, pooled


def functional_key(network: Network) -> tuple[Hashable, ...]:
    """One item for each layer or block that does anything. Equal keys mean the same function and training."""
    return *_keys(network.nodes), *network.training.items()


def count_no_op_layers(network: Network) -> int:
    return sum(not node.branches and not _key(node) for _, node in walk(network.nodes))


def _keys(nodes: Iterable[Node]) -> tuple[Hashable, ...]:
    return tuple(key for key in map(_key, nodes) if key)


def _key(node: Node) -> Hashable:
    kind, values = node.layer.kind, node.layer.values
    if (kind == "Dropout" and not values["rate"]) or (
        kind == "Activation" and values["activation"] == "linear"
    ):
        return None
    if kind not in POOLINGS:
        return kind, *values.values(), *map(_keys, node.branches)
    # A pooling is defined by the edges of its windows, which different sizes and paddings can share.
    edges = []
    for side, window in zip(node.input, values["pool_size"], strict=False):
        count, before = pooled(side, window, values["padding"])
        edges.append(tuple(min(place * window - before, side) for place in range(1, count + 1)))
    is_identity = all(len(ends) == side for ends, side in zip(edges, node.input, strict=False))
    return None if is_identity else (kind, *edges)
