"""Derivation trees, stored as flat arrays in preorder.

Every expansion reads one codon, so a tree's choices in preorder are its genome, and a subtree is a slice.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, cycle, islice

from gecnn.grammar.analysis import min_expansions, numeric_order, strongly_connected_components
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome
from gecnn.grammar.rules import Grammar


@dataclass(frozen=True)
class Tree:
    genome: Genome  # the alternative that each node takes
    rules: tuple[int, ...]  # the rule that it expands
    parents: tuple[int, ...]  # the node above it; -1 for the root

    @cached_property
    def ends(self) -> list[int]:
        """For each node, the index at which its subtree ends."""
        ends = list(range(1, len(self.genome) + 1))
        for node in range(len(ends) - 1, 0, -1):
            ends[self.parents[node]] = max(ends[self.parents[node]], ends[node])
        return ends

    def subtree(self, node: int) -> Genome:
        return self.genome[node : self.ends[node]]

    def replace_subtree(self, node: int, subtree: Genome) -> Genome:
        """The genome with `subtree` in the place of the node's own."""
        return self.genome[:node] + subtree + self.genome[self.ends[node] :]

    def descendants(self, node: int) -> range:
        return range(node + 1, self.ends[node])

    def recursion_steps(self) -> list[tuple[int, int]]:
        """Pairs of a node and a nearest descendant that expands the same rule."""
        pairs = []
        above: dict[int, list[int]] = {}
        for node, rule in enumerate(self.rules):
            path = above.setdefault(rule, [])
            while path and self.ends[path[-1]] <= node:
                path.pop()
            if path:
                pairs.append((path[-1], node))
            path.append(node)
        return pairs


class TreeMapper:
    """Maps genomes to derivation trees. Its tables are indexed by rule, and then by alternative."""

    def __init__(self, grammar: Grammar) -> None:
        self.grammar = grammar
        self.children = [
            [tuple(s for s in alternative if isinstance(s, int)) for alternative in rule.alternatives]
            for rule in grammar.rules
        ]
        self.min_expansions, self.components = min_expansions(grammar), strongly_connected_components(grammar)
        self.orders = [numeric_order(rule) for rule in grammar.rules]
        self.ranks = [{choice: rank for rank, choice in enumerate(order)} for order in self.orders]
        self.recursive = [
            any(self.components[child] == self.components[rule] for children in choices for child in children)
            for rule, choices in enumerate(self.children)
        ]

    def tree(self, genome: Genome, root: int = 0) -> Tree | None:
        """The tree that `derive` walks, or None if the genome is unmapped."""
        choices, rules, parents, stack = [], [], [], [(root, -1)]
        for node, codon in enumerate(islice(cycle(genome), MAX_EXPANSIONS)):
            rule, parent = stack.pop()
            alternatives = self.children[rule]
            choice = codon % len(alternatives)
            choices.append(choice)
            rules.append(rule)
            parents.append(parent)
            for child in reversed(alternatives[choice]):
                stack.append((child, node))
            if not stack:
                return Tree(tuple(choices), tuple(rules), tuple(parents))
        return None

    def without_introns(self, genome: Genome) -> Tree | None:
        """The genome's tree without recursive steps that add no token, which would cause bloat."""
        rules, children = self.grammar.rules, self.children
        while (tree := self.tree(genome)) and (steps := tree.recursion_steps()):
            nodes = zip(tree.rules, tree.genome, strict=True)
            own = (len(rules[rule].alternatives[c]) - len(children[rule][c]) for rule, c in nodes)
            before, ends = [0, *accumulate(own)], tree.ends
            for outer, inner in steps:
                if before[outer] == before[inner] and before[ends[inner]] == before[ends[outer]]:
                    genome = tree.replace_subtree(outer, tree.subtree(inner))
                    break
            else:
                break
        return tree
