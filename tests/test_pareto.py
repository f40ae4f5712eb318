"""The Pareto front of fitness against size."""

from hypothesis import given
from hypothesis import strategies as st

from gecnn.records import Candidate, Outcome, Result
from gecnn.search.pareto import pareto_front


def candidate(index, parameters, fitness, outcome=Outcome.OK, **fields):
    return Candidate(
        run=0, index=index, genome=(0,), parameters=parameters, result=Result(outcome, fitness), **fields
    )


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(-3, 3)), max_size=20))
def test_the_front_is_what_nothing_dominates_smallest_first(points):
    front = pareto_front([candidate(index, *point) for index, point in enumerate(points)], "parameters")
    undominated = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)}
    assert [c.index for c in front] == [points.index(point) for point in sorted(undominated)]


def test_only_finished_originals_are_on_the_front():
    candidates = [
        candidate(0, 50, 0.5),
        candidate(1, 10, 0.9, Outcome.STOPPED),
        candidate(2, 10, None, Outcome.FAILED),
        candidate(3, 10, 0.9, original=0),
        Candidate(run=0, index=4, genome=(0,)),
    ]
    assert pareto_front(candidates, "parameters") == candidates[:1]


def test_the_objective_decides_which_size_counts():
    lean, quick = candidate(0, 10, 0.9, flops=500), candidate(1, 20, 0.8, flops=100)
    assert pareto_front([lean, quick], "parameters") == [lean]
    assert pareto_front([lean, quick], "flops") == [quick, lean]
