"""The stages of a search, with results made up by the test."""

from dataclasses import replace

import pytest

from gecnn.checkpoint import file
from gecnn.checkpoint.writer import needed_files
from gecnn.config.experiment import make_experiment, override
from gecnn.config.loading import load_experiment
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.records import Candidate, Outcome, Record, Result, Stage
from gecnn.results.status import render
from gecnn.results.summary import summarise
from gecnn.search.controller import SearchController
from gecnn.search.forecast import Forecast, Load
from gecnn.search.space import NetworkSpace

WIDTHS = parse_grammar("<s> ::= Dense [1, 6] Dense 10")


def play(experiment, grammar, score, until=Stage.DONE):
    record = Record(experiment, grammar.text, "made up", (32, 32, 3), tuple("0123456789"))
    controller = SearchController(record, NetworkSpace(grammar, (32, 32, 3), 10))
    while True:
        trials = controller.advance()
        if controller.stage is until:
            return controller
        for trial in trials:
            controller.note_result(trial, score(controller.candidate(trial), trial))


def width(candidate):
    return int(candidate.network.split()[1].rstrip(","))


def lucky_six(candidate, trial):
    """Wider is better, but 6 only seems so in the search. On the test set, narrower is better."""
    fitness = 0.1 if width(candidate) == 6 and trial is not candidate else width(candidate) / 10
    test = 1 / width(candidate) if getattr(trial, "stage", None) is Stage.FINAL else None
    return Result(Outcome.OK, fitness, (fitness,), test=test, seconds=10.0, platform=f"GPU {trial.run}")


def test_the_winner_is_the_best_finalist_over_several_seeds():
    experiment = make_experiment({"search.engine": "random", "search.runs": 2, "final.finalists": 3})
    controller = play(experiment, WIDTHS, lucky_six)
    planned = [(again.stage, width(controller.candidate(again))) for again in controller.retrainings]
    assert planned == [("selection", n) for n in (6, 5, 4) * 2] + [("final", 5)]
    assert width(controller.winner) == 5
    assert "more than one platform" in render(summarise(controller.record(0.0)))


def test_a_stopped_candidate_never_wins():
    def score(candidate, trial):
        return (
            Result(Outcome.STOPPED, 0.9, (0.9,)) if width(candidate) > 1 else Result(Outcome.OK, 0.2, (0.2,))
        )

    assert width(play(make_experiment({"search.engine": "random"}), WIDTHS, score).winner) == 1


def test_status_shows_the_pareto_front():
    def score(candidate, trial):
        return Result(Outcome.OK, [0.3, 0.2, 0.5, 0.5, 0.7, 0.6][width(candidate) - 1])

    experiment = make_experiment({"search.engine": "random", "search.second_objective": "parameters"})
    summary = summarise(play(experiment, WIDTHS, score).record(0.0))
    assert [row["network"] for row in summary["pareto"]] == [f"Dense {n}, Dense 10" for n in (1, 3, 5)]
    assert "Pareto front of fitness and parameters" in render(summary)


def test_the_forecast_leaves_time_for_the_reruns_and_the_final_trainings():
    settings = {"search.engine": "random", "final.finalists": 3, "final.retrain": 4, "final.epochs": 500}
    controller = play(make_experiment(settings), WIDTHS, lucky_six, until=Stage.SELECTION)
    # On two cores: six reruns of 10 s, then four final trainings of ten times that.
    forecast = Forecast(controller, controller.record(0.0))
    assert forecast.time_to_end(Load(devices=2, slots=1)) == pytest.approx(30 + 200)
    controller.stage = Stage.SEARCH
    assert forecast.time_to_end(Load(devices=2, slots=1)) == pytest.approx(30 + 200)


@pytest.mark.parametrize(
    ("change", "figures"),
    [({"search.seed": 7}, True), ({"training.epochs": 49}, False), ({"ge.prune": 0.2}, False)],
)
def test_the_papers_figures_stand_beside_its_protocol_only(change, figures):
    def score(candidate, trial):
        return Result(Outcome.OK, 0.5, test=None if trial is candidate else 0.7 + trial.repeat / 1000)

    experiment = override(load_experiment("cifar10"), {"search.evaluations": 600, **change})
    text = render(summarise(play(experiment, load_grammar("paper"), score).record(0.0)))
    assert "30 of 30 trainings: mean 71.45%, deviation 0.88%, best 72.90%" in text
    assert ("mean 72.84%, best 76.34%" in text) == figures


def test_a_checkpoint_gives_back_all_that_it_was_given(tmp_path):
    record = play(
        make_experiment({"search.engine": "ge", "search.evaluations": 45}), WIDTHS, lucky_six
    ).record(1.5)
    waiting = Candidate(
        run=0, index=45, genome=(1, 2), thresholds=((2, 0.1), (5, 1 / 3)), passed=2, state="s", events=9
    )
    failed = replace(
        waiting, index=46, original=45, result=Result(Outcome.FAILED, reason="größe", worker="3 a")
    )
    record = replace(record, candidates=[*record.candidates, waiting, failed], cutoff=47)
    file.save(tmp_path / "c.h5", record)
    assert file.load(tmp_path / "c.h5") == record
    assert len(record.populations[0]) == 3


def test_under_hours_the_runs_stay_level_and_end_once_they_only_repeat_themselves():
    experiment = override(make_experiment({"search.engine": "ge", "search.runs": 2}), {"search.hours": 1})
    controller = SearchController(
        Record(experiment, WIDTHS.text, "made up"), NetworkSpace(WIDTHS, (32, 32, 3), 10)
    )
    slow = []
    while controller.has_work:
        for trial in controller.advance():
            if trial.run:
                slow.append(trial)
            else:
                controller.note_result(trial, lucky_six(trial, trial))
    assert 100 < len(controller.runs[0].candidates) < 200 and len(controller.runs[1].candidates) == 20
    while controller.stage is Stage.SEARCH:
        for trial in slow:
            controller.note_result(trial, lucky_six(trial, trial))
        slow = controller.advance()
    assert [len(run.candidates) for run in controller.runs] == [controller.cutoff] * 2
    assert 5000 < controller.cutoff < 6000


def test_a_test_score_stands_while_its_lost_weights_are_trained_again():
    record = play(make_experiment({"search.engine": "random", "final.retrain": 2}), WIDTHS, lucky_six).record(
        0.0
    )
    controller = SearchController(record, NetworkSpace(WIDTHS, (32, 32, 3), 10))
    (again,) = controller.advance()
    assert (again.stage, again.repeat) == ("final", 0)
    assert summarise(controller.record(0.0))["test"]["accuracies"] == [0.2, 0.2]
    controller.note_result(again, Result(Outcome.DIVERGED))
    assert summarise(controller.record(0.0))["test"]["accuracies"] == [0.2, 0.2]


def with_weights(controller, score):
    """Give every due trial its result, and yield the record after each."""
    while controller.stage is not Stage.DONE:
        for trial in controller.advance():
            result = score(controller.candidate(trial), trial)
            kept = trial is controller.model and result.outcome is Outcome.OK
            controller.note_result(
                trial, replace(result, weights=f"{trial.index}.{trial.repeat}" if kept else "")
            )
            yield controller.record(0.0)


def begin(record, **settings):
    experiment = override(record.experiment, settings)
    return SearchController(replace(record, experiment=experiment), NetworkSpace(WIDTHS, (32, 32, 3), 10))


EMPTY = Record(make_experiment({"search.engine": "random", "final.retrain": 2}), WIDTHS.text, "made up")


def test_an_extension_keeps_the_earlier_winners_model_until_it_has_a_new_one():
    first = begin(EMPTY, **{"search.evaluations": 1})
    *_, before = with_weights(first, lucky_six)
    longer = begin(before, **{"search.evaluations": 6})
    for record in with_weights(longer, lucky_six):
        assert "0.0" in needed_files(record)
        assert summarise(record)["earlier_winner"]["test"] == summarise(before)["test"]
        assert (summarise(record)["test"] or {"mean": 0.2})["mean"] == 0.2
    assert "Winner before the extension" in render(summarise(record))
    after = longer.record(0.0)
    assert needed_files(after) - {""} == {f"{after.winner.index}.0"} and not after.earlier_winner
    assert [again.result.weights for again in longer.replaced] == ["0.0", ""]


def test_the_weights_are_those_of_the_first_final_training_that_does_not_diverge():
    def score(candidate, trial):
        diverges = getattr(trial, "stage", None) is Stage.FINAL and trial.repeat == 0
        return Result(Outcome.DIVERGED) if diverges else lucky_six(candidate, trial)

    *_, record = with_weights(begin(EMPTY), score)
    assert [again.result.weights for again in record.finals] == ["", f"{record.winner.index}.1"]


def test_a_final_training_that_was_stored_as_failed_is_due_again():
    *_, record = with_weights(begin(EMPTY), lucky_six)
    record.finals[0].result = Result(Outcome.FAILED)
    assert begin(record).advance() == record.finals[:1]
