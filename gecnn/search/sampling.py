"""The `random` engine: random search over new, valid networks, with ramped depths."""

import math
from collections.abc import Iterator
from functools import cached_property
from random import Random

from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import Genome
from gecnn.records import Candidate, Outcome
from gecnn.search.engine import Child, Population, Promotion
from gecnn.search.operators import mutate
from gecnn.search.space import Phenotype, Space, express

MAX_INIT_DEPTH = 8  # steps of recursion in a first network
DRAWS = 25  # at one depth before the next is tried: most deep derivations have a bad shape
WALKS, WALK_STEPS, WALK_CODONS = 8, 400, 40_000  # a walk ends at whichever count it reaches first
# The space counts as exhausted once this many expansions, beyond those bred, have been enumerated without a
# new network. Without a bound, limits that no network meets would hang the search.
MAX_ENUMERATED = 1_000_000


class RandomEngine:
    generational = False

    def __init__(self, space: Space, lanes: int) -> None:
        self.space, self.lanes = space, lanes
        self.networks: set[str] = set()
        self.results: list[Candidate] = []
        self._populations: list[Population] = []
        self._elite: list[Candidate] = []
        self._expansions = self._enumerated = 0
        self._next_enumerated: Genome | None = ()

    @cached_property
    def grower(self) -> Grower:
        return Grower(self.space.grammar)

    @property
    def open_lanes(self) -> int:
        return self.lanes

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
            latest = {candidate.index: candidate for candidate in self._elite + newcomers}  # of its trainings
            elite = sorted(latest.values(), key=lambda c: c.rank_key, reverse=True)[: self.lanes]
            population = tuple(candidate.index for candidate in elite)
            if len(newcomers) < self.lanes:
                unfinished.append(population)
            else:
                self._elite = elite
                self._populations.append(population)
        return self._populations + unfinished

    def is_new(self, phenotype: Phenotype) -> bool:
        return phenotype.outcome is Outcome.OK and phenotype.text not in self.networks

    def breed(self, index: int, rng: Random) -> Child | Promotion | None:
        return self.draw(rng)

    def draw(self, rng: Random) -> Child | None:
        """A random tree. Failing that, an oversized one shrunk to the limits, or the shortest unseen one."""
        large = []
        depth = rng.randint(0, MAX_INIT_DEPTH)
        for shallower in range(MAX_INIT_DEPTH + 1):
            for _ in range(DRAWS):
                genome = self.grower.grow(0, (depth - shallower) % (MAX_INIT_DEPTH + 1), rng)
                if self.is_new(phenotype := express(self.space, genome)):
                    return Child(genome, operators="random")
                if phenotype.outcome is Outcome.TOO_LARGE:
                    large.append(genome)
        for genome in rng.sample(large, min(WALKS, len(large))):
            if shrunk := self._shrink(genome, rng):
                return Child(shrunk, operators="random shrinking")
        return Child(shortest, operators="listing") if (shortest := self._shortest_unseen()) else None

    def _shrink(self, genome: Genome, rng: Random) -> Genome | None:
        """Hill-climbs towards the size limits by mutation, until it finds a new network within them."""
        weight = rng.choice((0.0, 0.5, 1.0))  # of parameters against FLOPs, since either may be what binds
        tree, least = self.grower.tree(genome), math.inf
        for _ in range(min(WALK_STEPS, WALK_CODONS // len(genome))):
            assert tree
            _, genome = mutate(self.grower, tree, rng)
            if self.is_new(phenotype := express(self.space, genome)):
                return genome
            large = phenotype.outcome is Outcome.TOO_LARGE
            size = weight * math.log1p(phenotype.parameters) + (1 - weight) * math.log1p(phenotype.flops)
            # An equal size must not cost more codons, or the walk would bloat with layers that cost nothing.
            if phenotype.outcome is Outcome.OK or (
                large and (size, len(genome)) <= (least, len(tree.genome))
            ):
                tree, least = self.grower.tree(genome), size if large else 0
        return None

    @cached_property
    def _enumeration(self) -> Iterator[Genome]:
        return self.grower.shortest_first()

    def _shortest_unseen(self) -> Genome | None:
        # A skipped derivation stays invalid or seen, so continuing gives the same as starting again.
        while (
            genome := self._next_enumerated
        ) is not None and self._enumerated <= MAX_ENUMERATED + self._expansions:
            if genome and self.is_new(express(self.space, genome)):
                return genome
            self._enumerated += len(genome)
            self._next_enumerated = next(self._enumeration, None)
        return None
