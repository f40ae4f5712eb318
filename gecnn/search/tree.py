"""The `tree` engine: surrogate-assisted evolution of derivation trees."""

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
from gecnn.network.equivalence import count_no_op_layers, functional_key
from gecnn.records import Candidate, Outcome
from gecnn.search.engine import Child
from gecnn.search.features import FeatureExtractor, Features
from gecnn.search.operators import crossover, mutate
from gecnn.search.pareto import Objective, pareto_front, size, top_k_by_size
from gecnn.search.sampling import MAX_INIT_DEPTH, RandomEngine
from gecnn.search.space import Phenotype, Space, express
from gecnn.search.surrogate import Surrogate, one_thread

MIN_RESULTS = 3  # before the surrogate is used
PARENTS = 8
BEST, LATEST, PENDING = 48, 112, 64  # how many candidates the surrogate is fitted to, which bounds its time
ROUND_SIZES = (24, 16, 16, 12)  # children proposed in each round; later rounds mutate the best so far
BEAM_WIDTH = 3  # how many of those they mutate
LARGE_TREE = 60  # nodes; larger parents get fewer children, down to a third, since each takes longer
# Both penalties are in units of the rank score. Longer derivations and layers without effect look new to the
# surrogate, so the upper confidence bound would otherwise favour them.
PARSIMONY = 0.3  # times the logarithm of the genome's length
NO_OP_PENALTY = 1.0  # for each layer that has no effect
CROSSOVER_RATE, RANDOM_RATE = 0.15, 0.1  # in the first round


class Individual(NamedTuple):
    """A valid genome, decoded."""

    tree: Tree
    phenotype: Phenotype
    features: Features
    functional_key: Hashable
    no_op_layers: int


class TreeEngine(RandomEngine):
    def __init__(
        self, space: Space, lanes: int, objective: Objective | None = None, start: Sequence[Genome] = ()
    ) -> None:
        super().__init__(space, lanes)
        self.objective, self.start = objective, start
        self.pending: dict[int, Candidate] = {}
        self._best: list[Candidate] = []
        self._merged = 0  # results that have been merged into the contenders
        self._individual = lru_cache(maxsize=1024)(self._decode)

    def note_bred(self, candidate: Candidate) -> None:
        super().note_bred(candidate)
        self.pending[candidate.index] = candidate

    def note_result(self, candidate: Candidate) -> None:
        super().note_result(candidate)
        del self.pending[candidate.index]

    def breed(self, index: int, rng: Random) -> Child | None:
        if index < len(self.start):
            return Child(self.start[index], operators="start")
        self._best = top_k_by_size(self._best + self.results[self._merged :], self.objective, BEST)
        self._merged = len(self.results)
        if self._best and len(self.results) >= MIN_RESULTS:
            with one_thread():
                if child := self._best_child(rng):
                    return child
        return super().breed(index, rng)

    def _best_child(self, rng: Random) -> Child | None:
        best, front = self._best, []
        if self.objective:
            # Each child works on one part of the front: its parents are the fittest up to a size.
            front = pareto_front(best, self.objective)
            position = rng.randrange(len(front))
            limit, front = size(front[position], self.objective), front[max(position - 1, 0) :]
            best = top_k_by_size((c for c in best if size(c, self.objective) <= limit), None, BEST)
        known = {c.index: c for c in best + self.results[-LATEST:]}.values()
        observed = [self._known(c.genome) for c in known]
        pending = [self._known(c.genome) for c in list(self.pending.values())[-PENDING:]]
        surrogate = Surrogate(
            [individual.features for individual in observed],
            [_fitness(c) for c in known],
            [individual.features for individual in pending],
        )
        ranked: list[tuple[float, Child]] = []
        seen_keys = {individual.functional_key for individual in observed + pending}
        scale = min(1, max(1 / 3, LARGE_TREE / fmean(len(c.genome) for c in best[:PARENTS])))
        for round_size in ROUND_SIZES:
            beam = [child for _, child in ranked[:BEAM_WIDTH]]
            proposals = (
                self._mutate(rng.choice(beam), rng) if beam else self._child(best, rng)
                for _ in range(round(scale * round_size))
            )
            if new := list(self._novel(proposals, seen_keys)):
                children, individuals = zip(*new, strict=True)
                scores = surrogate.upper_confidence_bound([individual.features for individual in individuals])
                scores -= [PARSIMONY * math.log(len(child.genome)) for child in children]
                scores -= [NO_OP_PENALTY * individual.no_op_layers for individual in individuals]
                if front:
                    scores -= surrogate.rank_score(
                        [self._front_fitness(front, o.phenotype) for o in individuals]
                    )
                ranked = sorted([*ranked, *zip(scores, children, strict=True)], key=lambda pair: -pair[0])
        return ranked[0][1] if ranked else None

    def _novel(
        self, children: Iterable[Child], seen_keys: set[Hashable]
    ) -> Iterator[tuple[Child, Individual]]:
        for child in children:
            individual = self._individual(child.genome)
            if (
                individual
                and individual.functional_key not in seen_keys
                and self.is_new(individual.phenotype)
            ):
                seen_keys.add(individual.functional_key)
                yield replace(child, genome=individual.tree.genome), individual

    def _front_fitness(self, front: list[Candidate], phenotype: Phenotype) -> float:
        """The best fitness on the front up to this size, or that of its smallest network."""
        position = bisect_right(front, size(phenotype, self.objective), key=lambda c: size(c, self.objective))
        return _fitness(front[max(position - 1, 0)])

    def _child(self, best: list[Candidate], rng: Random) -> Child:
        """A child for the first round. Parents are chosen by binary tournament."""
        parent, donor = (best[min(rng.choices(range(len(best))[:PARENTS], k=2))] for _ in range(2))
        chance = rng.random()
        if chance < RANDOM_RATE:
            return Child(self.grower.grow(0, rng.randint(0, MAX_INIT_DEPTH), rng), operators="random")
        if chance < RANDOM_RATE + CROSSOVER_RATE and parent is not donor:
            genome = crossover(self._known(parent.genome).tree, self._known(donor.genome).tree, rng)
            if genome:
                return Child(genome, (parent.index, donor.index), "crossover")
        return self._mutate(Child(parent.genome, (parent.index,)), rng)

    def _mutate(self, child: Child, rng: Random) -> Child:
        name, genome = mutate(self.grower, self._known(child.genome).tree, rng)
        return Child(genome, child.parents, f"{child.operators} {name}".lstrip())

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.grower)

    def _decode(self, genome: Genome) -> Individual | None:
        phenotype = express(self.space, genome)
        if phenotype.outcome is not Outcome.OK or not (tree := self.grower.without_introns(genome)):
            return None
        features = self._extractor.extract(tree, phenotype)
        if network := phenotype.network:
            return Individual(tree, phenotype, features, functional_key(network), count_no_op_layers(network))
        return Individual(tree, phenotype, features, phenotype.text, 0)

    def _known(self, genome: Genome) -> Individual:
        individual = self._individual(genome)
        assert individual, "this engine breeds only valid networks"
        return individual


def _fitness(candidate: Candidate) -> float:
    """A stopped candidate counts with what it reached: it may well be better than an early finisher."""
    result = candidate.result
    return result.fitness if result and result.fitness is not None else float("-inf")
