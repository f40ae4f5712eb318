"""Describes a derivation in numbers that carry over between positions and depths."""

import math
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gecnn.grammar.trees import Forest, Tree
from gecnn.search.space import Phenotype

# Ways to look at a derivation: what is chosen where, how often, in what share of a rule's nodes,
# and the network's measures.
VIEWS = PLACES, COUNTS, SHARES, MEASURES = range(4)
COLUMNS = 1 << 14  # for each view; features are hashed into them
KNOTS = 4  # a long list of numbers is described by its nearness to this many of them

Traits = tuple[tuple[int, float], ...]


class Features(NamedTuple):
    columns: NDArray[np.int64]  # one may come several times, and its values then add up
    values: NDArray[np.float64]


class Describer:
    """Only tuples of integers are hashed: Python's hash of those is the same in every process."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        firsts: dict[object, int] = {}
        # Rules with equal alternatives are one, so that what is learnt of one holds for the others.
        self.kinds = [firsts.setdefault(rule, place) for place, rule in enumerate(forest.grammar.rules)]
        self.traits = cache(self._traits)

    def _traits(self, rule: int, choice: int) -> Traits:
        """A choice as weighted columns. Near numbers have like traits."""
        alternatives, kind = self.forest.grammar.rules[rule].alternatives, self.kinds[rule]
        is_glue = self.forest.recursive[rule] and set(alternatives[choice]) <= {rule}
        if len(alternatives) == 1 or is_glue:  # one list has many trees, which differ in their glue alone
            return ()
        if not self.forest.orders[rule]:
            return ((hash((kind, choice)), 1.0),)
        level = self.forest.ranks[rule][choice] / (len(alternatives) - 1)
        knot, beyond = divmod(level * (min(len(alternatives), KNOTS) - 1), 1)
        traits = (int(knot), 0.8 * (1 - beyond)), (int(knot) + 1, 0.8 * beyond), (-2, 1.2 * (level - 0.5))
        return tuple((hash((kind, trait)), weight) for trait, weight in traits if abs(weight) > 1e-9)

    def describe(self, tree: Tree, phenotype: Phenotype) -> Features:
        cycles = self.forest.cycles
        # A site is a path from the root on which a recursion counts as one step, however long it is.
        sites, siblings = [0], Counter[tuple[int, int]]()
        lists: dict[tuple[int, int], list[Traits]] = defaultdict(list)
        uses = Counter[int]()
        for node, (rule, parent, choice) in enumerate(
            zip(tree.rules, tree.parents, tree.genome, strict=True)
        ):
            if node and cycles[rule] == cycles[tree.rules[parent]]:
                sites.append(sites[parent])
            elif node:
                siblings[parent, rule] = slot = siblings.get((parent, rule), 0) + 1
                sites.append(hash((sites[parent], rule, slot)))
            if traits := self.traits(rule, choice):
                lists[sites[node], self.kinds[rule]].append(traits)
                uses[self.kinds[rule]] += 1
        columns: list[int] = []
        values: list[float] = []
        for (site, kind), items in lists.items():
            for place, traits in enumerate(items):
                for trait, weight in traits:
                    column = trait % COLUMNS
                    columns += (
                        hash((site, place, trait)) % COLUMNS,
                        hash((site, place - len(items) - 1, trait)) % COLUMNS,  # counted from the end
                        COUNTS * COLUMNS + column,
                        SHARES * COLUMNS + column,
                    )
                    values += weight, weight, weight, weight / uses[kind]
        measures = _measures(phenotype)
        columns += range(MEASURES * COLUMNS, MEASURES * COLUMNS + len(measures))
        return Features(np.array(columns, np.int64), np.array(values + measures, np.float64))


def _measures(phenotype: Phenotype) -> list[float]:
    """Logarithms of a network's size, of its depth and of the area of its last image."""
    if not (network := phenotype.network):
        return []
    area = next(shape[0] * shape[1] for shape in (*network.shapes[::-1], network.input) if len(shape) == 3)
    return [
        math.log1p(network.parameters),
        math.log1p(network.flops),
        2 * math.log(network.depth),
        math.log(area) / 2,
    ]
