"""Nests a list of layers by the words that open, divide and end its blocks."""

from collections.abc import Sequence
from typing import NamedTuple

from gecnn.errors import InputError
from gecnn.network.layers import BLOCKS, Layer

MAX_NESTING = 32
STRUCTURE = {*BLOCKS, "Branch", "End"}


class Item(NamedTuple):
    number: int  # in the list, from 1
    layer: Layer
    branches: Sequence[list["Item"]] = ()  # of a block

    def __str__(self) -> str:
        return f"layer {self.number}, {self.layer.text},"


def nest(layers: Sequence[Layer]) -> list[Item]:
    top: list[Item] = []
    items = top
    blocks: list[Item] = []  # those that are open
    for number, layer in enumerate(layers, 1):
        if layer.kind not in STRUCTURE:
            items.append(Item(number, layer))
            continue
        if layer.kind == "End":
            if not blocks:
                raise InputError(f"layer {number}, End, has no block to end")
            blocks.pop()
        elif layer.kind == "Branch":
            if not blocks or blocks[-1].layer.kind != "Parallel":
                raise InputError(f"layer {number}, Branch, is not directly inside a Parallel")
            blocks[-1].branches.append([])  # type: ignore[attr-defined]
        else:
            items.append(Item(number, layer, [[]]))
            blocks.append(items[-1])
            if len(blocks) > MAX_NESTING:
                raise InputError(f"blocks are nested past the limit of {MAX_NESTING} levels")
        items = blocks[-1].branches[-1] if blocks else top
    if blocks:
        raise InputError(f"{blocks[-1]} lacks its End")
    return top
