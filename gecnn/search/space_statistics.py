"""Counts a grammar's valid networks: all of a small space, and else seeded draws from it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from statistics import median_low
from typing import Any

from gecnn.config.experiment import MAX_FLOPS, Ge, Search
from gecnn.errors import brief
from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome
from gecnn.grammar.rules import Grammar
from gecnn.grammar.trees import Tree, TreeMapper
from gecnn.network.assembly import MAX_LAYERS, TOO_MANY_LAYERS, walk
from gecnn.network.layers import Shape
from gecnn.records import Outcome
from gecnn.search.ge import GeEngine
from gecnn.search.sampling import MAX_INIT_DEPTH
from gecnn.search.space import NetworkSpace, Phenotype, express

DRAWS = 1000
LISTED = 5000  # derivations of a space that is gone through whole
SHORTEST = 20  # derivations that are tried too, since a draw seldom meets the smallest networks
SAMPLES = CAUSES = 3
# Effort is counted in expansions and not in seconds, so that the findings are the same on any machine.
EFFORT = 300_000
LAYER_EFFORT = 25


@dataclass
class _Tally:
    drawn: int = 0
    valid: list[tuple[Genome, Phenotype]] = field(default_factory=list)
    failed: dict[tuple[Outcome, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    def findings(self) -> dict[str, Any]:
        commonest = sorted(self.failed.items(), key=lambda item: -len(item[1]))[:CAUSES]
        return {
            "drawn": self.drawn,
            "valid": len(self.valid),
            "valid_share": len(self.valid) / self.drawn,
            "causes": [
                {"outcome": outcome.value, "share": len(reasons) / self.drawn, "example": reasons[0]}
                for (outcome, _), reasons in commonest
            ],
        }


def space_statistics(grammar: Grammar, image: Shape, classes: int, derivations: int | None) -> dict[str, Any]:
    """`networks` is the number of distinct valid ones, where every derivation was tried."""
    space = NetworkSpace(grammar, image, classes, Search.model_fields["max_parameters"].default, MAX_FLOPS)
    grower, rng = Grower(grammar), Random(0)
    small = derivations is not None and derivations <= LISTED
    listed = _tally(space, grower, islice(grower.shortest_first(), LISTED if small else SHORTEST), 2 * EFFORT)
    if whole := listed.drawn == derivations:
        tallies = {"every": listed}
    else:
        trees = (grower.grow(0, rng.randint(0, MAX_INIT_DEPTH), rng) for _ in range(DRAWS))
        engine = GeEngine(grammar, Ge())
        genomes = (engine.breed(0, rng).genome for _ in range(DRAWS))
        tallies = {
            "trees": _tally(space, grower, trees, EFFORT),
            "genomes": _tally(space, grower, genomes, EFFORT),
        }
    met = (pair for tally in (listed, *tallies.values()) for pair in tally.valid)
    networks = {phenotype.text: (genome, phenotype.network) for genome, phenotype in met}
    rows: list[dict[str, Any]] = [
        {"network": text, "depth": net.depth, "parameters": net.parameters, "flops": net.flops}
        | {"genome": list(genome)}
        for text, (genome, net) in networks.items()
        if net
    ]
    return {
        "networks": len(rows) if whole else None,
        "drawings": {way: tally.findings() for way, tally in tallies.items()},
        "measured": len(rows),
        **{key: _spread([row[key] for row in rows]) for key in ("depth", "parameters", "flops")},
        "samples": rng.sample(rows, min(SAMPLES, len(rows))),
    }


def _tally(space: NetworkSpace, mapper: TreeMapper, genomes: Iterable[Genome], effort: int) -> _Tally:
    tally = _Tally()
    for genome in genomes:
        phenotype = express(space, genome)
        tally.drawn += 1
        if phenotype.outcome is Outcome.OK:
            tally.valid.append((genome, phenotype))
        else:
            # Causes that differ only in their numbers and values are one.
            cause = re.sub(r"(layer \d+, \w+)[^,]*|'[^']*'|\d[\d,x]*", _layer_name, phenotype.reason)
            tally.failed[phenotype.outcome, cause].append(brief(phenotype.reason, 300))
        if (effort := effort - _sampling_cost(mapper.tree(genome), phenotype)) <= 0:
            break
    return tally


def _layer_name(match: re.Match[str]) -> str:
    return match[1].split()[-1] if match[1] else ""


def _sampling_cost(tree: Tree | None, phenotype: Phenotype) -> int:
    if not tree:
        return MAX_EXPANSIONS
    if phenotype.network:
        fitted = sum(1 for _ in walk(phenotype.network.nodes))
    elif phenotype.layers:  # how far it got is not known
        fitted = min(MAX_LAYERS, math.prod(layer.values.get("times", 1) for layer in phenotype.layers))
    else:
        fitted = MAX_LAYERS if phenotype.reason == TOO_MANY_LAYERS else MAX_LAYERS // 100
    return len(tree.genome) + LAYER_EFFORT * (fitted + len(phenotype.layers)) // 2


def _spread(values: list[Any]) -> dict[str, int] | None:
    return {"min": min(values), "median": median_low(values), "max": max(values)} if values else None
