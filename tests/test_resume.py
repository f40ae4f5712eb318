"""How a command's budget meets a stored one."""

from pathlib import Path

import pytest

from gecnn.checkpoint.resume import resume
from gecnn.config.experiment import Experiment, override
from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Candidate, Record


def settings(budget):
    return {f"search.{key}": value for key, value in budget.items()}


def resumed(stored, cutoff, named, given):
    """The evaluations, hours and cutoff of a search that has bred 30."""
    bred = [Candidate(run=0, index=index, genome=(0,)) for index in range(30)]
    experiment, named = (budget and override(Experiment(), settings(budget)) for budget in (stored, named))
    record = Record(experiment, load_grammar("paper").text, "data", candidates=bred, cutoff=cutoff)
    record = resume(Path("c.h5"), record, named, settings(given))
    return record.experiment.search.evaluations, record.experiment.search.hours, record.cutoff


HOUR, BOTH = {"hours": 1}, {"hours": 1, "evaluations": 100}


@pytest.mark.parametrize(
    ("stored", "cutoff", "named", "given", "expected"),
    [
        # The same command changes nothing.
        (HOUR, 30, None, {}, (None, 1, 30)),
        (HOUR, 30, HOUR, {}, (None, 1, 30)),
        (HOUR, 30, {"evaluations": 40}, HOUR, (None, 1, 30)),
        (BOTH, 30, None, BOTH, (100, 1, 30)),
        (BOTH, 30, None, HOUR, (100, 1, 30)),
        # A file from before an extension does not undo it.
        ({"hours": 2}, None, HOUR, {}, (None, 2, None)),
        ({"evaluations": 90}, None, {"evaluations": 40}, {}, (90, None, None)),
        # Extensions.
        (HOUR, 30, None, {"hours": 2}, (None, 2, None)),
        (HOUR, 30, None, {"hours": 4, "evaluations": 500}, (500, 4, None)),
        (HOUR, 30, {"evaluations": 450}, {}, (450, None, None)),
        (BOTH, 30, None, {"evaluations": 100}, (100, None, None)),
        ({"evaluations": 30}, None, None, HOUR, (None, 1, None)),
        # Hours that are still running take a cap, and leave a count when they are unset.
        (HOUR, None, None, {"evaluations": 500}, (500, 1, None)),
        (HOUR, None, None, {"hours": None}, (200, None, None)),
    ],
)
def test_a_budget_is_kept_or_extended(stored, cutoff, named, given, expected):
    assert resumed(stored, cutoff, named, given) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [({"hours": 0.5}, "hours is 1.0, which cannot be lowered"), ({"evaluations": 29}, "is 30, which cannot")],
)
def test_a_budget_cannot_be_lowered(given, message):
    with pytest.raises(InputError, match=message):
        resumed(HOUR, None, None, given)
