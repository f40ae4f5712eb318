"""Shortest derivations through given alternatives, in which each terminal knows where it is written."""

import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gecnn.grammar.acceptance import Choice
from gecnn.grammar.analysis import cheapest
from gecnn.grammar.mapping import MAX_EXPANSIONS
from gecnn.grammar.rules import Grammar

MAX_SYMBOLS = 50_000  # in all the examples of one call

Use = tuple[int, int, int]  # a rule, an alternative, and a place in that


class Leaf(NamedTuple):
    text: str
    choice: Choice
    line: int


class Example(NamedTuple):
    leaves: list[Leaf]
    expansions: list[tuple[Choice, int]]  # in preorder, each with the number of leaves before it


def examples(grammar: Grammar, choices: Sequence[Choice]) -> Iterator[Example]:
    """One for each alternative that is in no earlier example and that a genome can reach."""
    shortest = cheapest(grammar, lambda _: 1)
    routes = _routes(grammar, {rule: size for rule, (size, _) in shortest.items()})
    shown: set[Choice] = set()
    symbols = 0
    for rule, choice in choices:
        if (rule, choice) in shown or rule not in routes or symbols > MAX_SYMBOLS:
            continue
        children = [s for s in grammar.rules[rule].alternatives[choice] if isinstance(s, int)]
        if routes[rule][0] + 1 + sum(shortest[child][0] for child in children) > MAX_EXPANSIONS:
            continue
        path = [(rule, choice, -1)]
        while use := routes[path[-1][0]][1]:
            path.append(use)
        example = Example([], [])
        stack: list[Leaf | tuple[int, bool]] = [(0, True)]  # a rule, and whether it is on the path
        while stack:
            if isinstance(top := stack.pop(), Leaf):
                example.leaves.append(top)
                continue
            owner, taken, onward = path.pop() if top[1] else (top[0], shortest[top[0]][1], -1)
            example.expansions.append(((owner, taken), len(example.leaves)))
            for place, symbol in reversed(list(enumerate(grammar.rules[owner].alternatives[taken]))):
                if isinstance(symbol, str):
                    stack.append(Leaf(symbol, (owner, taken), grammar.rules[owner].line_of(taken, place)))
                else:
                    stack.append((symbol, place == onward))
        shown.update(taken for taken, _ in example.expansions)
        symbols += len(example.leaves) + len(example.expansions)
        yield example


def _routes(grammar: Grammar, fewest: dict[int, int]) -> dict[int, tuple[int, Use | tuple[()]]]:
    """For each rule, the fewest expansions outside it, and the use of it that has them."""
    routes: dict[int, tuple[int, Use | tuple[()]]] = {}
    heap: list[tuple[int, int, Use | tuple[()]]] = [(0, 0, ())]
    while heap:
        outside, rule, use = heapq.heappop(heap)
        if rule not in routes:
            routes[rule] = outside, use
            for choice, alternative in enumerate(grammar.rules[rule].alternatives):
                children = [(place, s) for place, s in enumerate(alternative) if isinstance(s, int)]
                total = outside + 1 + sum(fewest[child] for _, child in children)
                for place, child in children:
                    heapq.heappush(heap, (total - fewest[child], child, (rule, choice, place)))
    return routes
