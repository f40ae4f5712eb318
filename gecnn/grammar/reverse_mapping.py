"""Reverse mapping: finds a genome that derives given tokens."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import count
from typing import NamedTuple, TypeVar

from gecnn.errors import InputError
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome
from gecnn.grammar.rules import Grammar

State = TypeVar("State", bound=Hashable)
MAX_STEPS = 2_000_000  # an ambiguous grammar takes steps by the cube of the tokens


class _Item(NamedTuple):
    """An alternative that began at `origin` and has reached `state` with `read` of its symbols."""

    rule: int
    choice: int
    read: int
    origin: int
    state: int


def find_genome(
    grammar: Grammar, start: State, step: Callable[[State, str], State | None], ends: Callable[[State], bool]
) -> Genome | None:
    """The shortest genome whose tokens lead a reader from `start` to a state that `ends`.

    This is Earley's parser with a reader's states for positions, since one network has many spellings.
    `step` gives the state after a token, or None if the token cannot come next.
    """
    states, numbers = [start], {start: 0}
    heap: list[tuple[int, int, _Item, Genome]] = []
    order, steps, done = count(), count(), set()
    shortest: dict[_Item, int] = {}
    # These three are by rule and origin.
    prefix_length: dict[tuple[int, int], int] = {}  # the fewest codons that lead there
    waiting: dict[tuple[int, int], list[tuple[_Item, Genome]]] = defaultdict(list)
    completed: dict[tuple[int, int], dict[int, Genome]] = defaultdict(dict)  # and then by the last state

    def push(item: _Item, codons: Genome, more: Genome = ()) -> None:
        if next(steps) > MAX_STEPS:
            raise InputError(f"finding its genome passes the limit of {MAX_STEPS:,} steps; give the genome")
        length = prefix_length[item.rule, item.origin] + len(codons) + len(more)
        if length < shortest.get(item, MAX_EXPANSIONS + 1):
            shortest[item] = length
            heapq.heappush(heap, (length, next(order), item, codons + more))

    def advance(item: _Item, state: int, codons: Genome, more: Genome = ()) -> None:
        push(_Item(item.rule, item.choice, item.read + 1, item.origin, state), codons, more)

    def predict(rule: int, state: int, length: int) -> None:
        if (rule, state) not in prefix_length:
            prefix_length[rule, state] = length
            for choice in range(len(grammar.rules[rule].alternatives)):
                push(_Item(rule, choice, 0, state, state), (choice,))

    predict(0, 0, 0)
    while heap:
        length, _, item, codons = heapq.heappop(heap)
        if item in done:
            continue
        done.add(item)
        alternative = grammar.rules[item.rule].alternatives[item.choice]
        if item.read == len(alternative):
            if item.rule == item.origin == 0 and ends(states[item.state]):
                return codons
            if item.state not in completed[item.rule, item.origin]:
                completed[item.rule, item.origin][item.state] = codons
                for user, before in waiting[item.rule, item.origin]:
                    advance(user, item.state, before, codons)
        elif isinstance(symbol := alternative[item.read], int):
            predict(symbol, item.state, length)
            waiting[symbol, item.state].append((item, codons))
            for state, after in completed[symbol, item.state].items():
                advance(item, state, codons, after)
        elif (following := step(states[item.state], symbol)) is not None:
            if following not in numbers:
                numbers[following] = len(states)
                states.append(following)
            advance(item, numbers[following], codons)
    return None
