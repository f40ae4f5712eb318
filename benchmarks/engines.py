"""Distinct trainings until a search first meets one of a table's best networks (its top 0.1%).

    python -m benchmarks.engines nas-bench-macro.json
    python -m benchmarks.engines stages

The file maps each network, written as one character a layer, to its "test_acc" in several trainings.
`stages` is a made-up table of another shape. A search sees one of a network's accuracies, and "best" is
by their mean. Optuna is needed for the TPE row.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from random import Random
from statistics import fmean, quantiles

import gecnn

Tokens = tuple[str, ...]


@dataclass
class Table:
    grammar: str
    accuracies: dict[Tokens, list[float]]
    slots: list[list[str]]  # the same space as a vector of choices, for the other searches
    tokens: Callable[[list[str]], Tokens] = tuple

    def best(self) -> set[Tokens]:
        ranked = sorted(self.accuracies, key=lambda network: -fmean(self.accuracies[network]))
        return set(ranked[: math.ceil(len(ranked) / 1000)])

    def fitness(self, seed: int) -> Callable[[Iterable[str]], float]:
        rng = Random(seed)
        seen = {network: rng.choice(values) for network, values in self.accuracies.items()}
        return lambda tokens: seen[tuple(tokens)]


def read_table(path: Path) -> Table:
    accuracies = {tuple(name): row["test_acc"] for name, row in json.loads(path.read_text()).items()}
    choices, layers = sorted({layer for network in accuracies for layer in network}), len(min(accuracies))
    grammar = f"<network> ::= {'<layer> ' * layers}\n<layer> ::= {' | '.join(choices)}"
    return Table(grammar, accuracies, [choices] * layers)


def stages() -> Table:
    """Two stages of one to three blocks, each stage with a width, and an optimiser: 225,792 networks.

    A block's worth depends on its place and the block before it, and each stage has a best width and depth.
    """
    blocks, widths, optimisers = (
        ["plain", "wide", "split", "gated"],
        ["16", "32", "64", "128"],
        ["sgd", "adam"],
    )
    grammar = (
        "<network> ::= <stage> <stage> <optimiser>\n<stage> ::= <width> <blocks>\n"
        "<blocks> ::= <block> | <block> <block> | <block> <block> <block>\n"
        f"<block> ::= {' | '.join(blocks)}\n<width> ::= {' | '.join(widths)}\n"
        f"<optimiser> ::= {' | '.join(optimisers)}"
    )
    rng = Random(0)

    def stage() -> dict[Tokens, float]:
        width, depth = rng.uniform(0, 3), rng.uniform(1, 3)
        placed = {key: rng.gauss(0, 0.6) for key in product(range(3), blocks)}
        paired = {key: rng.gauss(0, 0.4) for key in product(blocks, blocks)}
        return {
            (widths[w], *body): sum(placed[key] for key in enumerate(body))
            + sum(paired[key] for key in pairwise(body))
            - 0.4 * (w - width) ** 2
            - 0.4 * (n - depth) ** 2
            for w, n in product(range(4), (1, 2, 3))
            for body in product(blocks, repeat=n)
        }

    accuracies = {
        (*first, *second, optimiser): [a + b + 0.5 * bonus + rng.gauss(0, 0.2) for _ in range(3)]
        for (first, a), (second, b) in product(stage().items(), stage().items())
        for bonus, optimiser in enumerate(optimisers)
    }

    def tokens(vector: list[str]) -> Tokens:
        first, second = ((vector[i + 1], *vector[i + 2 : i + 2 + int(vector[i])]) for i in (0, 5))
        return *first, *second, vector[10]

    return Table(grammar, accuracies, [["1", "2", "3"], widths, *[blocks] * 3] * 2 + [optimisers], tokens)


# A search takes a table, a seed and a budget, and gives the networks that it trains, in order.
def ours(engine: str, lanes: int, table: Table, seed: int, budget: int) -> Iterable[Tokens]:
    """In stages, each extending the last, so that a search that has arrived is not carried on."""
    with tempfile.TemporaryDirectory() as folder:
        grammar = Path(folder, "table.bnf")
        grammar.write_text(table.grammar)
        settings = {"search.grammar": grammar, "search.engine": engine, "search.parallel": lanes}
        fitness, checkpoint, done = table.fitness(seed), Path(folder, "checkpoint.h5"), 0
        while done < budget:
            evaluations = min(max(2 * done, 64), budget)
            more = {"search.seed": seed, "search.evaluations": evaluations}
            record = gecnn.evolve(None, settings | more, fitness=fitness, checkpoint=checkpoint, quiet=True)
            yield from (tuple(c.network.split()) for c in record.candidates[done:])
            done = evaluations


def regularised_evolution(table: Table, seed: int, budget: int) -> Iterable[Tokens]:
    """Real et al. (2019), with a population of 20 and tournaments of 5."""
    rng, fitness = Random(seed), table.fitness(seed)
    population: list[tuple[float, list[str]]] = []
    for _ in range(20 * budget):
        if len(population) < 20:
            vector = [rng.choice(choices) for choices in table.slots]
        else:
            vector, place = max(rng.sample(population, 5))[1].copy(), rng.randrange(len(table.slots))
            vector[place] = rng.choice([c for c in table.slots[place] if c != vector[place]])
        yield table.tokens(vector)
        population = [*population[-19:], (fitness(table.tokens(vector)), vector)]


def tpe(table: Table, seed: int, budget: int) -> Iterable[Tokens]:
    import optuna

    optuna.logging.disable_default_handler()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    fitness = table.fitness(seed)
    for _ in range(4 * budget):  # it repeats itself, which costs no training
        trial = study.ask()
        network = table.tokens([trial.suggest_categorical(str(n), c) for n, c in enumerate(table.slots)])
        yield network
        study.tell(trial, fitness(network))


SEARCHES = {
    "tree, 1 lane": partial(ours, "tree", 1),
    "tree, 16 lanes": partial(ours, "tree", 16),
    "Optuna's TPE": tpe,
    "regularised evolution": regularised_evolution,
}


def trainings(networks: Iterable[Tokens], best: set[Tokens], budget: int) -> int:
    """One more than the budget for a search that does not arrive within it."""
    met = set()
    for network in networks:
        met.add(network)
        if network in best or len(met) > budget:
            return len(met)
    return budget + 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--budget", type=int, default=250, help="distinct trainings before a search gives up")
    options = parser.parse_args()
    table = stages() if options.table == "stages" else read_table(Path(options.table))
    best, budget = table.best(), options.budget
    print(f"the best {len(best)} of {len(table.accuracies):,} networks, {options.seeds} seeds")
    for name, search in SEARCHES.items():
        counts = [trainings(search(table, seed, budget), best, budget) for seed in range(options.seeds)]
        low, median, high = quantiles(counts, method="inclusive")
        missed = sum(count > budget for count in counts)
        print(
            f"{name:22} median {median:5.1f}  quartiles {low:.0f} to {high:.0f}  missed {missed}", flush=True
        )


if __name__ == "__main__":
    main()
