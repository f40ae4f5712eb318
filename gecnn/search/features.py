"""Hashed features of a derivation tree for the surrogate, which generalise across positions and depths."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gecnn.grammar.rules import Alternative
from gecnn.grammar.trees import Tree, TreeMapper
from gecnn.search.space import Phenotype

# The groups of features: which alternative is chosen where, how often it is chosen, in what share of its
# rule's nodes, and the size of the network.
GROUPS = POSITIONS, COUNTS, FREQUENCIES, SIZES = range(4)
COLUMNS = 1 << 14  # for each group; features are hashed into them
KNOTS = 4  # a numeric choice is encoded by linear interpolation between this many knots
MOST_LABELS = 10

Encoding = tuple[tuple[int, float], ...]


class Features(NamedTuple):
    columns: NDArray[np.int64]  # one may come several times, and its values then add up
    values: NDArray[np.float64]


class FeatureExtractor:
    """Only tuples of integers are hashed: Python's hash of those is the same in every process."""

    def __init__(self, mapper: TreeMapper) -> None:
        self.mapper = mapper
        firsts: dict[object, int] = {}
        # Rules with equal alternatives share an id, so that what is learnt of one holds for the others.
        self.rule_ids = [firsts.setdefault(rule, index) for index, rule in enumerate(mapper.grammar.rules)]
        self.encode = cache(self._encode)

    def _encode(self, rule: int, choice: int) -> Encoding:
        """A choice as weighted columns. Similar numbers get similar encodings."""
        alternatives, rule_id = self.mapper.grammar.rules[rule].alternatives, self.rule_ids[rule]
        is_link = self.mapper.recursive[rule] and set(alternatives[choice]) <= {rule}
        if len(alternatives) == 1 or is_link:  # links only say how a list is split, not what it holds
            return ()
        if not self.mapper.orders[rule] or _are_labels(alternatives):
            return ((hash((rule_id, choice)), 1.0),)
        level = self.mapper.ranks[rule][choice] / (len(alternatives) - 1)
        knot, fraction = divmod(level * (min(len(alternatives), KNOTS) - 1), 1)
        encoding = (
            (int(knot), 0.8 * (1 - fraction)),
            (int(knot) + 1, 0.8 * fraction),
            (-2, 1.2 * (level - 0.5)),
        )
        return tuple((hash((rule_id, feature)), weight) for feature, weight in encoding if abs(weight) > 1e-9)

    def extract(self, tree: Tree, phenotype: Phenotype) -> Features:
        components = self.mapper.components
        # Each node's path from the root, hashed. A recursion counts as one step, however long it is.
        paths, siblings = [0], Counter[tuple[int, int]]()
        lists: dict[tuple[int, int], list[Encoding]] = defaultdict(list)
        uses = Counter[int]()
        for node, (rule, parent, choice) in enumerate(
            zip(tree.rules, tree.parents, tree.genome, strict=True)
        ):
            if node and components[rule] == components[tree.rules[parent]]:
                paths.append(paths[parent])
            elif node:
                siblings[parent, rule] = slot = siblings.get((parent, rule), 0) + 1
                paths.append(hash((paths[parent], rule, slot)))
            if encoding := self.encode(rule, choice):
                lists[paths[node], self.rule_ids[rule]].append(encoding)
                uses[self.rule_ids[rule]] += 1
        columns: list[int] = []
        values: list[float] = []
        for (path, rule_id), items in lists.items():
            for index, encoding in enumerate(items):
                for feature, weight in encoding:
                    column = feature % COLUMNS
                    columns += (
                        hash((path, index, feature)) % COLUMNS,
                        hash((path, index - len(items) - 1, feature)) % COLUMNS,  # counted from the end
                        COUNTS * COLUMNS + column,
                        FREQUENCIES * COLUMNS + column,
                    )
                    values += weight, weight, weight, weight / uses[rule_id]
        sizes = _log_sizes(phenotype)
        columns += range(SIZES * COLUMNS, SIZES * COLUMNS + len(sizes))
        return Features(np.array(columns, np.int64), np.array(values + sizes, np.float64))


def _are_labels(alternatives: Sequence[Alternative]) -> bool:
    """A few bare numbers from 0 on are more often the codes of unlike things than amounts."""
    return len(alternatives) <= MOST_LABELS and set(alternatives) == {
        (str(n),) for n in range(len(alternatives))
    }


def _log_sizes(phenotype: Phenotype) -> list[float]:
    """Logarithms of a network's size, of its depth and of the area of its last image, or else of a cost."""
    if not (network := phenotype.network):
        return [math.log(phenotype.cost)] if phenotype.cost else []
    area = next(shape[0] * shape[1] for shape in (*network.shapes[::-1], network.input) if len(shape) == 3)
    return [
        math.log1p(network.parameters),
        math.log1p(network.flops),
        2 * math.log(network.depth),
        math.log(area) / 2,
    ]
