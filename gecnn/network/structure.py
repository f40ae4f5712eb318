"""Finds the alternatives of a grammar whose layers are in an impossible order in every derivation."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from gecnn.grammar.acceptance import Choice, idle_alternatives
from gecnn.grammar.analysis import count_derivations, reach, used_rules
from gecnn.grammar.examples import Example, examples
from gecnn.grammar.faults import Fault, never_well_formed
from gecnn.grammar.rules import Grammar
from gecnn.network.blocks import MAX_NESTING
from gecnn.network.layers import BLOCKS
from gecnn.network.reading import NAMES, WORD

NO_BLOCK = "End has no block to end"
NO_END = "a block lacks its End"
NO_HEAD = "a network needs a Dense layer at its end, after every block, which gives the classes"
SOME, MANY = "some block", "any number of blocks"  # what a state has forgotten


class _Place(NamedTuple):
    blocks: tuple[str, ...] = ()  # those that are open
    headed: bool = False  # by a Dense layer after every block so far
    first: bool = False


def _advance(place: _Place, kind: str) -> _Place | str:
    """The place after a layer, or why the layer cannot come."""
    if kind in BLOCKS:
        if len(place.blocks) == MAX_NESTING:
            return f"blocks are nested past the limit of {MAX_NESTING} levels"
        return _Place((*place.blocks, "Parallel" if kind == "Parallel" else "Residual"))
    if kind == "End":
        return _Place(place.blocks[:-1]) if place.blocks else NO_BLOCK
    if kind == "Branch" and place.blocks[-1:] in ((), ("Residual",)):
        return "Branch is not directly inside a Parallel"
    if kind == "Whitening" and not place.first and not place.blocks:
        return "Whitening is not first, though its filters are computed from the images"
    return _Place(place.blocks, not place.blocks and (place.headed or kind == "Dense"))


class _Nester:
    """An automaton over kinds of layer. It remembers the innermost block, and may count those around it."""

    def __init__(self, counting: bool) -> None:
        self.counting = counting

    def starts(self) -> Iterable[_Place]:
        return (_Place(first=True),)

    def step(self, state: _Place, terminal: str) -> Sequence[_Place]:
        if isinstance(place := _advance(state, terminal), str):
            return ()
        if terminal == "End" and state.blocks == (MANY,):
            return place, state
        outer = place.blocks[:-1]
        forgotten = (SOME,) * len(outer) if self.counting else (MANY,) * bool(outer)
        return (place._replace(blocks=forgotten + place.blocks[-1:]),)

    def settle(self, state: _Place) -> Iterable[_Place]:
        return (state,)

    def ends(self, state: _Place) -> bool:
        return state.headed

    def counts(self, state: _Place) -> bool:
        return True


@cache
def kinds_in(terminal: str) -> tuple[str, ...]:
    """The layers that it names, without Activation, which may be a key."""
    words = WORD.findall(terminal.casefold())
    return tuple(NAMES[word].name for word in words if word in NAMES and word != "activation")


def misplaced_layers(grammar: Grammar) -> list[Fault]:
    kinds = grammar.respelt(kinds_in)
    unbalanced = {
        (rule, choice): surplus
        for rule in sorted(reach([0], used_rules(grammar)))
        for choice, alternative in enumerate(kinds.rules[rule].alternatives)
        if (surplus := sum((symbol in BLOCKS) - (symbol == "End") for symbol in alternative))
    }
    if len({surplus > 0 for surplus in unbalanced.values()}) == 1:  # so nothing can make up for them
        return [_unbalanced(grammar, choice, surplus) for choice, surplus in unbalanced.items()]
    # Counting is costly in a recursion, and there it tells nothing if each alternative ends its own blocks.
    idle = idle_alternatives(kinds, _Nester(bool(unbalanced) or count_derivations(grammar) is not None))
    suspects = set(idle)
    faults = (_blame(grammar, example, suspects, unbalanced) for example in examples(grammar, idle))
    return [fault for fault in faults if fault]


def _unbalanced(grammar: Grammar, choice: Choice, surplus: int) -> Fault:
    rule, wanted = grammar.rules[choice[0]], BLOCKS if surplus > 0 else ("End",)
    found = [
        (rule.line_of(choice[1], place), kind)
        for place, symbol in enumerate(rule.alternatives[choice[1]])
        for kind in (kinds_in(symbol) if isinstance(symbol, str) else ())
        if kind in wanted
    ]
    if surplus < 0:
        return never_well_formed(grammar, choice[0], found[-1][0], NO_BLOCK)
    names = " or ".join(dict.fromkeys(kind for _, kind in found))
    return never_well_formed(grammar, choice[0], found[0][0], f"{names} lacks its End")


def _blame(
    grammar: Grammar, example: Example, suspects: set[Choice], unbalanced: dict[Choice, int]
) -> Fault | None:
    """The suspect that writes the misplaced layer, or else the outermost."""
    involved = [choice for choice, _ in example.expansions if choice in suspects]
    place, writer = _Place(first=True), None
    layers = [(leaf, kind) for leaf in example.leaves for kind in kinds_in(leaf.text)]
    for leaf, kind in layers:
        if isinstance(after := _advance(place, kind), str):
            cause, writer = after, leaf
            break
        place = after
    else:
        if place.headed:
            return None
        cause = NO_END if place.blocks else NO_HEAD
    for choice in involved:
        if (surplus := unbalanced.get(choice)) and cause == (NO_END if surplus > 0 else NO_BLOCK):
            return _unbalanced(grammar, choice, surplus)
    if writer and writer.choice in suspects:
        return never_well_formed(grammar, writer.choice[0], writer.line, cause)
    rule, taken = involved[0]
    return never_well_formed(grammar, rule, grammar.rules[rule].line_of(taken), cause)
