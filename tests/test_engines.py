"""The contract that every engine keeps on the clock, and the paper's genetic algorithm."""

import json
import math
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import pytest

from gecnn.config.experiment import Ge, make_experiment
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.records import Candidate, Outcome, Result
from gecnn.search import ge
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.space import NetworkSpace, express

SPACE = NetworkSpace(load_grammar("paper"), (32, 32, 3), 10)
EPOCHS, LANES = 10, 6
every_engine = pytest.mark.parametrize("engine", ["ge", "tree", "tree with rungs", "random"])


def snapshot(run):
    return [replace(candidate) for candidate in run.candidates], list(run.screenings)


def make_run(engine, stored=((), ()), seed=0, number=0):
    experiment = make_experiment(
        {
            "search.engine": engine.split()[0],
            "search.rungs": [0.2, 0.5, 1] if "rungs" in engine else None,
            "search.seed": seed,
            "search.parallel": LANES,
            "ge.population": LANES,
            "ge.mutation": 0.7,
            "training.epochs": EPOCHS,
        }
    )
    return Run(number, experiment, SPACE, make_engine(experiment, SPACE), map(replace, stored[0]), stored[1])


def train(candidate):
    rng = Random(candidate.network)
    level = rng.uniform(0.2, 0.8)
    curve = tuple(level * (1 - 0.5**epoch) for epoch in range(1, round(candidate.share * EPOCHS) + 1))
    last, outcome = (rng.randrange(4), Outcome.DIVERGED) if rng.random() < 0.1 else (EPOCHS, Outcome.OK)
    for epoch, bar in candidate.thresholds:
        if epoch <= last and curve[epoch - 1] < bar:
            return Result(Outcome.STOPPED, curve[epoch - 1], curve[:epoch])
    return Result(outcome, curve[-1] if outcome is Outcome.OK else None, curve[:last])


def finish(run, budget, timing=None, snapshots=None):
    """Without `timing` results come whole and in order. With it, anyhow, and progress in between."""
    while True:
        run.advance(budget, timing and timing.choice([1, 3, None]))
        if snapshots is not None:
            snapshots.append(snapshot(run))
        waiting = [c for c in run.candidates if c.trained and not c.result]
        if run.idle and len(run.candidates) == budget and not run.advance(budget):
            return run
        if waiting:
            candidate = timing.choice(waiting) if timing else waiting[0]
            result = train(candidate)
            goes_past = len(result.curve) - (result.outcome is not Outcome.DIVERGED)
            if timing and timing.random() < 0.6:
                candidate.passed = timing.randint(candidate.passed, goes_past)
            else:
                run.record(candidate.index, result)


def history(run):
    rows = [(c.genome, c.parents, c.operators, c.events, c.thresholds, c.result) for c in run.candidates]
    return rows, run.screenings


@cache
def reference(engine):
    return finish(make_run(engine), 50)


@every_engine
def test_the_history_is_the_same_whenever_results_and_progress_arrive(engine):
    assert Outcome.STOPPED in {candidate.result.outcome for candidate in reference(engine).candidates}
    for seed in range(2):
        run = finish(make_run(engine), 50, Random(seed))
        assert history(run) == history(reference(engine))
        assert run.engine.populations() == reference(engine).engine.populations()


@every_engine
def test_a_resume_at_any_point_continues_the_same_history(engine):
    snapshots = []
    finish(make_run(engine), 50, Random(7), snapshots)
    for stored in snapshots[:: len(snapshots) // 7 if "tree" in engine else 3]:
        assert history(finish(make_run(engine, stored), 50)) == history(reference(engine))


@every_engine
def test_27_evaluations_extended_to_50_equal_50(engine):
    extended = finish(make_run(engine, snapshot(finish(make_run(engine), 27))), 50, Random(1))
    assert history(extended) == history(reference(engine))
    assert extended.engine.populations() == reference(engine).engine.populations()


@every_engine
def test_seeds_and_runs_breed_differently(engine):
    runs = make_run(engine), make_run(engine, seed=1), make_run(engine, number=1)
    assert len({tuple(c.genome for c in run.advance(LANES)) for run in runs}) == 3


@every_engine
def test_the_last_population_holds_the_best_and_finished_ones_come_first(engine):
    run = reference(engine)
    finished = [c for c in run.candidates if c.result.outcome is Outcome.OK]
    best = sorted(finished, key=lambda c: (-c.result.fitness, c.index))[:LANES]
    populations = run.engine.populations()
    assert len(populations) == math.ceil((50 + len(run.screenings)) / LANES)
    assert populations[-1][: len(best)] == tuple(c.index for c in best)


@pytest.mark.parametrize("engine", ["tree", "random"])
def test_every_evaluation_is_the_training_of_a_new_network(engine):
    candidates = reference(engine).candidates
    assert all(express(SPACE, c.genome).outcome is Outcome.OK for c in candidates)
    assert len({c.network for c in candidates}) == 50


def test_asking_for_populations_on_the_way_does_not_change_them():
    engine = make_run("random").engine
    for candidate in reference("random").engine.results:
        engine.note_result(candidate)
        engine.populations()
    assert engine.populations() == reference("random").engine.populations()


def in_another_process(code, **environment):
    prelude = f"import runpy, sys; globals().update(runpy.run_path({str(Path(__file__))!r})); "
    command = [sys.executable, "-c", prelude + code]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def test_another_process_with_other_hashes_and_threads_breeds_the_same():
    code = "print(json.dumps([c.genome for c in reference('tree').candidates]))"
    genomes = json.loads(in_another_process(code, PYTHONHASHSEED="123", OPENBLAS_NUM_THREADS="1"))
    assert genomes == [list(c.genome) for c in reference("tree").candidates]


def test_only_the_tree_engine_loads_scikit_learn():
    code = "reference('ge'); reference('random'); print({'sklearn', 'torch'} & set(sys.modules))"
    assert in_another_process(code).strip() == "set()"


def outcomes(operator):
    return {operator(Random(seed)) for seed in range(300)}


def test_ge_crossover_cuts_inside_the_shorter_parent_and_may_cut_at_zero():
    children = outcomes(lambda rng: ge.crossover((1, 2, 3), (5, 6, 7, 8), rng))
    assert children == {(5, 6, 7, 8), (1, 6, 7, 8), (1, 2, 7, 8)}


def test_ge_mutation_redraws_one_codon():
    assert outcomes(lambda rng: ge.mutate((7, 8), 2, rng)) == {(0, 8), (1, 8), (7, 0), (7, 1)}


def test_ge_pruning_keeps_at_least_one_codon():
    assert outcomes(lambda rng: ge.prune((1, 2, 3), rng)) == {(1,), (1, 2)}
    assert outcomes(lambda rng: ge.prune((1,), rng)) == {(1,)}


def test_ge_duplication_appends_a_prefix():
    assert outcomes(lambda rng: ge.duplicate((1, 2), rng)) == {(1, 2, 1), (1, 2, 1, 2)}


def test_ge_starts_with_2_to_9_codons_from_0_to_254():
    engine = ge.GeEngine(SPACE.grammar, Ge())
    genomes = [engine.breed(0, Random(seed)).genome for seed in range(1000)]
    assert {len(genome) for genome in genomes} == set(range(2, 10))
    assert {codon for genome in genomes for codon in genome} == set(range(255))


@pytest.mark.parametrize(
    ("body", "count"), [("[1, 255]", 255), ("[1, 256]", 256), ("[1, 257]", 257), ("[0.0, 0.5]", 256)]
)
def test_ge_reaches_every_alternative_of_a_long_rule(body, count):
    engine = ge.GeEngine(parse_grammar(f"<n> ::= {body}"), Ge())
    codons = {codon for seed in range(1000) for codon in engine.breed(0, Random(seed)).genome}
    assert {codon % count for codon in codons} == set(range(count))


def with_results(fitnesses):
    engine = ge.GeEngine(SPACE.grammar, Ge())
    for index, fitness in enumerate(fitnesses):
        result = Result(Outcome.BAD_SHAPE) if fitness is None else Result(Outcome.OK, fitness)
        engine.note_result(Candidate(run=0, index=index, genome=(index, 1, 2), result=result))
    return engine


def test_ge_keeps_the_best_20_of_parents_and_children_with_invalid_ones_last():
    first, second = with_results([None, *range(1, 20), *(n + 0.5 for n in range(20))]).populations()
    assert first == tuple(range(19, -1, -1))
    assert second == tuple(index for n in range(19, 9, -1) for index in (20 + n, n))


def test_ge_picks_two_different_parents_evenly_and_uses_operators_at_the_papers_rates():
    engine = with_results(range(20))
    children = [engine.breed(20, Random(seed)) for seed in range(4000)]
    used = Counter(name for child in children for name in child.operators.split())
    for name, rate in {"crossover": 0.8, "mutation": 0.1, "prune": 0.1, "duplication": 0.1}.items():
        assert used[name] / 4000 == pytest.approx(rate, abs=0.02)
    assert all(len(set(child.parents)) == len(child.parents) for child in children)
    picks = Counter(child.parents[0] for child in children)
    assert all(140 < picks[index] < 260 for index in range(20))
