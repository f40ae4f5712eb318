"""A failure that is not the candidate's is never recorded."""

import itertools
import json
from functools import partial
from pathlib import Path

import pytest

import gecnn
from gecnn.records import Outcome, Stage
from tests import jobs
from tests.support import TINY

site = jobs.site  # a fixture


@pytest.fixture
def search(tmp_path):
    """Runs a search whose function fails in the calls with the given numbers, and always for the digit 7."""
    (tmp_path / "digits.bnf").write_text("<s> ::= [0, 9] [0, 9]")
    (tmp_path / "nonzero.bnf").write_text("<s> ::= [1, 9] [0, 9]")

    def search(name, down, **settings):
        remembered = set()

        def fitness(tokens):
            for call in itertools.count():
                try:
                    Path(tmp_path, f"{name}-{call}").touch(exist_ok=False)
                    break
                except FileExistsError:
                    pass
            if tokens[0] == "0":  # needs no server, and so shows nothing about it
                return 0
            if tokens in remembered:
                return sum(map(int, tokens))
            if call in down:
                raise ConnectionError("the licence server is down")
            if tokens[0] == "7":
                raise ValueError("seven")
            remembered.add(tokens)
            return sum(map(int, tokens))

        settings = {"grammar": tmp_path / "digits.bnf", "evaluations": 30, "engine": "random", **settings}
        settings = {f"search.{key}": value for key, value in settings.items()}
        record = gecnn.evolve(None, settings, fitness=fitness, checkpoint=tmp_path / name, quiet=True)
        return [(c.network, c.result.fitness, c.result.reason) for c in record.candidates]

    return search


@pytest.mark.parametrize(
    ("down", "parallel", "message"),
    [
        (range(5, 10**6), 16, "even a candidate that once succeeded fails.*licence server"),
        (range(10**6), 16, "licence server is down. Nothing was recorded"),
        (range(12), 2, "failed at first.*licence server.*now works"),
    ],
    ids=["later", "throughout", "at first"],
)
def test_an_outage_ends_the_search_and_the_resume_has_the_undisturbed_history(
    search, tmp_path, down, parallel, message
):
    search = partial(
        search, parallel=parallel, grammar=tmp_path / ("digits.bnf" if down.start else "nonzero.bnf")
    )
    with pytest.raises(gecnn.GecnnError, match=message) as caught:
        search("disturbed", down)
    record = gecnn.load(tmp_path / "disturbed")
    assert caught.value.status == 1 and not record.winner
    assert not any("licence" in c.result.reason for c in record.candidates if c.result)
    expected = search("undisturbed", ())
    assert search("disturbed", ()) == expected
    assert {reason for *_, reason in expected} == {"", "ValueError: seven"}


def test_an_outage_that_is_over_at_once_changes_nothing(search):
    assert search("disturbed", (0, 1, 20)) == search("undisturbed", ())


def test_a_function_that_never_works_does_not_use_up_the_hours(tmp_path):
    (tmp_path / "g.bnf").write_text("<s> ::= [0, 99] [0, 99]")
    settings = {"search.grammar": tmp_path / "g.bnf", "search.hours": 8, "search.engine": "random"}
    with pytest.raises(gecnn.GecnnError, match=r"each of the first 5.. candidates.*ZeroDivisionError"):
        gecnn.evolve(None, settings, fitness=lambda _: 1 / 0, checkpoint=None, quiet=True)


def test_a_function_may_print_to_a_log_that_nobody_reads(site):
    site.finish(site.score(["talk"], launcher=["bash", "-c", 'set -o pipefail; "$@" | true', "bash"]))
    assert site.results()["talk"].fitness == 4


def test_a_search_whose_first_candidates_are_all_bad_goes_on(search):
    history = search("bad", (), engine="tree", parallel=1, evaluations=4, start=["7 1", "7 2"])
    assert [reason for *_, reason in history[:2]] == ["ValueError: seven"] * 2
    assert any(fitness for _, fitness, _ in history)


FAILING = """
from gecnn.training.loop import Loop
run = Loop.run
Loop.run = lambda loop: 1 / 0 if loop.config.epochs == {} else run(loop)
"""


def test_a_failed_rerun_or_final_training_is_tried_again_at_the_resume(site):
    options = "--evaluations", 3, "--retrain", 1, "--set", "final.rerun_epochs=4"
    for epochs, kind in (4, "rerun"), (3, "final training"):
        done = site.run(
            "evolve", *TINY, *options, env=site.inject(FAILING.format(epochs), "trainer"), status=1
        )
        assert f"gecnn: a {kind} of candidate" in done.stderr and "ZeroDivisionError" in done.stderr
        record = site.record()
        assert record.stage is not Stage.DONE
        assert {again.result.outcome for again in record.retrainings if again.result} <= {Outcome.OK}
    site.run("evolve")
    assert json.loads(site.run("status", "--json").stdout)["test"]["weights"]


def test_a_search_whose_final_trainings_all_diverge_fails_and_says_how_to_get_a_model(site):
    code = """
    from gecnn.training.loop import Loop
    train = Loop._train_epoch

    def spoil(loop, sweep):
        if loop.job.test:
            loop.learner.master.fill_(float("nan"))
        return train(loop, sweep)

    Loop._train_epoch = spoil
    """
    options = "--evaluations", 1, "--retrain", 1
    assert "--retrain 2" in site.refused(
        "evolve", *TINY, *options, env=site.inject(code, "trainer"), status=1
    )
    site.run("evolve", "--retrain", 2)
    assert [bool(again.result.weights) for again in site.record().finals] == [False, True]
