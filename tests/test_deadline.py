"""Hours as a deadline: the real master over simulated devices, and one training that is paced."""

import math
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from benchmarks.simulation import Made, SimulatedPool, made_up_dataset, new_search, simulate
from gecnn.checkpoint.resume import resume
from gecnn.config.experiment import make_experiment, override
from gecnn.config.loading import parse_assignments
from gecnn.grammar.bnf import parse_grammar
from gecnn.network.assembly import assemble
from gecnn.results.history import row
from gecnn.results.status import repeat_options
from gecnn.training import pacing
from gecnn.training.modern import ModernLearner
from gecnn.training.trainer import Trainer
from tests.trainers import MODERN, changed, in_pieces, make_setup, new_job, reproducible_part, results

GRAMMAR = parse_grammar(
    "<n> ::= Conv2D [8, 99] <k> BatchNormalization GlobalMaxPooling2D Dense [8, 99] Dense 10\n<k> ::= 3 | 5"
)
SMALL, LARGE = made_up_dataset(1000, 200, 500), made_up_dataset(40_000, 10_000, 10_000)
SECONDS = 180


def make_pool(dataset, devices=2, best_epochs=math.inf, slowdown=lambda time: 1):
    """Errors fall with the length of a training, and rise again after `best_epochs`."""

    def train(job):
        epochs, sizes = job.config.epochs, dataset.sizes
        length = min(epochs, best_epochs**2 / epochs)
        error = (
            0.2 * length**-0.2 * Random(job.network).uniform(0.9, 1.1) * Random(job.seed).uniform(0.99, 1.01)
        )
        images = epochs * (sizes["train"] + sizes["validation"] * job.config.with_validation)
        network = assemble([job.network], (32, 32, 3), 10)
        step = (60e6 + 1500 * network.parameters) / (network.flops + 2e6)  # in images
        seconds = images * 5e-4 * (1 + step / job.config.batch_size) * slowdown(pool.time)
        return Made((1 - error,) * math.ceil(epochs), seconds)

    pool = SimulatedPool(train, devices, gpu=False)
    return pool


def search(dataset, pool, **settings):
    experiment = make_experiment({"data.name": "photos", "search.hours": SECONDS / 3600, **settings})
    return simulate(*new_search(experiment, GRAMMAR, dataset, pool), pool, dataset)


def story(record):
    retrainings = [(each.stage, each.key, each.result.fitness) for each in record.retrainings]
    return list(map(row, record.candidates)), retrainings


@pytest.mark.parametrize(
    ("dataset", "options", "settings"),
    [
        (SMALL, {}, {}),
        (SMALL, {"best_epochs": 5}, {}),
        (SMALL, {"devices": 5, "slowdown": lambda _: 3}, {"search.engine": "random"}),
        (LARGE, {}, {}),
        (LARGE, {"slowdown": lambda time: 1 + (time > SECONDS / 4)}, {}),
        (LARGE, {}, {"final.epochs": 500, "final.reruns": 3, "final.retrain": 2}),
    ],
)
def test_the_devices_work_until_the_hours_end_and_the_stored_counts_repeat_the_search(
    dataset, options, settings
):
    pool = make_pool(dataset, **options)
    timed = search(dataset, pool, **settings)
    assert 0.9 < pool.time / SECONDS < 1.02 and pool.busy / pool.time / pool.devices > 0.8
    assert settings or sum(bool(candidate.parents) for candidate in timed.candidates) >= 20
    words = repeat_options(timed.repeating_settings)
    names = {"--evaluations": "search.evaluations=", "--epochs": "training.epochs=", "--set": ""}
    counts = parse_assignments(
        names[option] + value for option, value in zip(words[::2], words[1::2], strict=True)
    )
    again = search(
        dataset,
        make_pool(dataset, **{**options, "devices": 3}),
        **{**settings, **counts, "search.hours": None},
    )
    assert story(again) == story(timed)


def test_the_final_training_is_long_only_while_length_helps():
    long, short = (search(SMALL, make_pool(SMALL, best_epochs=best)) for best in (math.inf, 4))
    full = long.experiment.training.epochs
    assert short.final_epochs == full and long.final_epochs > 10 * full
    assert short.planned["final.reruns"] > long.planned["final.reruns"]


def test_a_finished_search_stays_as_it_is_and_more_hours_never_shorten_the_model(monkeypatch):
    monkeypatch.setattr("gecnn.storage.fetch", lambda *_: b"weights")
    first = search(SMALL, make_pool(SMALL))
    before, space = story(first), SMALL.space(first.experiment, GRAMMAR)

    def go_on(record, **given):
        record = replace(record, experiment=make_experiment(record.experiment.settings()))
        return simulate(resume(Path("c.h5"), record, None, given), space, make_pool(SMALL), SMALL)

    assert story(go_on(first)) == before
    barely = go_on(first, **{"search.hours": 1.05 * SECONDS / 3600})
    assert barely.final_epochs >= first.final_epochs
    longer = go_on(barely, **{"search.hours": 3 * SECONDS / 3600})
    assert longer.cutoff > first.cutoff and longer.final_epochs > first.final_epochs
    assert 0.9 < longer.seconds / (3 * SECONDS) < 1.02


def test_a_count_that_ends_the_search_early_gives_the_search_without_hours():
    timed = search(SMALL, make_pool(SMALL), **{"search.evaluations": 12})
    sizes = {name: value for name, value in timed.repeating_settings.items() if name not in timed.planned}
    assert story(search(SMALL, make_pool(SMALL), **{**sizes, "search.hours": None})) == story(timed)
    assert override(timed.experiment, timed.planned).final.retrain == 1


def test_a_training_that_falls_behind_skips_steps_and_those_repeat_it(tmp_path, monkeypatch):
    now, step, setup = [0.0], ModernLearner.step, make_setup(tmp_path)

    def slow_step(learner, batch):  # 1 s each, and twice that from halfway
        now[0] += 1 + (now[0] > 85)
        step(learner, batch)

    job = new_job(0, "Conv2D 4 3 relu, Dense 4", 0, epochs=5, keep_weights=True, **MODERN)  # 170 steps
    with monkeypatch.context() as patch:
        patch.setattr(ModernLearner, "step", slow_step)
        patch.setattr(pacing, "monotonic", lambda: now[0])
        (paced,) = results(Trainer(setup, False), changed(job, seconds=170))
    assert 170 < now[0] < 1.08 * 170 and min(paced.skipped) > 50
    (whole,), (again, _) = (
        results(Trainer(setup, False), job),
        in_pieces(setup, changed(job, skipped=paced.skipped), False, turns=60),
    )
    assert reproducible_part(again) == reproducible_part(paced) != reproducible_part(whole)
