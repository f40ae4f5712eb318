"""Grows derivations: at random to a given depth, or all of them in order of size."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from random import Random

from gecnn.grammar.analysis import reachable, rule_graph
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome
from gecnn.grammar.rules import Grammar
from gecnn.grammar.trees import TreeMapper

TAIL_WEIGHT = 4  # the rest of a list gets this many times more of the depth than one of its items


class Grower(TreeMapper):
    """Grows trees with a set number of recursive steps. Uniform choices would often recurse without end."""

    def __init__(self, grammar: Grammar) -> None:
        super().__init__(grammar)
        self.recursive_choices: list[
            list[int]
        ] = []  # the alternatives that take a recursion one step further
        self.ending_choices: list[list[int]] = []  # the others, which always come to an end
        self.nonempty_choices: list[list[int]] = []  # those of them that are not empty, where there are any
        for rule, choices in enumerate(self.children):
            recurses = [any(self._recurses(rule, child) for child in children) for children in choices]
            ending_choices = [choice for choice, is_recursive in enumerate(recurses) if not is_recursive]
            self.recursive_choices.append(
                [choice for choice, is_recursive in enumerate(recurses) if is_recursive]
            )
            self.ending_choices.append(ending_choices)
            self.nonempty_choices.append(
                [c for c in ending_choices if grammar.rules[rule].alternatives[c]] or ending_choices
            )
        users = defaultdict(list)
        for rule, used in rule_graph(grammar).items():
            for child in used:
                users[child].append(rule)
        self.unbounded = reachable(
            (rule for rule, choices in enumerate(self.recursive_choices) if choices), users
        )

    def _recurses(self, rule: int, child: int) -> bool:
        return (
            self.components[child] == self.components[rule]
            and self.min_expansions[child] >= self.min_expansions[rule]
        )

    def grow(
        self, root: int, depth: int, rng: Random, reusable: dict[int, list[Genome]] | None = None
    ) -> Genome:
        """A subtree with at most `depth` steps of recursion. It uses `reusable` subtrees where they fit.

        One that passes the limit on expansions is cut off there, which leaves its genome unmapped.
        """
        codons: list[int] = []
        stack = [(root, depth, self.ending_choices)]
        while stack and len(codons) <= MAX_EXPANSIONS:
            rule, depth, options = stack.pop()
            if reusable and reusable.get(rule):
                codons += reusable[rule].pop(0)
                continue
            if depth and self.recursive_choices[rule]:
                choice, depth, options = (
                    rng.choice(self.recursive_choices[rule]),
                    depth - 1,
                    self.nonempty_choices,
                )
            else:
                choice, options = rng.choice(options[rule]), self.ending_choices
            codons.append(choice)
            if children := self.children[rule][choice]:
                depths = self._split_depth(depth, rule, children, rng)
                stack += [(c, d, options if self.recursive[c] else self.ending_choices) for c, d in depths][
                    ::-1
                ]
        return tuple(codons)

    def _split_depth(
        self, depth: int, rule: int, children: tuple[int, ...], rng: Random
    ) -> list[tuple[int, int]]:
        depths = [0] * len(children)
        if depth and (places := [p for p, child in enumerate(children) if child in self.unbounded]):
            weights = [(1 - rng.random()) * (TAIL_WEIGHT if children[p] == rule else 1) for p in places]
            for place in rng.choices(places, weights, k=depth):
                depths[place] += 1
        return list(zip(children, depths, strict=True))

    def shortest_first(self) -> Iterator[Genome]:
        """Every derivation within the limit on expansions, once."""
        # Each rule's alternatives as (expansions beyond the rule's fewest, choice), the smallest first.
        extras = [
            sorted(
                (1 + sum(map(self.min_expansions.__getitem__, c)) - self.min_expansions[rule], n)
                for n, c in enumerate(cs)
            )
            for rule, cs in enumerate(self.children)
        ]
        # (smallest final size, minus the codon count, codons, rank of the next choice, unexpanded rules)
        heap: list[tuple[int, int, Genome, int, tuple[int, ...]]] = [(self.min_expansions[0], 0, (), 0, (0,))]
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
