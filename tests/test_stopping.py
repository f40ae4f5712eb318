"""Early stopping drops the hopeless and spares slow starters."""

import pytest

from benchmarks.recordings import read_trainings
from benchmarks.stopping import measure, sets
from gecnn.config.experiment import make_experiment
from gecnn.records import Candidate, Outcome, Result
from gecnn.search.stopping import Stopping


def rising(first, last, epochs, pace):
    """A curve whose distance from `last` shrinks by `pace` over each fiftieth of the epochs."""
    return tuple(last - (last - first) * pace ** (50 * epoch / epochs) for epoch in range(epochs))


def candidate(result=None, parameters=1000, index=0):
    return Candidate(run=0, index=index, genome=(0,), parameters=parameters, result=result)


def led_by(*curves, parameters=1000, objective=None):
    settings = {"training.epochs": len(curves[0]), "search.second_objective": objective}
    stopping = Stopping(make_experiment(settings))
    for index, curve in enumerate(curves * 3):
        stopping.note_result(candidate(Result(Outcome.OK, curve[-1], curve), parameters, index))
    return stopping


def stops(stopping, curve, parameters=1000):
    return any(max(curve[:epoch]) < bar for epoch, bar in stopping.thresholds(candidate(None, parameters)))


@pytest.mark.parametrize("epochs", [3, 6, 50, 500])
@pytest.mark.parametrize(
    ("leader", "slow", "hopeless"),  # the first and the last accuracy of each
    [
        ((0.54, 0.70), (0.37, 0.73), (0.35, 0.40)),
        ((0.98, 0.992), (0.94, 0.994), (0.91, 0.925)),
        ((0.03, 0.08), (0.005, 0.09), (0.005, 0.005)),
    ],
    ids=["like CIFAR-10", "near 99%", "200 classes"],
)
def test_a_slow_starter_is_spared_and_a_hopeless_one_stopped(epochs, leader, slow, hopeless):
    stopping = led_by(rising(*leader, epochs, 0.7))
    assert not stops(stopping, rising(*slow, epochs, 0.75))
    assert stops(stopping, rising(*hopeless, epochs, 0.7))


@pytest.mark.parametrize("epochs", [1, 2, 3, 6, 50, 500])
def test_rungs_rise_and_lie_before_the_last_epoch(epochs):
    rungs = [epoch for epoch, _ in led_by((0.9,) * epochs).thresholds(candidate())]
    assert rungs == sorted(set(rungs) & set(range(1, epochs)))
    assert bool(rungs) == (epochs > 1)


def test_leaders_without_a_fault_still_leave_a_margin():
    assert not stops(led_by((1.0,) * 50), (0.99,) + (0.9999,) * 49)


def test_the_best_finishers_set_the_bars_and_not_the_fastest_starters():
    slow = rising(0.2, 0.8, 50, 0.9)
    assert not stops(led_by((0.7,) * 50, slow), slow)


def test_with_a_second_objective_only_networks_no_larger_set_the_bars():
    poor = (0.3,) * 50
    assert stops(led_by((0.8,) * 50), poor, parameters=999)
    stopping = led_by((0.8,) * 50, objective="parameters")
    assert not stops(stopping, poor, parameters=999)
    assert stops(stopping, poor, parameters=1000)


@pytest.mark.parametrize(
    "result",
    [
        Result(Outcome.OK, 123.0),
        Result(Outcome.DIVERGED, None, (0.9,) * 50),
        Result(Outcome.STOPPED, 0.9, (0.9,)),
    ],
)
def test_results_without_a_whole_curve_or_a_fitness_set_no_bars(result):
    stopping = Stopping(make_experiment({}))
    for index in range(5):
        stopping.note_result(candidate(result, index=index))
    assert stopping.thresholds(candidate()) == ()


def test_real_curves_take_a_third_of_the_epochs_and_keep_the_best_network():
    groups = sets(read_trainings("random"), read_trainings("designed"))
    figures = {name: measure(trainings, lanes=8, orders=300) for name, trainings in groups.items()}
    assert figures["random"][0] >= 3
    assert [kept >= 0.99 for _, kept in figures.values()] == [True] * 4
