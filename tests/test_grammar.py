import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.mapping import derive, parse_genome, read_genomes
from gecnn.search.space import NetworkSpace, express
from tests.support import gecnn, refused

genomes = st.lists(st.integers(0, 255), min_size=1, max_size=40).map(tuple)


@pytest.fixture(scope="module")
def cases(shared):
    return [json.loads(line) for line in (shared / "cases/mapping.jsonl").read_text().splitlines()]


def test_decode_agrees_with_the_authors_mapper_and_keras(cases, tmp_path):
    for image, classes in {(tuple(case["input"]), case["classes"]) for case in cases}:
        group = [case for case in cases if (tuple(case["input"]), case["classes"]) == (image, classes)]
        options = "--input", "x".join(map(str, image)), "--classes", classes, "--json"
        stdin = "".join(f"{case['genome']}\n" for case in group)
        lines = gecnn("decode", "paper", *options, stdin=stdin, cwd=tmp_path).stdout.splitlines()
        for case, decoded in zip(group, map(json.loads, lines), strict=True):
            for layer in decoded.get("layers", ()):
                layer.pop("rate", None)
            for key in "outcome", "layers", "output_shapes", "parameters":
                assert decoded.get(key) == case.get(key), case["genome"]


@pytest.mark.parametrize("name", ["bare-words", "keyed-pairs", "leading-pipes", "notepad", "pasted-from-pdf"])
def test_other_spellings_of_the_grammar_decode_alike(name, shared, cases):
    grammars = load_grammar("paper"), load_grammar(str(shared / f"cases/grammars/same/{name}.bnf"))
    for case in cases:
        ours, theirs = (express(NetworkSpace(g, (32, 32, 3), 10), tuple(case["genome"])) for g in grammars)
        assert ours == theirs


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("never-ends", ["line 2", "<c_layer>"]),
        ("open-quote", ["line 12", "'valid", "quote"]),
        ("undefined-rule", ["line 7", "<unit>", "mean <units>"]),
        ("unknown-layer", ["line 9", "MaxPoling2D", "mean MaxPooling2D"]),
    ],
)
def test_a_bad_grammar_is_refused_before_any_training(name, parts, shared, tmp_path):
    message = refused("evolve", "--grammar", shared / f"cases/grammars/bad/{name}.bnf", cwd=tmp_path)
    assert all(part in message for part in [f"{name}.bnf", *parts])
    assert not (tmp_path / "checkpoint.h5").exists()


def test_every_expansion_reads_a_codon_and_the_genome_wraps():
    grammar = parse_grammar("<s> ::= <one> <d> <d>\n<one> ::= x\n<d> ::= 0 | 1 | 2")
    assert derive(grammar, (9, 9, 4, 5)) == ("x", "1", "2")
    assert derive(grammar, (2, 9, 3)) == ("x", "0", "2")


def test_998_expansions_map_and_999_do_not():
    grammar = parse_grammar("<s> ::= x <s> | '&'")
    assert derive(grammar, (0,) * 997 + (1,)) == ("x",) * 997
    assert derive(grammar, (0,) * 998 + (1,)) is None


@pytest.mark.parametrize(
    ("text", "genome", "tokens"),
    [
        ("<r> ::= '[0.0, 1.0]'", (64,), ("0.25",)),
        ("<r> ::= [0.0, 1.0]", (255,), ("0.99609375",)),
        ("<r> ::= [3, 5]", (5,), ("5",)),
        ("<r> ::= n=[-1, 1] x", (7, 0), ("n=-1", "x")),
        ('<a-b>::=<C>"|"<c>|z\n<c>::="#"|"<" # a comment | y', (0, 0, 1), ("#", "|", "<")),
        ("<s> ::= a |\n b |\n c", (2,), ("c",)),
        ("<s> ::=\n | a\n | b", (0,), ("a",)),
        ("<s> ::= a\n b | c", (0,), ("a", "b")),
    ],
)
def test_notation(text, genome, tokens):
    assert derive(parse_grammar(text), genome) == tokens


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "has no rules"),
        ("s ::= a", "line 1: expected a rule"),
        ("<s> ::= a |\n<t> ::= b", "line 1: <s> has a blank alternative"),
        ("<s> ::= a\n<s> ::= b", "line 2: <s> is defined on line 1 too"),
        ("<s> ::= a\n<s> := b", "line 2: found :="),
        ("<s> ::= a <t\n", "line 1: < has no partner"),
        ("<s> ::= <t>\n<t> ::= <u> a\n<u> ::= <t>", "line 2: <t> never ends"),
        ("<s> ::= [5, 1]", "from a lower to a higher"),
        ("<s> ::= [1, 999999999999]", "limit of 100,000 alternatives"),
        ("".join(f"<r{n}> ::= <r{n + 1}> <r{n + 1}>\n" for n in range(60)) + "<r60> ::= x", "998 expansions"),
    ],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_grammar(text)


@given(st.lists(st.sampled_from([*"<>|'\"#\n []().,a1", "<a>", "<b>", "::=", "<a> ::=", "[1, 3]"])), genomes)
def test_any_text_is_a_grammar_that_maps_or_a_clear_error(pieces, genome):
    try:
        grammar = parse_grammar("<b> ::= " + "".join(pieces))
    except InputError as error:
        assert str(error).startswith("grammar, line ")
    else:
        assert set(derive(grammar, genome) or ()) <= grammar.lines.keys()


@pytest.mark.parametrize("text", ["1,2,30", "1 2  30", "[1, 2, 30]", "(1, 2, 30,)", " [ 1  2 30 ]\r\n"])
def test_a_genome_may_be_typed_in_several_ways(text):
    assert parse_genome(text) == (1, 2, 30)


@pytest.mark.parametrize("text", ["", "[]", "1,,2", "1.5", "-1", "[1, 2", "__import__('os')"])
def test_what_is_no_genome_is_refused(text):
    with pytest.raises(InputError, match="is not a genome"):
        parse_genome(text)


def test_a_list_of_genomes_may_come_from_a_spreadsheet():
    assert list(read_genomes(["# best", '"1";"2";;', ",,,", "", "3 4  # second"])) == [(1, 2), (3, 4)]
    with pytest.raises(InputError, match="line 2: '#N/A,4'"):
        list(read_genomes(["1,2", "#N/A,4"]))
