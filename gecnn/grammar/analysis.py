"""What follows from a grammar's rules alone."""

import heapq
import re
from collections import defaultdict

from gecnn.grammar.rules import Grammar, Rule

NUMBER = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def fewest_expansions(grammar: Grammar) -> dict[int, int]:
    """The expansions in each rule's shortest derivation. A rule that never ends is left out."""
    # Knuth's generalisation of Dijkstra's algorithm: an alternative is ready once all its rules are.
    needs = [
        (place, [symbol for symbol in alternative if isinstance(symbol, int)])
        for place, rule in enumerate(grammar.rules)
        for alternative in rule.alternatives
    ]
    users = defaultdict(list)
    for number, (_, children) in enumerate(needs):
        for child in children:
            users[child].append(number)
    waiting = [len(children) for _, children in needs]
    ready = sorted({(1, place) for place, children in needs if not children})
    fewest: dict[int, int] = {}
    while ready:
        size, place = heapq.heappop(ready)
        if place in fewest:
            continue
        fewest[place] = size
        for number in users[place]:
            waiting[number] -= 1
            if not waiting[number]:
                owner, children = needs[number]
                heapq.heappush(ready, (1 + sum(fewest[child] for child in children), owner))
    return fewest


def cycles(grammar: Grammar) -> list[int]:
    """A label for each rule. Two rules share one if each can lead to the other."""
    # Kosaraju's algorithm, with stacks of its own, since a chain of rules may be deeper than Python's.
    children = [
        sorted({s for alternative in rule.alternatives for s in alternative if isinstance(s, int)})
        for rule in grammar.rules
    ]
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
