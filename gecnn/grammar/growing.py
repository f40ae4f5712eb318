"""Grows derivations: at random to a given depth, or all of them in order of size."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from random import Random

from gecnn.grammar.analysis import reach, used_rules
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome
from gecnn.grammar.rules import Grammar
from gecnn.grammar.trees import Forest

LIST_SHARE = 4  # how much more of the depth goes into the rest of a list than into one of its items


class Grower(Forest):
    """Even choices rarely give a long list and often an endless one, so recursion is counted out."""

    def __init__(self, grammar: Grammar) -> None:
        super().__init__(grammar)
        self.deepening: list[list[int]] = []  # the alternatives that take a recursion one step further
        self.closing: list[list[int]] = []  # the others, which always come to an end
        self.filling: list[list[int]] = []  # those of them that are not empty, where there are any
        for rule, choices in enumerate(self.children):
            deepens = [any(self._leads_back(rule, child) for child in children) for children in choices]
            closing = [choice for choice, deep in enumerate(deepens) if not deep]
            self.deepening.append([choice for choice, deep in enumerate(deepens) if deep])
            self.closing.append(closing)
            self.filling.append([c for c in closing if grammar.rules[rule].alternatives[c]] or closing)
        users = defaultdict(list)
        for rule, used in used_rules(grammar).items():
            for child in used:
                users[child].append(rule)
        self.unbounded = reach((rule for rule, choices in enumerate(self.deepening) if choices), users)

    def _leads_back(self, rule: int, child: int) -> bool:
        return self.cycles[child] == self.cycles[rule] and self.fewest[child] >= self.fewest[rule]

    def grow(
        self, root: int, depth: int, rng: Random, spare: dict[int, list[Genome]] | None = None
    ) -> Genome:
        """A subtree with at most `depth` steps of recursion. It takes `spare` subtrees where they fit.

        One that passes the limit on expansions is cut off there, which leaves its genome unmapped.
        """
        codons: list[int] = []
        stack = [(root, depth, self.closing)]
        while stack and len(codons) <= MAX_EXPANSIONS:
            rule, depth, options = stack.pop()
            if spare and spare.get(rule):
                codons += spare[rule].pop(0)
                continue
            if depth and self.deepening[rule]:
                choice, depth, options = rng.choice(self.deepening[rule]), depth - 1, self.filling
            else:
                choice, options = rng.choice(options[rule]), self.closing
            codons.append(choice)
            if children := self.children[rule][choice]:
                depths = self._share(depth, rule, children, rng)
                stack += [(c, d, options if self.recursive[c] else self.closing) for c, d in depths][::-1]
        return tuple(codons)

    def _share(self, depth: int, rule: int, children: tuple[int, ...], rng: Random) -> list[tuple[int, int]]:
        depths = [0] * len(children)
        if depth and (places := [p for p, child in enumerate(children) if child in self.unbounded]):
            weights = [(1 - rng.random()) * (LIST_SHARE if children[p] == rule else 1) for p in places]
            for place in rng.choices(places, weights, k=depth):
                depths[place] += 1
        return list(zip(children, depths, strict=True))

    def shortest_first(self) -> Iterator[Genome]:
        """Every derivation within the limit on expansions, once."""
        # Each rule's alternatives as (expansions beyond the rule's fewest, choice), the cheapest first.
        extras = [
            sorted(
                (1 + sum(map(self.fewest.__getitem__, c)) - self.fewest[rule], n) for n, c in enumerate(cs)
            )
            for rule, cs in enumerate(self.children)
        ]
        # (size if finished most cheaply, the longest first, codons, rank of the next choice, open rules)
        heap: list[tuple[int, int, Genome, int, tuple[int, ...]]] = [(self.fewest[0], 0, (), 0, (0,))]
        while heap and heap[0][0] <= MAX_EXPANSIONS:
            size, length, codons, rank, rules = heapq.heappop(heap)
            options = extras[rules[0]]
            extra, choice = options[rank]
            if rank + 1 < len(options):
                heapq.heappush(heap, (size - extra + options[rank + 1][0], length, codons, rank + 1, rules))
            if rest := self.children[rules[0]][choice] + rules[1:]:
                heapq.heappush(heap, (size, length - 1, (*codons, choice), 0, rest))
            else:
                yield (*codons, choice)
