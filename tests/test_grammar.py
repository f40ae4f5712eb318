import io
import json
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gecnn.errors import InputError
from gecnn.grammar import reverse_mapping
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.dialects import translate
from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import derive, parse_genome, read_genomes
from gecnn.grammar.reverse_mapping import find_genome
from gecnn.grammar.rules import Grammar, Rule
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


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("'", '"').replace("| ", "|\n\t\t"),
        lambda text: re.sub(r"(?<=[>|=']) +", "", text).replace("_", "-"),
        lambda text: text.upper(),
        lambda text: text.replace("\n", "\r") + "\x1a",
        lambda text: text.replace(" ", "\u00a0").replace("'", "").replace("<dense>", "<den\u200bse>", 1),
        lambda text: text.replace("|", "\u2223").replace("::=", "\u2a74").replace("'&'", "\u03f5"),
        lambda text: text.replace("::=", "\u2192").replace("<filters>", "<\ufb01lters>", 1),
        lambda text: text.replace("::=", ": : =").replace("relu", "\U0001d45f\U0001d452\U0001d459\U0001d462"),
        lambda text: re.sub(r"<(\w+)>", r"h\1i", text),
        lambda text: text.replace("<", "\u2039").replace(">", "\u203a").replace("::=", "|="),
        lambda text: re.sub(r"'(.*?)'", r"`\1'", text),
        lambda text: re.sub(r"'(.*?)'", r"``\1''", text),
        lambda text: re.sub(r"\((\d), \d\)", "\\1 \u00d7 \\1", text),
    ],
    ids=[
        "ponyge2",
        "tight",
        "upper",
        "old-mac",
        "spaces",
        "formula",
        "arrows",
        "italics",
        "modern",
        "chevrons",
        "tex",
        "tex2",
        "times",
    ],
)
@settings(max_examples=15)
@given(genome=genomes)
def test_a_grammar_as_it_is_pasted_or_saved_decodes_alike(change, tmp_path_factory, genome):
    paper, path = load_grammar("paper"), tmp_path_factory.getbasetemp() / "changed.bnf"
    path.write_bytes(change(paper.text).encode())
    ours, theirs = (NetworkSpace(grammar, (32, 32, 3), 10) for grammar in (paper, load_grammar(str(path))))
    assert express(ours, genome) == express(theirs, genome)


def test_ponyge2s_range_counts_from_zero():
    assert parse_grammar(translate("<d> ::= GE_RANGE:3")) == parse_grammar("<d> ::= 0 | 1 | 2")
    assert parse_grammar(translate("<d> ::= GE_RANGE:1")) == parse_grammar("<d> ::= 0")


def test_quoted_marks_and_arrows_in_a_body_stay_terminals():
    text = "<s> ::= '\u2223' 'GE_RANGE:3' hi\n <t> \u2192 \u00d7 # `a'\n<t> ::= a"
    assert translate(text) == text


def test_a_stored_grammar_is_not_translated():
    assert derive(parse_grammar("<s> ::= a \u2223 GE_RANGE:3"), (1,)) == ("a", "\u2223", "GE_RANGE:3")


@st.composite
def written_grammars(draw):
    """Rules, and one of the many ways to write them."""
    count = draw(st.integers(1, 4))
    terminals = st.sampled_from(["a", "Conv2D", "k=3", "(3, 3)", "|", "#", "<", "x y", "::="])
    bodies = st.lists(st.lists(terminals | st.integers(0, count - 1), max_size=3).map(tuple), max_size=3)
    rules = [draw(st.permutations([*draw(bodies), (draw(terminals),)])) for _ in range(count)]

    def pick(*options):
        return draw(st.sampled_from(options))

    def write(symbol):
        if isinstance(symbol, int):
            return pick("<r-{}>", "<R-{}>", "\u27e8 r-{} \u27e9").format(symbol)
        bare = ["{} "] if symbol in ("a", "Conv2D", "k=3", "(3, 3)") else []
        return pick("'{}'", '"{}"', "\u2018{}\u2019", "\u201c{}\u201d", *bare).format(symbol)

    text = pick("", "\n", "# it's <a> | comment\n")
    for place, alternatives in enumerate(rules):
        pipe = pick("|", " | ", " |\n\t", "\n  | ", " # why\n | ")
        written = (pick("", " ").join(map(write, body)) or pick("''", "& ", "'&'") for body in alternatives)
        text += write(place) + pick("::=", " ::= ", "\t::=\n | ") + pipe.join(written) + pick("\n", " \n\n")
    return Grammar(tuple(Rule(tuple(alternatives), "", 0) for alternatives in rules), "", "", {}), text


@given(written_grammars())
def test_any_way_of_writing_rules_reads_back_as_those_rules(written):
    grammar, text = written
    assert parse_grammar(text) == parse_grammar(translate(text)) == grammar


@given(written_grammars(), genomes)
def test_the_genome_found_for_a_derivations_tokens_derives_them(written, genome):
    grammar, _ = written
    tokens = derive(grammar, genome) or derive(grammar, next(Grower(grammar).shortest_first()))
    assume(len(tokens) < 30)
    found = find_genome(
        grammar, 0, lambda n, t: n + 1 if tokens[n : n + 1] == (t,) else None, len(tokens).__eq__
    )
    assert derive(grammar, found) == tokens


@given(written_grammars(), st.data())
def test_a_damaged_grammar_is_read_or_refused_with_lines_that_it_has(written, data):
    _, text = written
    cut = data.draw(st.integers(0, len(text) - 1))
    text = text[:cut] + data.draw(st.text("<>'\"|:=`\u2223\n", max_size=2)) + text[cut + 1 :]
    try:
        grammar = parse_grammar(translate(text))
    except InputError as error:
        lines = [int(line) for line in re.findall(r"(?m)^grammar, line (\d+): ", str(error))]
        assert lines == sorted(lines) and set(lines) <= set(range(1, text.count("\n") + 2))
        assert lines or "has no rules" in str(error)
    else:
        assert derive(grammar, next(Grower(grammar).shortest_first())) is not None


def test_every_fault_is_told_at_once_and_none_twice():
    with pytest.raises(InputError) as caught:
        parse_grammar("<s> ::= <a> <bb> <bb>\n<a> ::= 'x\n<b> ::= <b>\n<c> ::= <b> |\n<d> ::= <d> [2, 1]")
    causes = [
        "1: <bb> has no",
        "2: a quote",
        "3: <b> never",
        "4: <c> has a blank",
        "5: the range",
        "5: <d> never",
    ]
    for line, cause in zip(str(caught.value).splitlines(), causes, strict=True):
        assert line.startswith(f"grammar, line {cause}")


def test_a_rule_without_its_sign_is_pointed_out():
    with pytest.raises(InputError, match="line 3 starts with it, but without ::="):
        parse_grammar("<s> ::= <a> <conv>\n<a> ::= x\n<conv> = y")


def test_a_long_list_of_faults_is_cut_short():
    with pytest.raises(InputError, match=r"has more errors than these 20$") as caught:
        parse_grammar("<s> ::=" + "".join(f" <r{n}>\n" for n in range(500)))
    assert len(str(caught.value).splitlines()) == 21


def test_an_alternative_that_would_fill_the_memory_is_refused(tmp_path):
    (tmp_path / "g.bnf").write_text("<s> ::= ''\n | " + "x " * 10_001 + "<s>")
    with pytest.raises(InputError, match=r"line 2: .* limit of 10,000 characters"):
        load_grammar(str(tmp_path / "g.bnf"))


def test_a_genome_has_a_limit_also_on_a_line_without_end():
    assert len(parse_genome("1," * 100_000)) == 100_000
    with pytest.raises(InputError, match="limit of 100,000 codons"):
        parse_genome("1," * 100_001)
    stream = io.StringIO("1 2\n" + "7" * 3_000_000)
    with pytest.raises(InputError, match=r"line 2: .* 2,000,000 characters"):
        list(read_genomes(stream))
    assert stream.read()


def test_the_search_for_a_genome_gives_up_at_its_limit(monkeypatch):
    monkeypatch.setattr(reverse_mapping, "MAX_STEPS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 steps"):
        find_genome(parse_grammar("<s> ::= <s> <s> | x"), 0, lambda n, _: n + 1, lambda n: n == 200)
