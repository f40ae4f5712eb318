"""The `tree` engine: many children of the best trees, of which a surrogate picks one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from random import Random
from typing import NamedTuple

from gecnn.grammar.mapping import Genome
from gecnn.grammar.trees import Tree
from gecnn.records import Candidate
from gecnn.search.engine import Child
from gecnn.search.features import Describer, Features
from gecnn.search.operators import crossover, mutate
from gecnn.search.pareto import Objective, contenders, pareto_front, size
from gecnn.search.sampling import DEEPEST, RandomEngine
from gecnn.search.space import Phenotype, Space, express
from gecnn.search.surrogate import Surrogate, one_thread

FIRST = 4  # results before the surrogate is asked
PARENTS = 8
BEST, LATEST, PENDING = 48, 112, 64  # the candidates that the surrogate sees; a bound on its time
BROODS = (32, 16, 16)  # children tried in each round; later rounds vary the most promising so far
FAVOURITES = 3
CROSSOVER, STRANGER = 0.15, 0.1  # shares of the first round


class Option(NamedTuple):
    """A genome that can be trained."""

    tree: Tree
    phenotype: Phenotype
    features: Features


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
        if len(self.results) >= FIRST and (best := self._best(rng)):
            with one_thread():
                if child := self._most_promising(best, rng):
                    return child
        return super().breed(index, rng)

    def _best(self, rng: Random) -> list[Candidate]:
        """The fittest first. With a second objective, of those no larger than a random one on the front."""
        self._contenders = contenders(self._contenders + self.results[self._sifted :], self.objective, BEST)
        self._sifted = len(self.results)
        if not self.objective or not self._contenders:
            return self._contenders
        limit = size(rng.choice(pareto_front(self._contenders, self.objective)), self.objective)
        return contenders((c for c in self._contenders if size(c, self.objective) <= limit), None, BEST)

    def _most_promising(self, best: list[Candidate], rng: Random) -> Child | None:
        known = list({c.index: c for c in best + self.results[-LATEST:]}.values())
        pending = list(self.pending.values())[-PENDING:]
        surrogate = Surrogate(
            [self._known(c.genome).features for c in known],
            [_fitness(c) for c in known],
            [self._known(c.genome).features for c in pending],
        )
        ranked: list[tuple[float, Child]] = []
        met = set()
        for brood in BROODS:
            favourites = [child for _, child in ranked[:FAVOURITES]]
            children, options = [], []
            for _ in range(brood):
                child = self._vary(rng.choice(favourites), rng) if favourites else self._child(best, rng)
                option = self._option(child.genome)
                if option and self.is_new(option.phenotype) and option.phenotype.text not in met:
                    met.add(option.phenotype.text)
                    children.append(replace(child, genome=option.tree.genome))
                    options.append(option)
            if children:
                promise = surrogate.promise([option.features for option in options])
                if self.objective:
                    for place, option in enumerate(options):
                        limit = getattr(option.phenotype, self.objective)
                        promise[place] -= max(
                            (r for c, r in zip(known, surrogate.ranks) if size(c, self.objective) <= limit),
                            default=0,
                        )
                ranked = sorted([*ranked, *zip(promise, children, strict=True)], key=lambda pair: -pair[0])
        return ranked[0][1] if ranked else None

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
        if phenotype.outcome != "ok" or not (tree := self.grower.lean(genome)):
            return None
        return Option(tree, phenotype, self._describer.describe(tree, phenotype))

    def _known(self, genome: Genome) -> Option:
        option = self._option(genome)
        assert option, "this engine breeds only valid networks"
        return option


def _fitness(candidate: Candidate) -> float:
    """A stopped candidate counts with what it reached: it may well be better than an early finisher."""
    result = candidate.result
    return result.fitness if result and result.fitness is not None else float("-inf")
