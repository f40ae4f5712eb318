import random
import sys
import time

import pytest

import gecnn
from tests import support


@pytest.fixture
def digits(tmp_path):
    (tmp_path / "digits.bnf").write_text("<s> ::= <d> <d> <d> <d>\n<d> ::= [0, 9]")
    return {"search.grammar": tmp_path / "digits.bnf", "search.parallel": 2}


def total(tokens):
    return sum(map(int, tokens))


def test_a_search_climbs_a_users_own_fitness_and_can_be_loaded(digits, tmp_path):
    record = gecnn.evolve(
        None, {**digits, "search.evaluations": 70}, fitness=total, checkpoint=tmp_path / "c.h5"
    )
    assert record.winner.result.fitness >= 35  # 5 of the 10,000 derivations do
    assert all(c.result.fitness == total(c.network.split()) for c in record.candidates)
    assert gecnn.load(tmp_path / "c.h5").candidates == record.candidates
    with pytest.raises(gecnn.InputError, match="the function total, not by"):
        gecnn.evolve(fitness=len, checkpoint=tmp_path / "c.h5")
    assert "by the function total" in support.refused("evolve", "--checkpoint", "c.h5", cwd=tmp_path)


def test_a_noisy_fitness_is_seeded_by_its_candidate(digits):
    settings = {**digits, "search.evaluations": 12, "search.engine": "random"}
    records = [
        gecnn.evolve(None, settings, fitness=lambda _: random.random(), checkpoint=None) for _ in range(2)
    ]
    first, second = ([candidate.result.fitness for candidate in record.candidates] for record in records)
    assert first == second and len(set(first)) == 12


def test_a_function_that_always_fails_is_an_error_that_names_the_cause(digits):
    with pytest.raises(gecnn.GecnnError, match="ZeroDivisionError"):
        gecnn.evolve(None, {**digits, "search.evaluations": 3}, fitness=lambda _: 1 / 0, checkpoint=None)


def test_a_function_short_of_memory_through_earlier_calls_gets_a_new_process(digits):
    hoard = []

    def leaky(tokens):
        hoard.append(tokens)
        if len(hoard) > 2:
            raise MemoryError
        return 1

    record = gecnn.evolve(None, {**digits, "search.evaluations": 9}, fitness=leaky, checkpoint=None)
    assert [candidate.result.fitness for candidate in record.candidates] == [1] * 9


def test_a_script_gives_the_same_searches_under_mpi(digits, tmp_path):
    (tmp_path / "script.py").write_text(
        "import gecnn\n"
        "number = lambda tokens: int(''.join(tokens))\n"
        "for seed in 1, 2:\n"
        "    settings = {'search.grammar': 'digits.bnf', 'search.evaluations': 24, 'search.seed': seed}\n"
        "    record = gecnn.evolve(None, settings, fitness=number, checkpoint=None, quiet=True)\n"
        "    if record:\n"
        "        print([c.network for c in record.candidates])\n"
    )
    alone, together = (
        support.gecnn(
            cwd=tmp_path, program=[sys.executable, "script.py"], launcher=support.mpich(ranks)
        ).stdout
        for ranks in (0, 4)
    )
    assert alone == together and len(set(alone.splitlines())) == 2


def test_hours_end_the_runs_at_a_count_that_repeats_the_search(digits, tmp_path):
    def slow(tokens):
        time.sleep(0.05)
        return total(tokens)

    def evolve(more, name):
        return gecnn.evolve(
            None, {**digits, "search.runs": 2, **more}, fitness=slow, checkpoint=tmp_path / name
        )

    def networks(record):
        return [(c.run, c.network, c.result.fitness) for c in record.candidates]

    timed = evolve({"search.hours": 3 / 3600}, "timed")
    assert len(timed.candidates) == 2 * timed.cutoff > 0
    assert networks(evolve({"search.evaluations": timed.cutoff}, "counted")) == networks(timed)
    assert evolve({"search.hours": 3 / 3600}, "timed").candidates == timed.candidates
    longer = evolve({"search.hours": (timed.seconds + 3) / 3600}, "timed")
    assert longer.cutoff > timed.cutoff and longer.seconds > timed.seconds
    assert len(evolve({"search.evaluations": longer.cutoff + 2}, "timed").candidates) == 2 * longer.cutoff + 4


def test_a_users_tokens_stay_text_in_the_csv(tmp_path):
    (tmp_path / "g.bnf").write_text("<s> ::= '=1+1' | '@x'")
    gecnn.evolve(
        None, {"search.grammar": tmp_path / "g.bnf"}, fitness=len, checkpoint=tmp_path / "checkpoint.h5"
    )
    table = support.gecnn("history", cwd=tmp_path).stdout
    assert ",'=1+1," in table and ",'@x," in table and len(table.splitlines()) == 3


def test_rungs_give_the_function_a_share_and_a_resume_keeps_every_short_result(digits, tmp_path):
    def rough(tokens, share):
        return total(tokens) + (share < 1) * (int(tokens[0]) % 2)

    def evolve(count, name, **functions):
        settings = {**digits, "search.rungs": [0.25, 1], "search.evaluations": count}
        functions = {"fitness": rough, "cost": lambda tokens: 1 + int(tokens[3]), **functions}
        return gecnn.evolve(None, settings, checkpoint=tmp_path / name, **functions)

    def rows(record):
        trials = *record.candidates, *record.screenings
        return [(trial.index, trial.share, trial.result.fitness) for trial in trials]

    whole, _, extended = evolve(40, "whole"), evolve(17, "parts"), evolve(40, "parts")
    assert rows(whole) == rows(extended) == rows(gecnn.load(tmp_path / "parts"))
    assert len(whole.candidates) == 40 and len(whole.screenings) > 4 and whole.winner.share == 1
    assert all(c.result.fitness == rough(c.network.split(), c.share) for c in whole.candidates)
    for functions, cause in (
        ({"fitness": total}, r"must be fitness\(tokens, share\)"),
        ({"cost": lambda _: 0}, "cost function gives 0.0 for"),
        ({"cost": lambda tokens: tokens[9]}, "cost function fails on .*IndexError"),
    ):
        with pytest.raises(gecnn.InputError, match=cause):
            evolve(5, cause[:15], **functions)
