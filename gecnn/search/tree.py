"""The `tree` engine: many children of the best trees, of which a surrogate picks one."""

import math
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from random import Random
from statistics import fmean
from typing import NamedTuple

from gecnn.grammar.mapping import Genome
from gecnn.grammar.trees import Tree
from gecnn.network.essence import essence, idle_layers
from gecnn.records import Candidate, Outcome
from gecnn.search.engine import Child
from gecnn.search.features import Describer, Features
from gecnn.search.operators import crossover, mutate
from gecnn.search.pareto import Objective, contenders, pareto_front, size
from gecnn.search.sampling import DEEPEST, RandomEngine
from gecnn.search.space import Phenotype, Space, express
from gecnn.search.surrogate import Surrogate, one_thread

FIRST = 3  # results before the surrogate is asked
PARENTS = 8
BEST, LATEST, PENDING = 48, 112, 64  # the candidates that the surrogate sees; a bound on its time
BROODS = (24, 16, 16, 12)  # children tried in each round; later rounds vary the most promising so far
FAVOURITES = 3
LARGE = 60  # nodes; parents beyond this get fewer children, down to a third, since each takes longer
PARSIMONY = 0.3  # merit for each e-fold of length; else optimism loves ever longer derivations
IDLENESS = 1.0  # merit for each layer that does nothing, which looks new to the surrogate and never hurts
CROSSOVER, STRANGER = 0.15, 0.1  # shares of the first round


class Option(NamedTuple):
    """A genome that can be trained."""

    tree: Tree
    phenotype: Phenotype
    features: Features
    essence: Hashable
    idle: int  # layers that do nothing


class TreeEngine(RandomEngine):
    def __init__(
        self, space: Space, lanes: int, objective: Objective | None = None, start: Sequence[Genome] = ()
    ) -> None:
        super().__init__(space, lanes)
        self.objective, self.start = objective, start
        self.pending: dict[int, Candidate] = {}
        self._contenders: list[Candidate] = []
        self._sifted = 0  # results that have been held against the contenders
        self._option = lru_cache(maxsize=1024)(self._examine)

    def note_bred(self, candidate: Candidate) -> None:
        super().note_bred(candidate)
        self.pending[candidate.index] = candidate

    def note_result(self, candidate: Candidate) -> None:
        super().note_result(candidate)
        del self.pending[candidate.index]

    def breed(self, index: int, rng: Random) -> Child | None:
        if index < len(self.start):
            return Child(self.start[index], operators="start")
        self._contenders = contenders(self._contenders + self.results[self._sifted :], self.objective, BEST)
        self._sifted = len(self.results)
        if self._contenders and len(self.results) >= FIRST:
            with one_thread():
                if child := self._most_promising(rng):
                    return child
        return super().breed(index, rng)

    def _most_promising(self, rng: Random) -> Child | None:
        best, front = self._contenders, []
        if self.objective:
            # Each child works on one part of the front: its parents are the fittest up to a size.
            front = pareto_front(best, self.objective)
            place = rng.randrange(len(front))
            limit, front = size(front[place], self.objective), front[max(place - 1, 0) :]
            best = contenders((c for c in best if size(c, self.objective) <= limit), None, BEST)
        known = {c.index: c for c in best + self.results[-LATEST:]}.values()
        seen = [self._known(c.genome) for c in known]
        pending = [self._known(c.genome) for c in list(self.pending.values())[-PENDING:]]
        surrogate = Surrogate(
            [option.features for option in seen],
            [_fitness(c) for c in known],
            [option.features for option in pending],
        )
        ranked: list[tuple[float, Child]] = []
        met = {option.essence for option in seen + pending}
        share = min(1, max(1 / 3, LARGE / fmean(len(c.genome) for c in best[:PARENTS])))
        for tries in BROODS:
            favourites = [child for _, child in ranked[:FAVOURITES]]
            brood = (
                self._vary(rng.choice(favourites), rng) if favourites else self._child(best, rng)
                for _ in range(round(share * tries))
            )
            if new := list(self._unmet(brood, met)):
                children, options = zip(*new, strict=True)
                promise = surrogate.promise([option.features for option in options])
                promise -= [PARSIMONY * math.log(len(child.genome)) for child in children]
                promise -= [IDLENESS * option.idle for option in options]
                if front:
                    promise -= surrogate.merit([self._to_beat(front, o.phenotype) for o in options])
                ranked = sorted([*ranked, *zip(promise, children, strict=True)], key=lambda pair: -pair[0])
        return ranked[0][1] if ranked else None

    def _unmet(self, children: Iterable[Child], met: set[Hashable]) -> Iterator[tuple[Child, Option]]:
        for child in children:
            option = self._option(child.genome)
            if option and option.essence not in met and self.is_new(option.phenotype):
                met.add(option.essence)
                yield replace(child, genome=option.tree.genome), option

    def _to_beat(self, front: list[Candidate], phenotype: Phenotype) -> float:
        """The fitness at this size of a part of the front, or at its small end."""
        place = bisect_right(front, size(phenotype, self.objective), key=lambda c: size(c, self.objective))
        return _fitness(front[max(place - 1, 0)])

    def _child(self, best: list[Candidate], rng: Random) -> Child:
        parent, donor = (best[min(rng.choices(range(len(best))[:PARENTS], k=2))] for _ in range(2))
        chance = rng.random()
        if chance < STRANGER:
            return Child(self.grower.grow(0, rng.randint(0, DEEPEST), rng), operators="random")
        if chance < STRANGER + CROSSOVER and parent is not donor:
            genome = crossover(self._known(parent.genome).tree, self._known(donor.genome).tree, rng)
            if genome:
                return Child(genome, (parent.index, donor.index), "crossover")
        return self._vary(Child(parent.genome, (parent.index,)), rng)

    def _vary(self, child: Child, rng: Random) -> Child:
        name, genome = mutate(self.grower, self._known(child.genome).tree, rng)
        return Child(genome, child.parents, f"{child.operators} {name}".lstrip())

    @cached_property
    def _describer(self) -> Describer:
        return Describer(self.grower)

    def _examine(self, genome: Genome) -> Option | None:
        phenotype = express(self.space, genome)
        if phenotype.outcome is not Outcome.OK or not (tree := self.grower.lean(genome)):
            return None
        features = self._describer.describe(tree, phenotype)
        if network := phenotype.network:
            return Option(tree, phenotype, features, essence(network), idle_layers(network))
        return Option(tree, phenotype, features, phenotype.text, 0)

    def _known(self, genome: Genome) -> Option:
        option = self._option(genome)
        assert option, "this engine breeds only valid networks"
        return option


def _fitness(candidate: Candidate) -> float:
    """A stopped candidate counts with what it reached: it may well be better than an early finisher."""
    result = candidate.result
    return result.fitness if result and result.fitness is not None else float("-inf")
