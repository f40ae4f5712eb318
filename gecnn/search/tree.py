"""The `tree` engine: surrogate-assisted evolution of derivation trees."""

import math
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, zip_longest
from random import Random
from statistics import fmean
from typing import NamedTuple

from gecnn.grammar.mapping import Genome
from gecnn.grammar.trees import Tree
from gecnn.network.equivalence import count_no_op_layers, functional_key
from gecnn.records import Candidate, Outcome
from gecnn.search.engine import Child, Promotion
from gecnn.search.features import FeatureExtractor, Features
from gecnn.search.operators import crossover, mutate
from gecnn.search.pareto import Objective, pareto_front, size, top_k_by_size
from gecnn.search.rungs import BEST, Rungs
from gecnn.search.sampling import MAX_INIT_DEPTH, RandomEngine
from gecnn.search.selection import START
from gecnn.search.space import Phenotype, Space, express
from gecnn.search.surrogate import Point, Surrogate, one_thread

MIN_RESULTS = 3  # before the surrogate is used
OPENING = 20  # full trainings' worth of results, in whose square further lanes open
USUAL_LANES = 16  # more are a sign of many devices, and half of the excess is open from the start
KAPPA = 1.5  # deviations in the upper confidence bound of a full training; a cheaper one can explore more
PARENTS = 8
LATEST, PENDING = 112, 64  # candidates that the surrogate is fitted to beside the best, which bounds its time
ROUND_SIZES = (24, 16, 16, 12)  # children proposed in each round; later rounds mutate the best so far
BEAM_WIDTH = 3  # how many of those they mutate
LARGE_TREE = 60  # nodes; larger parents get fewer children, down to a third, since each takes longer
# The penalties are in units of the rank score. Longer derivations and layers without effect look new to the
# surrogate, so the upper confidence bound would otherwise favour them.
PARSIMONY = 0.3  # times the logarithm of the genome's length
NO_OP_PENALTY = 1.0  # for each layer that has no effect
THRIFT = 0.15  # times the logarithm of the cost
FIXED_FLOPS = 10e6  # what any network's steps cost, so that a tiny one does not seem free
CROSSOVER_RATE, RANDOM_RATE = 0.15, 0.1  # in the first round


class Individual(NamedTuple):
    """A valid genome, decoded."""

    tree: Tree
    phenotype: Phenotype
    features: Features
    functional_key: Hashable
    no_op_layers: int


class TreeEngine(RandomEngine):
    """Most children get a short training first. Those of which the surrogate expects most get longer ones."""

    def __init__(
        self,
        space: Space,
        lanes: int,
        objective: Objective | None = None,
        start: Sequence[Genome] = (),
        rungs: Sequence[float] = (1,),
    ) -> None:
        super().__init__(space, lanes)
        self.objective, self.start, self.rungs = objective, start, Rungs(rungs, objective)
        self.pending: dict[int, Candidate] = {}
        self._individual = lru_cache(maxsize=1024)(self._decode)

    @property
    def open_lanes(self) -> int:
        starts = len(self.start) if len(self.networks) < len(self.start) else 0
        first = 1 + len(self.rungs.shares) + max(0, self.lanes - USUAL_LANES) // 2
        return min(self.lanes, max(starts, first + int((self.rungs.work / OPENING) ** 2)))

    def note_bred(self, candidate: Candidate) -> None:
        super().note_bred(candidate)
        self.pending[candidate.index] = candidate
        self.rungs.note_bred(candidate)

    def note_result(self, candidate: Candidate) -> None:
        super().note_result(candidate)
        del self.pending[candidate.index]
        self.rungs.note_result(candidate)

    def breed(self, index: int, rng: Random) -> Child | Promotion | None:
        if index < len(self.start):
            return Child(self.start[index], operators=START)
        best, rung = self.rungs.best(), self.rungs.next()
        if any(best) and len(self.results) >= MIN_RESULTS:
            with one_thread():
                if choice := self._best_choice(best, rung, rng):
                    return choice
        if child := self.draw(rng):
            return replace(child, share=self.rungs.shares[rung])
        left = max(self.rungs.screened.values(), key=lambda c: (c.share, c.rank_key), default=None)
        return Promotion(left.index, 1) if left else None

    def _best_choice(self, best: list[list[Candidate]], rung: int, rng: Random) -> Child | Promotion | None:
        share, first, front = self.rungs.shares[rung], self.rungs.lowest_heeded(rung), []
        best = [each if number >= first else [] for number, each in enumerate(best)]
        if self.objective:
            # Each child works on one part of the front: its parents are the fittest up to a size.
            judged = next(r for r in (*range(rung, len(best)), *reversed(range(rung))) if best[r])
            front = pareto_front(best[judged], self.objective)
            position = rng.randrange(len(front))
            limit, front = size(front[position], self.objective), front[max(position - 1, 0) :]
            best = [
                top_k_by_size((c for c in each if size(c, self.objective) <= limit), None, BEST)
                for each in best
            ]
        latest = (c for c in self.results[-LATEST:] if self.rungs.number(c) >= first)
        known = {(c.index, c.share): c for c in (*chain(*best), *latest)}.values()
        pending = [self.pending[index] for index in sorted(self.pending)[-PENDING:]]
        surrogate = Surrogate(
            list(map(self._point, known)), list(map(_score, known)), list(map(self._point, pending))
        )

        def merits(individuals: Sequence[Individual]) -> list[float]:
            kappa = KAPPA / share**0.25
            scores = surrogate.upper_confidence_bound(
                [Point(each.features, rung) for each in individuals], kappa
            )
            if front:
                scores -= surrogate.rank_score(
                    [self._front_score(front, e.phenotype) for e in individuals], judged
                )
            return list(scores - list(map(_penalty, individuals)))

        if offered := [c for lower in range(first, rung) for c in self.rungs.promotable(lower)]:
            worth = merits([self._known(c.genome) for c in offered])
            return Promotion(offered[worth.index(max(worth))].index, share)
        in_turn = (c for row in zip_longest(*reversed(best)) for c in row if c)
        parents = list({c.index: c for c in in_turn}.values())[:PARENTS]
        seen_keys = {self._known(c.genome).functional_key for c in (*known, *pending)}
        if not (child := self._propose(parents, seen_keys, share, merits, rng)):
            return None
        if screened := self.rungs.screened.get(self._known(child.genome).phenotype.text):
            return Promotion(screened.index, share)
        return replace(child, share=share)

    def _propose(
        self,
        parents: list[Candidate],
        seen_keys: set[Hashable],
        share: float,
        merits: Callable[[Sequence[Individual]], list[float]],
        rng: Random,
    ) -> Child | None:
        """The best new child of a short beam search, if there is any."""
        ranked: list[tuple[float, Child]] = []
        scale = min(1, max(1 / 3, LARGE_TREE / fmean(len(c.genome) for c in parents)))
        for round_size in ROUND_SIZES:
            beam = [child for _, child in ranked[:BEAM_WIDTH]]
            proposals = (
                self._mutate(rng.choice(beam), rng) if beam else self._child(parents, rng)
                for _ in range(round(scale * round_size))
            )
            if new := list(self._novel(proposals, seen_keys, share)):
                children, individuals = zip(*new, strict=True)
                ranked = sorted(
                    [*ranked, *zip(merits(individuals), children, strict=True)], key=lambda pair: -pair[0]
                )
        return ranked[0][1] if ranked else None

    def _point(self, candidate: Candidate) -> Point:
        return Point(self._known(candidate.genome).features, self.rungs.number(candidate))

    def _novel(
        self, children: Iterable[Child], seen_keys: set[Hashable], share: float
    ) -> Iterator[tuple[Child, Individual]]:
        for child in children:
            individual = self._individual(child.genome)
            if not individual or individual.functional_key in seen_keys:
                continue
            screened = self.rungs.screened.get(individual.phenotype.text)
            if self.is_new(individual.phenotype) or (screened and screened.share < share):
                seen_keys.add(individual.functional_key)
                yield replace(child, genome=individual.tree.genome), individual

    def _front_score(self, front: list[Candidate], phenotype: Phenotype) -> float:
        """The best score on the front up to this size, or that of its smallest network."""
        position = bisect_right(front, size(phenotype, self.objective), key=lambda c: size(c, self.objective))
        return _score(front[max(position - 1, 0)])

    def _child(self, parents: list[Candidate], rng: Random) -> Child:
        """A child for the first round. Parents are chosen by binary tournament."""
        parent, donor = (parents[min(rng.choices(range(len(parents)), k=2))] for _ in range(2))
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


def _score(candidate: Candidate) -> float:
    """A stopped candidate counts with what it reached: it may well be better than an early finisher."""
    result = candidate.result
    return result.rank_key[1] if result and result.fitness is not None else float("-inf")


def _penalty(individual: Individual) -> float:
    cost = individual.phenotype.cost or individual.phenotype.flops + FIXED_FLOPS
    length = len(individual.tree.genome)
    return PARSIMONY * math.log(length) + NO_OP_PENALTY * individual.no_op_layers + THRIFT * math.log(cost)
