"""The `random` engine: valid networks that the run has not met, spread over depths."""

import math
from collections.abc import Iterator
from functools import cached_property
from random import Random

from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import Genome
from gecnn.records import Candidate, Outcome
from gecnn.search.engine import Child, Population
from gecnn.search.operators import mutate
from gecnn.search.space import Phenotype, Space, express

DEEPEST = 8  # steps of recursion in a first network
DRAWS = 25  # at one depth before the next is tried: most deep derivations have a bad shape
WALKS, WALK_STEPS, WALK_CODONS = 8, 400, 40_000  # a walk ends at whichever count it reaches first
# An endless space counts as used up when its shortest derivations hold nothing new: this many expansions
# of them, beyond those bred. Without a bound, limits that no network meets would hang the search.
LISTED = 1_000_000


class RandomEngine:
    generational = False

    def __init__(self, space: Space, lanes: int) -> None:
        self.space, self.lanes = space, lanes
        self.networks: set[str] = set()
        self.results: list[Candidate] = []
        self._populations: list[Population] = []
        self._elite: list[Candidate] = []
        self._expansions = self._listed = 0
        self._next_listed: Genome | None = ()

    @cached_property
    def grower(self) -> Grower:
        return Grower(self.space.grammar)

    def note_bred(self, candidate: Candidate) -> None:
        self.networks.add(candidate.network)
        self._expansions += len(candidate.genome)

    def note_result(self, candidate: Candidate) -> None:
        self.results.append(candidate)

    def populations(self) -> list[Population]:
        """The best so far after every `lanes` results, and after the last."""
        unfinished = []
        for first in range(len(self._populations) * self.lanes, len(self.results), self.lanes):
            newcomers = self.results[first : first + self.lanes]
            elite = sorted(self._elite + newcomers, key=lambda c: c.standing, reverse=True)[: self.lanes]
            population = tuple(candidate.index for candidate in elite)
            if len(newcomers) < self.lanes:
                unfinished.append(population)
            else:
                self._elite = elite
                self._populations.append(population)
        return self._populations + unfinished

    def is_new(self, phenotype: Phenotype) -> bool:
        return phenotype.outcome is Outcome.OK and phenotype.text not in self.networks

    def breed(self, index: int, rng: Random) -> Child | None:
        """A random draw. Where those fail, a large one shrunk to the limits, or else the shortest left."""
        large = []
        depth = rng.randint(0, DEEPEST)
        for shallower in range(DEEPEST + 1):
            for _ in range(DRAWS):
                genome = self.grower.grow(0, (depth - shallower) % (DEEPEST + 1), rng)
                if self.is_new(phenotype := express(self.space, genome)):
                    return Child(genome, operators="random")
                if phenotype.outcome is Outcome.TOO_LARGE:
                    large.append(genome)
        for genome in rng.sample(large, min(WALKS, len(large))):
            if shrunk := self._shrink(genome, rng):
                return Child(shrunk, operators="random shrinking")
        return Child(listed, operators="listing") if (listed := self._shortest_left()) else None

    def _shrink(self, genome: Genome, rng: Random) -> Genome | None:
        """Walks by mutations towards the limits and then within them, until it meets a new network."""
        share = rng.choice((0.0, 0.5, 1.0))  # of parameters against FLOPs, since either may be what binds
        tree, least = self.grower.tree(genome), math.inf
        for _ in range(min(WALK_STEPS, WALK_CODONS // len(genome))):
            assert tree
            _, genome = mutate(self.grower, tree, rng)
            if self.is_new(phenotype := express(self.space, genome)):
                return genome
            large = phenotype.outcome is Outcome.TOO_LARGE
            size = share * math.log1p(phenotype.parameters) + (1 - share) * math.log1p(phenotype.flops)
            # An equal size must not cost more codons, or the walk would bloat with layers that cost nothing.
            if phenotype.outcome is Outcome.OK or (
                large and (size, len(genome)) <= (least, len(tree.genome))
            ):
                tree, least = self.grower.tree(genome), size if large else 0
        return None

    @cached_property
    def _listing(self) -> Iterator[Genome]:
        return self.grower.shortest_first()

    def _shortest_left(self) -> Genome | None:
        # What was passed over once stays invalid or met, so going on from there equals starting again.
        while (genome := self._next_listed) is not None and self._listed <= LISTED + self._expansions:
            if genome and self.is_new(express(self.space, genome)):
                return genome
            self._listed += len(genome)
            self._next_listed = next(self._listing, None)
        return None
