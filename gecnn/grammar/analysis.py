"""What follows from a grammar's rules alone."""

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


def cheapest(grammar: Grammar, cost: Callable[[Alternative], int]) -> dict[int, tuple[int, int]]:
    """The least total cost of each rule's derivations, and the alternative that has it.

    A rule that never ends is left out.
    """
    # Knuth's generalisation of Dijkstra's algorithm: an alternative is ready once all its rules are.
    needs = [
        (cost(alternative), place, choice, [symbol for symbol in alternative if isinstance(symbol, int)])
        for place, rule in enumerate(grammar.rules)
        for choice, alternative in enumerate(rule.alternatives)
    ]
    users = defaultdict(list)
    for number, (*_, children) in enumerate(needs):
        for child in children:
            users[child].append(number)
    waiting = [len(children) for *_, children in needs]
    ready = sorted((own, place, choice) for own, place, choice, children in needs if not children)
    least: dict[int, tuple[int, int]] = {}
    while ready:
        total, place, choice = heapq.heappop(ready)
        if place in least:
            continue
        least[place] = total, choice
        for number in users[place]:
            waiting[number] -= 1
            if not waiting[number]:
                own, owner, choice, children = needs[number]
                heapq.heappush(ready, (own + sum(least[child][0] for child in children), owner, choice))
    return least


def fewest_expansions(grammar: Grammar) -> dict[int, int]:
    """The expansions in each rule's shortest derivation. A rule that never ends is left out."""
    return {place: total for place, (total, _) in cheapest(grammar, lambda _: 1).items()}


def used_rules(grammar: Grammar) -> dict[int, list[int]]:
    """The rules that each rule's alternatives name."""
    return {
        place: sorted({s for alternative in rule.alternatives for s in alternative if isinstance(s, int)})
        for place, rule in enumerate(grammar.rules)
    }


def reach(starts: Iterable[Node], edges: Mapping[Node, Iterable[Node]]) -> set[Node]:
    """The starts, and all to which edges lead from them."""
    met, stack = set(), list(starts)
    while stack:
        if (place := stack.pop()) not in met:
            met.add(place)
            stack += edges.get(place, ())
    return met


def count_derivations(grammar: Grammar) -> int | None:
    """How many derivations there are, or None if the limit on expansions cuts some off."""
    uses = used_rules(grammar)
    try:
        order = list(TopologicalSorter({place: uses[place] for place in reach([0], uses)}).static_order())
    except CycleError:
        return None
    counts: dict[int, int] = {}
    longest: dict[int, int] = {}
    for place in order:
        choices = [[s for s in choice if isinstance(s, int)] for choice in grammar.rules[place].alternatives]
        longest[place] = 1 + max(sum(longest[child] for child in children) for children in choices)
        if longest[place] > MAX_EXPANSIONS:  # which also keeps the counts small enough to compute
            return None
        counts[place] = sum(math.prod(counts[child] for child in children) for children in choices)
    return counts[0]


def cycles(grammar: Grammar) -> list[int]:
    """A label for each rule. Two rules share one if each can lead to the other."""
    # Kosaraju's algorithm, with stacks of its own, since a chain of rules may be deeper than Python's.
    children = used_rules(grammar)
    users = defaultdict(list)
    finished, met, stack = [], set(), [(place, False) for place in range(len(children))]
    while stack:
        place, done = stack.pop()
        if done:
            finished.append(place)
        elif place not in met:
            met.add(place)
            stack.append((place, True))
            for child in children[place]:
                users[child].append(place)
                stack.append((child, False))
    labels: dict[int, int] = {}
    for root in reversed(finished):
        reached = [root]
        while reached:
            if (place := reached.pop()) not in labels:
                labels[place] = root
                reached += users[place]
    return [labels[place] for place in range(len(children))]


def ascending(rule: Rule) -> tuple[int, ...]:
    """The alternatives from the least to the greatest, if they differ in their numbers alone; else none."""
    if any(isinstance(symbol, int) for alternative in rule.alternatives for symbol in alternative):
        return ()
    texts = [" ".join(map(str, alternative)) for alternative in rule.alternatives]
    if len(set(texts)) < 2 or len({NUMBER.sub("0", text) for text in texts}) > 1:
        return ()
    return tuple(sorted(range(len(texts)), key=lambda choice: [*map(float, NUMBER.findall(texts[choice]))]))
