"""What follows from a grammar's rules alone."""

import heapq
from collections import defaultdict

from gecnn.grammar.rules import Grammar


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
