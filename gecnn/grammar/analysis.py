"""Static analysis of a grammar: shortest derivations, reachability, recursion and size."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from gecnn.grammar.mapping import MAX_EXPANSIONS
from gecnn.grammar.rules import Alternative, Grammar, Rule

Node = TypeVar("Node")
NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def min_cost_derivations(grammar: Grammar, cost: Callable[[Alternative], int]) -> dict[int, tuple[int, int]]:
    """The least total cost of each rule's derivations, and the alternative that has it.

    A rule that never ends is left out.
    """
    # Knuth's generalisation of Dijkstra's algorithm: an alternative is ready once all its rules are.
    needs = [
        (cost(alternative), index, choice, [symbol for symbol in alternative if isinstance(symbol, int)])
        for index, rule in enumerate(grammar.rules)
        for choice, alternative in enumerate(rule.alternatives)
    ]
    users = defaultdict(list)
    for number, (*_, children) in enumerate(needs):
        for child in children:
            users[child].append(number)
    waiting = [len(children) for *_, children in needs]
    ready = sorted((own, index, choice) for own, index, choice, children in needs if not children)
    least: dict[int, tuple[int, int]] = {}
    while ready:
        total, index, choice = heapq.heappop(ready)
        if index in least:
            continue
        least[index] = total, choice
        for number in users[index]:
            waiting[number] -= 1
            if not waiting[number]:
                own, owner, choice, children = needs[number]
                heapq.heappush(ready, (own + sum(least[child][0] for child in children), owner, choice))
    return least


def min_expansions(grammar: Grammar) -> dict[int, int]:
    """The expansions in each rule's shortest derivation. A rule that never ends is left out."""
    return {index: total for index, (total, _) in min_cost_derivations(grammar, lambda _: 1).items()}


def rule_graph(grammar: Grammar) -> dict[int, list[int]]:
    """The rules that each rule's alternatives name."""
    return {
        index: sorted({s for alternative in rule.alternatives for s in alternative if isinstance(s, int)})
        for index, rule in enumerate(grammar.rules)
    }


def reachable(starts: Iterable[Node], edges: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """The nodes that are reachable from `starts`, including those."""
    visited, stack = set(), list(starts)
    while stack:
        if (node := stack.pop()) not in visited:
            visited.add(node)
            stack += edges.get(node, ())
    return visited


def count_derivations(grammar: Grammar) -> int | None:
    """How many derivations there are, or None if the limit on expansions cuts some off."""
    uses = rule_graph(grammar)
    try:
        order = list(TopologicalSorter({index: uses[index] for index in reachable([0], uses)}).static_order())
    except CycleError:
        return None
    counts: dict[int, int] = {}
    longest: dict[int, int] = {}
    for index in order:
        choices = [[s for s in choice if isinstance(s, int)] for choice in grammar.rules[index].alternatives]
        longest[index] = 1 + max(sum(longest[child] for child in children) for children in choices)
        if longest[index] > MAX_EXPANSIONS:  # which also keeps the counts small enough to compute
            return None
        counts[index] = sum(math.prod(counts[child] for child in children) for children in choices)
    return counts[0]


def strongly_connected_components(grammar: Grammar) -> list[int]:
    """A label for each rule. Two rules share one if each can lead to the other."""
    from scipy.sparse import coo_array, csgraph  # slow to import, and `decode` does not need it

    edges = [(rule, child) for rule, children in rule_graph(grammar).items() for child in (rule, *children)]
    matrix = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))))
    return list(map(int, csgraph.connected_components(matrix, connection="strong")[1]))


def numeric_order(rule: Rule) -> tuple[int, ...]:
    """The alternatives' indices in ascending order. Empty unless they differ only in their numbers."""
    if any(isinstance(symbol, int) for alternative in rule.alternatives for symbol in alternative):
        return ()
    texts = [" ".join(map(str, alternative)) for alternative in rule.alternatives]
    if len(set(texts)) < 2 or len({NUMBER.sub("0", text) for text in texts}) > 1:
        return ()
    return tuple(sorted(range(len(texts)), key=lambda choice: [*map(float, NUMBER.findall(texts[choice]))]))
