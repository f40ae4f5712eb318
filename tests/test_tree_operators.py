"""Derivation trees, their growth and the operators on them."""

from itertools import islice
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gecnn.grammar.analysis import numeric_order, strongly_connected_components
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import derive
from gecnn.search import operators
from gecnn.search.space import TokenSpace
from gecnn.search.start import start_genomes

ITEMS = "\n<item> ::= a | b | c"
LISTS = {
    "right": "<list> ::= <item> <list> | ''",
    "left": "<list> ::= <list> <item> | ''",
    "the paper's": "<list> ::= <list> <list> | <item> | ''",
    "indirect": "<list> ::= <more> | ''\n<more> ::= <item> <list>",
}
NESTED = "<list> ::= <item> | <item> <list>\n<item> ::= x [1, 9] | ( <list> ) | { <list> + <list> }"
GROWERS = [Grower(load_grammar("paper")), Grower(parse_grammar(NESTED))]
every_list = pytest.mark.parametrize("rules", [rules + ITEMS for rules in LISTS.values()], ids=list(LISTS))


def tree_of(grower, text):
    return grower.tree(start_genomes(TokenSpace(grower.grammar), (text,))[0])


def children(operator, rules, text):
    grower = Grower(parse_grammar(rules))
    tree = tree_of(grower, text)
    genomes = (operator(grower, tree, Random(seed)) for seed in range(400))
    return {" ".join(derive(grower.grammar, genome)) for genome in genomes if genome}


def test_a_value_moves_to_a_neighbour_by_size_and_not_by_its_place_in_the_rule():
    rules = "<width> ::= 128 | 16 | 64 | 8 | 32"
    assert children(operators.value, rules, "32") == {"16", "64"}
    assert children(operators.value, rules, "128") == {"64"}


def test_a_value_in_a_long_range_moves_by_up_to_an_eighth_of_it():
    assert children(operators.value, "<n> ::= [1, 24]", "10") == {"7", "8", "9", "11", "12", "13"}


@pytest.mark.parametrize(
    ("body", "order"),
    [
        ("(7, 7) | (3, 3) | (11, 11)", (1, 0, 2)),
        ("lr=1e-2 | lr=1e-3", (1, 0)),
        ("relu | elu", ()),
        ("a1 | b2", ()),
    ],
)
def test_values_are_ordered_where_they_differ_in_numbers_alone(body, order):
    assert numeric_order(parse_grammar(f"<v> ::= {body}").rules[0]) == order


def test_mutually_recursive_rules_share_a_component():
    labels = strongly_connected_components(
        parse_grammar("<a> ::= <b> <d>\n<b> ::= <c> | x\n<c> ::= <b> <d>\n<d> ::= <d> y | y")
    )
    assert labels[1] == labels[2]
    assert len(set(labels)) == 3


def test_a_switch_of_kind_keeps_the_values_that_both_kinds_have():
    rules = "<pool> ::= <max> | <mean>\n<max> ::= max <size>\n<mean> ::= mean <size>\n<size> ::= 2 | 4 | 6"
    assert children(operators.switch, rules, "max 4") == {"mean 4", "max 2", "max 6"}


def test_subtree_mutation_regrows_one_part_and_leaves_the_rest():
    rules = "<net> ::= <pair> <pair>\n<pair> ::= <v> <v>\n<v> ::= a | b"
    left, right = {"a b a a", "b a a a", "b b a a"}, {"a a a b", "a a b a", "a a b b"}
    assert children(operators.subtree, rules, "a a a a") == {"a a a a"} | left | right


@every_list
def test_insertion_adds_one_item_anywhere(rules):
    expected = {form.format(item) for form in ("{} a b", "a {} b", "a b {}") for item in "abc"}
    assert children(operators.insertion, rules, "a b") == expected


@every_list
def test_removal_leaves_an_item_out(rules):
    shorter = children(operators.removal, rules, "a b c")
    assert {"a b", "a c", "b c"} <= shorter <= {"a b", "a c", "b c", "a", "c"}


@every_list
def test_duplication_repeats_a_run_of_items_in_place(rules):
    assert (
        {"a a b", "a b b"} <= children(operators.duplication, rules, "a b") <= {"a a b", "a b b", "a b a b"}
    )


def test_removal_can_unwrap_a_nested_block():
    assert children(operators.removal, NESTED, "( x 3 )") == {"x 3"}


def test_spreading_copies_one_layers_choice_to_another():
    assert children(operators.spread, "<net> ::= <item> <item>" + ITEMS, "a b") == {"a a", "b b"}


def test_crossover_takes_a_subtree_of_the_same_rule_from_the_donor():
    def cross(grower, tree, rng):
        return operators.crossover(tree, tree_of(grower, "b y"), rng)

    assert children(cross, "<net> ::= <item> <end>\n<end> ::= x | y" + ITEMS, "a x") == {"b x", "a y"}


@pytest.mark.parametrize("operator", list(dict.fromkeys(operators.MUTATIONS)))
def test_an_operator_that_does_not_apply_gives_nothing(operator):
    assert children(operator, "<net> ::= only", "only") == set()


@given(st.sampled_from(GROWERS), st.integers(0, 8), st.integers())
def test_every_child_is_a_whole_derivation_with_no_codon_to_spare(grower, depth, seed):
    rng = Random(seed)
    tree, donor = (grower.tree(grower.grow(0, depth, rng)) for _ in range(2))
    genomes = [mutation(grower, tree, rng) for mutation in operators.MUTATIONS]
    for genome in filter(None, [*genomes, operators.crossover(tree, donor, rng)]):
        assert derive(grower.grammar, (*genome, 1, 1)) == derive(grower.grammar, genome) is not None
        assert grower.tree(genome).genome == genome


@given(st.sampled_from(GROWERS), st.lists(st.integers(0, 254), min_size=1, max_size=12).map(tuple))
def test_a_wrapping_genome_and_its_trees_give_the_same_tokens(grower, genome):
    for tree in grower.tree(genome), grower.without_introns(genome):
        assert (tree and derive(grower.grammar, tree.genome)) == derive(grower.grammar, genome)


def test_removing_introns_leaves_no_empty_steps():
    grower = Grower(parse_grammar(LISTS["the paper's"] + ITEMS))
    assert grower.without_introns((0, 2, 0, 1, 1, 0, 2, 2)).genome == (1, 1)


@every_list
def test_a_list_grows_by_one_item_for_each_step_of_depth(rules):
    grower = Grower(parse_grammar(rules))
    lengths = [len(derive(grower.grammar, grower.grow(0, depth, Random(depth)))) for depth in range(1, 30)]
    assert [length - lengths[0] for length in lengths] == list(range(29))


def test_the_listing_gives_each_derivation_once_and_short_ones_first():
    grammar = parse_grammar("<list> ::= <bit> <list> | <bit>\n<bit> ::= 0 | 1")
    listed = ["".join(derive(grammar, genome)) for genome in islice(Grower(grammar).shortest_first(), 14)]
    assert listed == [format(number, "b")[1:] for number in range(2, 16)]


def test_the_deepest_derivation_needs_no_python_recursion():
    grower = Grower(
        parse_grammar("".join(f"<r{n}> ::= <r{n + 1}> x\n" for n in range(997)) + "<r997> ::= a | b")
    )
    tree = tree_of(grower, "a" + " x" * 997)
    assert derive(grower.grammar, operators.switch(grower, tree, Random(0))) == ("b", *"x" * 997)
    assert len(grower.grow(0, 3, Random(0))) == 998
    assert len(list(grower.shortest_first())) == 2
