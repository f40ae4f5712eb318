"""What the tree and random engines find, where they end, and where they start."""

from collections import Counter
from dataclasses import replace
from itertools import product
from random import Random
from statistics import fmean

import pytest

from gecnn.config.experiment import make_experiment
from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.trees import TreeMapper
from gecnn.records import Outcome, Result
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.features import FeatureExtractor
from gecnn.search.space import NetworkSpace, Phenotype, TokenSpace
from gecnn.search.surrogate import Point, Surrogate

PAPER = NetworkSpace(load_grammar("paper"), (32, 32, 3), 10)
WORDS = TokenSpace(parse_grammar("<word> ::= " + "<letter> " * 8 + "\n<letter> ::= a | b | c | d"))
DESIGNED = (
    "Conv2D 128 3x3 relu, Conv2D 128 3x3 relu, MaxPooling2D 2x2 same, Conv2D 128 3x3 relu, "
    "Conv2D 128 3x3 relu, AveragePooling2D 6x6 same, Dropout 0.5, Dense 10"
)
both_engines = pytest.mark.parametrize("engine", ["tree", "random"])


def search(space, budget, fitness=lambda candidate: Random(candidate.network).random(), **settings):
    experiment = make_experiment({f"search.{name}": value for name, value in settings.items()})
    run = Run(0, experiment, space, make_engine(experiment, space))
    while bred := run.advance(budget):
        for candidate in bred:
            value = fitness(candidate)
            run.record(candidate.index, Result(Outcome.FAILED if value is None else Outcome.OK, value))
    return run


def networks(run):
    return [candidate.network for candidate in run.candidates]


def matches(first, second="a b c d d c b a"):
    return sum(a == b for a, b in zip(first.split(), second.split(), strict=True))


def test_first_networks_are_spread_over_depths():
    depths = Counter(text.count(",") + 1 for text in networks(search(PAPER, 400, engine="random")))
    assert all(depths[layers] >= 15 for layers in range(4, 11))


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e300, 0), (1e-9, -5)])
def test_the_best_of_65536_words_is_found_in_80_evaluations_at_any_scale_of_fitness(scale, offset):
    run = search(WORDS, 80, lambda c: scale * matches(c.network) + offset, parallel=1)
    assert "a b c d d c b a" in networks(run)


def test_what_suits_a_layer_is_learnt_for_every_position_and_depth():
    def liked(candidate):
        return min(candidate.network.count("128 3x3 relu"), 4) + 0.1 * sum(
            min(candidate.network.count(word), 4) for word in ("Conv2D 128", "3x3", "relu")
        )

    # One convolution in 72 is of this kind, so chance does not give four.
    assert max(text.count("128 3x3 relu") for text in networks(search(PAPER, 150, liked))) >= 4


def test_a_pending_candidate_lowers_the_upper_confidence_bound_mostly_near_itself():
    mapper = TreeMapper(WORDS.grammar)

    def features(*words):
        trees = (mapper.tree((0, *map("abcd".index, word))) for word in words)
        return [Point(FeatureExtractor(mapper).extract(tree, Phenotype(Outcome.OK)), 0) for tree in trees]

    known, children = features("aaaaaaaa", "abababab", "bbbbbbbb"), features("ccccccca", "dddddddd")
    before, after = (
        Surrogate(known, [1, 2, 3], pending).upper_confidence_bound(children, 1.5)
        for pending in ([], features("cccccccc"))
    )
    near, far = before - after
    assert near > 4 * abs(far)


def test_lanes_open_gradually_so_that_early_children_have_parents():
    run = search(WORDS, 100)
    assert sum(not candidate.parents for candidate in run.candidates[:16]) <= 5
    assert max(c.index - c.events for c in run.candidates) == 15  # as many others were under way


def test_short_trainings_screen_and_the_better_children_earn_full_ones():
    run = search(WORDS, 80, lambda c: matches(c.network), rungs=[0.1, 1])
    screened = [c for c in run.candidates if c.share < 1]
    promoted = [screening.result.fitness for screening in run.screenings]
    assert len(run.candidates) == 80 and 10 < len(promoted) < 20
    assert fmean(promoted) > fmean(c.result.fitness for c in screened)
    assert {c.result.outcome for c in screened} == {Outcome.STOPPED}
    assert any(c.can_win and c.network == "a b c d d c b a" for c in run.candidates)


@pytest.mark.parametrize(("rungs", "budget", "least"), [([0.25, 1], 3, 3), ([0.001, 1], 20, 3)])
def test_a_short_search_still_has_full_trainings_to_choose_from(rungs, budget, least):
    assert sum(c.can_win for c in search(WORDS, budget, rungs=rungs).candidates) >= least


def test_full_trainings_find_what_short_ones_speak_against():
    def fitness(candidate):
        return matches(candidate.network) - 9 * (candidate.share < 1 and candidate.network.endswith("a"))

    run = search(WORDS, 200, fitness, rungs=[0.1, 1])
    assert max(c.result.fitness for c in run.candidates if c.can_win) == 8


def test_a_used_up_space_gets_all_of_its_full_trainings():
    run = search(TokenSpace(parse_grammar("<w> ::= <l> <l>\n<l> ::= a | b | c")), 99, rungs=[0.1, 0.3, 1])
    assert [candidate.can_win for candidate in run.candidates] == [True] * 9


def test_of_equally_fit_children_the_cheaper_ones_are_bred():
    def cost(tokens):
        return 10.0 ** tokens[4:].count("a")

    def spent(space):
        run = search(space, 60, lambda c: matches(c.network[:7], "a b c d"))
        return sum(cost(tuple(c.network.split())) for c in run.candidates[10:])

    assert spent(replace(WORDS, cost=cost)) < spent(WORDS) / 2


def test_a_second_objective_finds_fitter_small_networks():
    def fitness(candidate):
        return candidate.parameters**0.1 + 0.1 * min(candidate.network.count("3x3 relu"), 3)

    def small(**settings):
        return [
            fitness(c) for c in search(PAPER, 100, fitness, **settings).candidates if c.parameters < 50_000
        ]

    plain, steered = small(), small(second_objective="parameters")
    assert len(steered) > 2 * len(plain)
    assert max(steered) > max(plain)


@pytest.mark.parametrize("value", [None, 0.5])
def test_the_search_goes_on_when_all_trainings_fail_or_tie(value):
    assert len(set(networks(search(WORDS, 30, lambda _: value, parallel=2)))) == 30


@both_engines
def test_a_small_space_is_used_up_to_the_last_network(engine):
    space = TokenSpace(parse_grammar("<word> ::= <l> <l> <l> <l>\n<l> ::= a | b | c"))
    run = search(space, 1000, engine=engine)
    assert sorted(networks(run)) == [" ".join(word) for word in product("abc", repeat=4)]
    assert run.exhausted


@both_engines
def test_a_network_that_random_draws_would_never_meet_is_still_bred(engine):
    chain = "".join(f"<r{n}> ::= end | x <r{n + 1}>\n" for n in range(40)) + "<r40> ::= end"
    assert len(search(TokenSpace(parse_grammar(chain)), 1000, engine=engine).candidates) == 41


@both_engines
def test_limits_that_leave_few_networks_give_exactly_those(engine):
    grammar = parse_grammar("<net> ::= Dense [1, 5000] Dense 2")
    run = search(NetworkSpace(grammar, (2, 2, 1), 2, max_parameters=30), 99, engine=engine)
    assert sorted(c.parameters for c in run.candidates) == [9, 16, 23, 30]  # 5 u + 2 (u + 1)


@both_engines
def test_a_tight_limit_on_an_endless_grammar_is_met(engine):
    # Only 16 filters of 3x3, pooled down to one cell, fit: 448 + 170 parameters.
    run = search(replace(PAPER, max_parameters=620), 20, engine=engine)
    assert [candidate.parameters for candidate in run.candidates] == [618] * 20


def test_limits_that_no_network_meets_end_the_search():
    run = search(replace(PAPER, max_flops=1000), 10)
    assert (run.candidates, run.exhausted) == ([], True)


def test_endless_derivations_of_a_single_network_end_the_search():
    assert networks(search(TokenSpace(parse_grammar("<a> ::= <b> x\n<b> ::= <b> <b> | ''")), 10)) == ["x"]


def test_start_networks_come_first_and_are_bred_from():
    genome = "[0, 0, 1, 0, 0, 2, 2, 0, 0]"
    run = search(PAPER, 12, lambda c: c.network.count("128"), start=[DESIGNED, genome, DESIGNED], parallel=2)
    assert networks(run)[:2] == [DESIGNED, "Conv2D 32 3x3 relu, Dense 10"]
    assert len(set(networks(run))) == 12
    assert any(0 in candidate.parents for candidate in run.candidates)


@pytest.mark.parametrize(
    "grammar",
    [
        PAPER.grammar.text,
        "<n> ::= class_name Conv2D kernel_size <k> filters [1, 64] <r>\n<k> ::= 3 | 5\n"
        "<r> ::= 'MaxPool2D, Dense units=99'",
    ],
    ids=["the paper's", "keyed, with defaults"],
)
def test_a_start_network_and_the_grammar_may_each_use_any_spelling(grammar):
    space = replace(PAPER, grammar=parse_grammar(grammar))
    run = search(space, 1, start=["conv2d(filters=32, kernel_size=(5, 5)); MAXPOOL2D; dense 7"])
    assert networks(run) == ["Conv2D 32 5x5 linear, MaxPooling2D 2x2 valid, Dense 10"]


def test_numbers_are_tokens_where_the_grammar_has_them_and_a_genome_in_brackets():
    space = TokenSpace(parse_grammar("<n> ::= <l> <l>\n<l> ::= 2 | 1 | 0"))
    assert networks(search(space, 2, start=["0 2", "[0, 0, 1]"])) == ["0 2", "2 1"]


@pytest.mark.parametrize(
    ("space", "entry", "cause"),
    [
        (PAPER, "Conv2D 32 3, Conv2D 48 3, Dense 10", "cannot derive it.* layer 2, Conv2D 48"),
        (PAPER, "Conv2D 32 3, Dropout 0.7, Dense 10", "cannot derive it.* layer 2, Dropout 0.7"),
        (PAPER, "Conv2D 32 3, MaxPooling2D 6, Conv2D 32 7, Dense 10", "does not fit"),
        (PAPER, "Conv3D 32 3, Dense 10", "not a layer"),
        (PAPER, "", "needs a Dense"),
        (PAPER, "[0]", "998 expansions"),
        (PAPER, "1, -2", "not a genome"),
        (replace(PAPER, max_parameters=1000), DESIGNED, "max_parameters"),
        (PAPER, "Conv2D 16 3" + ", MaxPool2D 2 same" * 300 + ", Dense 10", "cannot derive"),
        (WORDS, "a b c", "cannot derive"),
        (WORDS, "a 'b", "quotation"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_start_entry_that_cannot_be_used_is_named_with_the_cause(space, entry, cause):
    with pytest.raises(InputError, match=f"search.start, entry 1 .*{cause}") as error:
        make_engine(make_experiment({"search.start": [entry]}), space)
    assert entry[:100] in str(error.value)


@pytest.mark.parametrize("engine", ["ge", "random"])
def test_start_networks_and_rungs_need_the_tree_engine(engine):
    with pytest.raises(InputError, match=r"search\.rungs needs the tree engine"):
        make_engine(make_experiment({"search.rungs": [0.5, 1], "search.engine": engine}), PAPER)
    with pytest.raises(InputError, match="needs the tree engine"):
        make_engine(make_experiment({"search.start": [DESIGNED], "search.engine": engine}), PAPER)
