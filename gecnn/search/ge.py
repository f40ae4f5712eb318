"""The paper's genetic algorithm over vectors of codons."""

from random import Random

from gecnn.config.experiment import Ge
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome
from gecnn.grammar.rules import Grammar, Rule
from gecnn.records import Candidate
from gecnn.search.engine import Child, Population

INITIAL_LENGTHS = (2, 9)
CODON_VALUES = 255  # the paper's codons go from 0 to 254


def _codon_values(rule: Rule) -> int:
    """How many codon values it takes to reach each of the rule's alternatives."""
    # The paper's own range [0.0, 1.0] has 256 values. To keep the paper's codons, it does without 255/256.
    if len(rule.alternatives) == 256 and rule.alternatives[-1] == (str(255 / 256),):
        return CODON_VALUES
    return len(rule.alternatives)


def crossover(first: Genome, second: Genome, rng: Random) -> Genome:
    cut = rng.randrange(min(len(first), len(second)))
    return first[:cut] + second[cut:]


def mutate(genome: Genome, values: int, rng: Random) -> Genome:
    locus = rng.randrange(len(genome))
    return (*genome[:locus], rng.randrange(values), *genome[locus + 1 :])


def prune(genome: Genome, rng: Random) -> Genome:
    return genome[: rng.randint(1, max(1, len(genome) - 1))]


def duplicate(genome: Genome, rng: Random) -> Genome:
    return (genome + genome[: rng.randint(1, len(genome))])[:MAX_EXPANSIONS]  # the rest is never read


class GeEngine:
    generational = True

    def __init__(self, grammar: Grammar, settings: Ge) -> None:
        self.settings = settings
        self.lanes = self.open_lanes = settings.population
        self.values = max(CODON_VALUES, *map(_codon_values, grammar.rules))
        self.parents: list[Candidate] = []
        self.children: list[Candidate] = []
        self.generations: list[Population] = []

    def breed(self, index: int, rng: Random) -> Child:
        if index < self.lanes:
            genome = tuple(rng.randrange(self.values) for _ in range(rng.randint(*INITIAL_LENGTHS)))
            return Child(genome, operators="random")
        first, second = rng.sample(self.parents, 2)
        genome, parents, operators = first.genome, [first.index], []
        if rng.random() < self.settings.crossover:
            genome = crossover(genome, second.genome, rng)
            parents.append(second.index)
            operators.append("crossover")
        if rng.random() < self.settings.mutation:
            genome = mutate(genome, self.values, rng)
            operators.append("mutation")
        if rng.random() < self.settings.prune:
            genome = prune(genome, rng)
            operators.append("prune")
        if rng.random() < self.settings.duplication:
            genome = duplicate(genome, rng)
            operators.append("duplication")
        return Child(genome, tuple(parents), " ".join(operators) or "copy")

    def note_bred(self, candidate: Candidate) -> None:
        """Children are bred from the last whole generation alone."""

    def note_result(self, candidate: Candidate) -> None:
        self.children.append(candidate)
        if len(self.children) == self.lanes:
            self.parents, self.children = self._survivors(), []
            self.generations.append(tuple(parent.index for parent in self.parents))

    def populations(self) -> list[Population]:
        unfinished = [tuple(survivor.index for survivor in self._survivors())] if self.children else []
        return self.generations + unfinished

    def _survivors(self) -> list[Candidate]:
        return sorted(self.parents + self.children, key=lambda c: c.rank_key, reverse=True)[: self.lanes]
