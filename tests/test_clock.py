"""The rules of the search clock, with an engine that follows a script."""

from dataclasses import replace

import pytest

from gecnn.config.experiment import make_experiment
from gecnn.grammar.bnf import parse_grammar
from gecnn.records import Outcome, Result
from gecnn.search.clock import Run
from gecnn.search.engine import Child
from gecnn.search.space import NetworkSpace

GRAMMAR = parse_grammar(
    "<net> ::= Conv2D <filters> <size> Dense 10\n<filters> ::= [1, 999]\n<size> ::= 3 | 99"
)
SPACE = NetworkSpace(GRAMMAR, (64, 64, 3), 10)
HEAVY, LIGHT, BAD = (0, 998, 0), (0, 0, 0), (0, 0, 1)  # 290 and 0.3 MFLOPs, and a kernel wider than the image
GOOD = Result(Outcome.OK, 0.8, (0.8,) * 50, seconds=3.0)


def light(number):
    return 0, number, 0


class Script:
    def __init__(self, genomes, lanes, generational):
        self.genomes, self.lanes, self.generational, self.heard = genomes, lanes, generational, []
        self.open_lanes = lanes

    def breed(self, index, rng):
        return Child(self.genomes[index]) if index < len(self.genomes) else None

    def note_bred(self, candidate):
        """A script follows no news."""

    def note_result(self, candidate):
        self.heard.append(candidate.index)


def make_run(*genomes, lanes=2, generational=False, stopping=False, stored=()):
    experiment = make_experiment({"training.early_stopping": stopping})
    return Run(0, experiment, SPACE, Script(genomes, lanes, generational), stored)


def bred(run, budget=99, most=None):
    return [candidate.index for candidate in run.advance(budget, most)]


def test_breeding_stops_at_the_lanes_the_budget_and_the_most_asked_for():
    genomes = [light(number) for number in range(9)]
    assert bred(make_run(*genomes, lanes=4)) == [0, 1, 2, 3]
    assert bred(make_run(*genomes, lanes=4), budget=3) == [0, 1, 2]
    assert bred(make_run(*genomes, lanes=4), most=2) == [0, 1]


def test_a_result_waits_for_one_that_was_predicted_to_end_sooner():
    run = make_run(HEAVY, LIGHT, light(1))
    run.advance(99)
    run.record(0, GOOD)
    assert (bred(run), run.engine.heard) == ([], [])
    run.record(1, GOOD)
    assert (bred(run), run.engine.heard) == ([2], [1])


def test_a_heavy_network_holds_up_no_light_one():
    run = make_run(HEAVY, *map(light, range(6)))
    run.advance(99)
    for index in range(1, 6):
        run.record(index, GOOD)
        assert bred(run) == [index + 1]


def test_a_generation_empties_all_lanes_before_any_is_refilled():
    run = make_run(HEAVY, *map(light, range(3)), generational=True)
    run.advance(99)
    run.record(1, GOOD)
    assert bred(run) == []
    run.record(0, GOOD)
    assert bred(run) == [2, 3]


def test_an_invalid_genome_ends_at_once():
    run = make_run(LIGHT, BAD, HEAVY)
    assert (bred(run), run.engine.heard) == ([0, 1, 2], [1])
    assert run.candidates[1].result.outcome is Outcome.BAD_SHAPE


def test_a_repeat_takes_its_originals_result_without_its_cost_and_ends_after_it():
    run = make_run(LIGHT, LIGHT)
    _, repeat = run.advance(99)
    assert (repeat.original, repeat.trained, repeat.result) == (0, False, None)
    run.record(0, GOOD)
    run.advance(99)
    assert (repeat.result.fitness, repeat.result.seconds, run.engine.heard) == (0.8, 0, [0, 1])


def test_a_used_up_space_ends_the_run_once_its_lanes_are_empty():
    run = make_run(LIGHT)
    run.advance(99)
    assert (run.exhausted, run.idle) == (True, False)
    run.record(0, GOOD)
    assert (bred(run), run.idle) == ([], True)


def at_the_rungs():
    """Candidates 3 (heavy) and 4 (light) are under way, with bars. 4 ends between 3's epochs 8 and 12."""
    run = make_run(*map(light, range(3)), HEAVY, *map(light, range(3, 6)), stopping=True)
    for index in range(3):
        run.advance(99)
        run.record(index, GOOD)
    run.candidates[3].passed = 4
    assert bred(run) == [4]
    return run


def test_bars_are_fixed_at_breeding_from_the_results_that_the_clock_has_taken():
    assert [bool(candidate.thresholds) for candidate in at_the_rungs().candidates] == [False] * 3 + [True] * 2


def test_a_stopped_candidate_frees_its_lane_at_its_rung():
    run = at_the_rungs()
    run.record(3, Result(Outcome.STOPPED, 0.1, (0.1,) * 8))
    run.candidates[4].passed = 30
    assert (bred(run), run.engine.heard[-1]) == ([5], 3)


def test_the_clock_waits_at_a_rung_until_it_hears_that_the_training_went_on():
    run = at_the_rungs()
    run.record(4, GOOD)
    assert bred(run) == []
    run.candidates[3].passed = 8
    assert bred(run) == [5]


def test_a_stored_run_that_lacks_a_result_it_bred_from_is_refused():
    stored = [replace(candidate, result=None) for candidate in at_the_rungs().candidates]
    with pytest.raises(ValueError, match="candidate 2"):
        make_run(stored=stored)
