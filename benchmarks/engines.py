"""What a search spends until one of a table's best networks (its top 0.1%) has had a full training.

    python -m benchmarks.engines nas-bench-201-cifar10.json.gz
    python -m benchmarks.engines stages

benchmarks/tables.py describes the files, and makes up `stages` and `widths`. The cost is in full trainings
of the median network. "Best" is by the mean of a network's accuracies. Optuna is needed for the TPE rows.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from statistics import median, quantiles

from benchmarks.tables import MADE_UP, SHORT, Table, Tokens, read_table
from gecnn.config.experiment import MAX_COUNT, make_experiment
from gecnn.grammar.bnf import parse_grammar
from gecnn.records import Outcome, Result
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.space import TokenSpace

# A search takes a table and a seed, and gives each network that it trains with the training's share.
Trainings = Iterator[tuple[Tokens, float]]


def tree(settings: dict[str, object], table: Table, seed: int, knows_cost: bool = False) -> Trainings:
    """The run that `gecnn.evolve` would make, without its processes and its checkpoint."""
    experiment, fitness = make_experiment({"search.seed": seed, **settings}), table.fitness(seed)
    space = TokenSpace(parse_grammar(table.grammar), table.cost if knows_cost else None)
    run = Run(0, experiment, space, make_engine(experiment, space))
    while entered := run.advance(MAX_COUNT, 1):
        (candidate,) = entered
        yield (network := tuple(candidate.network.split())), candidate.share
        run.record(candidate.index, Result(Outcome.OK, fitness(network, candidate.share)))


def regularised_evolution(table: Table, seed: int) -> Trainings:
    """Real et al. (2019), with a population of 20 and tournaments of 5."""
    rng, fitness = Random(seed), table.fitness(seed)
    population: list[tuple[float, list[str]]] = []
    for _ in range(5000):
        if len(population) < 20:
            vector = [rng.choice(choices) for choices in table.slots]
        else:
            vector, place = max(rng.sample(population, 5))[1].copy(), rng.randrange(len(table.slots))
            vector[place] = rng.choice([c for c in table.slots[place] if c != vector[place]])
        yield table.tokens(vector), 1
        population = [*population[-19:], (fitness(table.tokens(vector)), vector)]


def tpe(table: Table, seed: int, hyperband: bool = False) -> Trainings:
    import optuna

    optuna.logging.disable_default_handler()
    pruner = optuna.pruners.HyperbandPruner(min_resource=12, max_resource=200) if hyperband else None
    sampler = optuna.samplers.TPESampler(seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner, study_name=str(seed))
    fitness = table.fitness(seed)

    def suggest(trial: optuna.Trial, name: str, choices: list[str]) -> str:
        if (
            all(choice.isdigit() for choice in choices) and "0" not in choices
        ):  # widths and counts are ordered
            return choices[trial.suggest_int(name, 0, len(choices) - 1)]
        return trial.suggest_categorical(name, choices)

    for _ in range(1000):  # it repeats itself, which costs no training
        trial = study.ask()
        network = table.tokens([suggest(trial, str(n), choices) for n, choices in enumerate(table.slots)])
        if hyperband:
            yield network, SHORT
            trial.report(fitness(network, SHORT), 12)
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                continue
        yield network, 1
        study.tell(trial, fitness(network))


SEARCHES = {
    "tree": partial(tree, {}),
    "tree, 1 lane": partial(tree, {"search.parallel": 1}),
    "TPE": tpe,
    "regularised evolution": regularised_evolution,
}
WITH_SHORT_TRAININGS = {
    "tree, rungs": partial(tree, {"search.rungs": [SHORT, 1]}),
    "tree, rungs and cost": partial(tree, {"search.rungs": [SHORT, 1]}, knows_cost=True),
    "TPE, Hyperband": partial(tpe, hyperband=True),
}


def spent(trainings: Trainings, table: Table, best: set[Tokens], budget: float) -> tuple[float, int]:
    """The cost, which is infinite for a search that does not arrive within the budget, and the trainings."""
    met, cost = set(), 0.0
    for network, share in trainings:
        cost += share * table.cost(network) * ((network, share) not in met)
        met.add((network, share))
        if cost > budget:
            break
        if share == 1 and network in best:
            return cost, len(met)
    return float("inf"), len(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--budget", type=float, default=150, help="the cost at which a search gives up")
    parser.add_argument("--searches", nargs="+", choices=[*SEARCHES, *WITH_SHORT_TRAININGS])
    options = parser.parse_args()
    table = MADE_UP[options.table]() if options.table in MADE_UP else read_table(Path(options.table))
    best, budget = table.best(), options.budget
    print(f"the best {len(best)} of {len(table.accuracies):,} networks, {options.seeds} seeds")
    searches = SEARCHES | (WITH_SHORT_TRAININGS if table.short else {})
    for name in options.searches or searches:
        rows = [spent(searches[name](table, seed), table, best, budget) for seed in range(options.seeds)]
        low, middle, high = quantiles((min(cost, budget) for cost, _ in rows), method="inclusive")
        print(
            f"{name:22} median cost {middle:5.1f}  quartiles {low:.0f} to {high:.0f}  "
            f"median trainings {median(count for _, count in rows):5.1f}  "
            f"missed {sum(cost > budget for cost, _ in rows)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
