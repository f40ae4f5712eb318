"""`gecnn check`, and the errors that it shares with `evolve` and `decode`."""

import json
import re
import sys
from itertools import islice, product
from random import Random

import pytest

from gecnn.commands.check import check_grammar, render
from gecnn.errors import InputError, nearest
from gecnn.grammar import uses
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import derive
from gecnn.network.assembly import BadShape, assemble
from gecnn.network.reading import VOCABULARY
from gecnn.network.vocabulary import check_vocabulary
from gecnn.search.space import NetworkSpace, express
from tests.networks import ANY
from tests.support import gecnn, refused

IMAGE = 32, 32, 3


@pytest.fixture
def surveyed(tmp_path):
    def run(text, image=IMAGE):
        (tmp_path / "g.bnf").write_text(text)
        return check_grammar(str(tmp_path / "g.bnf"), image, 10)

    return run


def errors(text):
    try:
        check_vocabulary(parse_grammar(text))
    except InputError as error:
        return [line.removeprefix("grammar, line ") for line in str(error).splitlines()]
    return []


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("<filters> <k_size>", "<filters>", 7, "<conv> .* lacks its kernel_size"),
        ("'[0.0, 1.0]'", "0.5\n | 1.5", 19, "<rate> .* from 0 to below 1, not '1.5'"),
        ("'[0.0, 1.0]'", "[0.0, 2.0]", 18, "from 0 to below 1"),
        ("'MaxPooling2D' <p_size> <padding>", "MaxPool2D 2 <activation>", 10, "takes no activation"),
        ("'valid' |", "'valid' | 3 |", 13, "<padding> .* must be one of valid, same, not '3'"),
        ("'(7, 7)'", "''", 15, "<k_size> .* lacks its kernel_size"),
        ("| <avgpool>", "| <avgpool>\n | Residual <c_layer>", 6, "<c_node> .* Residual lacks its End"),
        ("| <avgpool>", "| <avgpool> End", 5, "End has no block to end"),
        ("| <avgpool>", "| Residual <conv> Branch <avgpool> End", 5, "Branch is not directly inside"),
        ("| <avgpool>", "| <avgpool> | Whitening", 5, "Whitening is not first"),
        ("<d_layer> <dense>", "<d_layer> <dense>\n | <conv>", 3, "needs a Dense layer"),
        ("<d_layer> <dense>", "Residual <d_layer> <dense> End", 2, "after every block"),
        ("<conv> <c_layer>", "relu <conv> <c_layer>", 2, "'relu' is not a layer"),
        ("'Conv2D'", "conv", 7, "'conv' .* did you mean Conv2D"),
        ("'Dense'", "Dens", 8, "'Dens' .* did you mean Dense"),
        ("'[0.0, 1.0]'", "[0.1-0.5]", 18, r"a range is written \[1, 8\]"),
        ("'Dropout' <rate>", "Dropout 0.<units>", 9, "never joined"),
        ("<d_layer> <dense>", "<d_node>* <dense>", 2, "no repetition"),
        ("<conv> <c_layer>", "<conv> <p_size> <c_layer>", 2, "<cnn> .* is on line 16"),
        ("'AveragePooling2D' <p_size>", "<p_size>", 11, "<avgpool> .* padding must be"),
        (
            "<d_layer> <dense>",
            "<d_layer> <dense> SGD",
            2,
            "'sgd'; training settings follow the word Training",
        ),
        ("<d_layer> <dense>", "<d_layer> <dense> learning_rate=0.1", 2, "follow the word Training"),
        ("'tanh'", "swish", 12, "'swish' is not a layer, an argument or a value of one$"),
    ],
)
def test_one_mistake_gives_one_error_at_its_line(old, new, line, cause):
    [error] = errors(load_grammar("paper").text.replace(old, new))
    assert re.match(f"{line}: .*{cause}", error), error


@pytest.mark.parametrize(
    "text",
    [
        "<s> ::= <kind> <value> Dense 10\n<kind> ::= Dropout | Dense\n<value> ::= 0.5 | 64",
        "<s> ::= Conv2D(8, (<k>, <k>), activation='relu'), Dense(10)\n<k> ::= 3 | 5",
        "<s> ::= Conv2D activation=relu <rest> Dense 10 Activation softmax\n<rest> ::= 8 3 | 8 3 same",
        "<s> ::= <open> Dense 8 <close> Dense 10\n<open> ::= Residual | ''\n<close> ::= End | ''",
        "<s> ::= Parallel <ways> End Dense 10\n<ways> ::= Flatten | Residual <s> End Branch <ways>",
        "<s> ::= Dense 10\n<unused> ::= Conv2D End",
        "<s> ::= <c> <a> <a> <a> Dense 10\n<c> ::= Conv2D\n<a> ::= '' | <b>\n<b> ::= '' | 3",
        "<s> ::= <open> End End End End End Dense 10\n<open> ::= '' | Repeat 1 <open>",
        "<s> ::= <x> Dense 10 | Conv2D 8 <x> Dense 10\n<x> ::= 3 | Flatten | , <x>",
        "<s> ::= Conv2D 8 99 Dense 10 | Dense 10 Conv2D 8 3 Dense 10",
    ],
)
def test_an_alternative_that_is_well_formed_somewhere_is_no_error(text):
    assert errors(text) == []


def derivations(rules, rule=0):
    """Each as its tokens and the alternatives that it uses."""
    for choice, body in enumerate(rules[rule]):
        parts = (derivations(rules, s) if isinstance(s, int) else [([s], set())] for s in body)
        for chosen in product(*parts):
            yield (
                [token for part in chosen for token in part[0]],
                {(rule, choice)}.union(*(part[1] for part in chosen)),
            )


def well_formed(tokens):
    try:
        assemble(tokens, IMAGE, 10)
    except InputError as error:
        return isinstance(error, BadShape)
    return True


TERMINALS = {
    "arguments": [
        "Conv2D 8 3",
        "Conv2D 8",
        "Dense 4",
        "MaxPool2D",
        "3",
        "relu",
        "same",
        "activation",
        "strides=2",
    ],
    "brackets": ["Dense 4", "Dense 4", "Conv2D 8 (3,", "Conv2D 8 1", "3)", ",", "(", "3", ")"],
    "blocks": ["Residual", "Parallel", "Branch", "End", "End", "Dense 4", "Dropout 0.5"],
}


@pytest.mark.parametrize("terminals", TERMINALS.values(), ids=list(TERMINALS))
def test_the_verdict_on_random_grammars_is_that_of_trying_every_derivation(terminals):
    rng, verdicts = Random(0), []
    for _ in range(400):
        rules = [[[rng.choice(terminals), 1, 2, "Dense 10"]]] + [
            [rng.choices([*terminals, *later * 2], k=rng.randint(0, 2)) for _ in range(rng.randint(1, 2))]
            for later in ([2], [])
        ]
        bodies = (
            (" ".join(f"<{s}>" if isinstance(s, int) else f"'{s}'" for s in b) for b in r) for r in rules
        )
        text = "\n".join(f"<{n}> ::= " + " | ".join(b or "''" for b in rule) for n, rule in enumerate(bodies))
        used = set().union(*(choices for tokens, choices in derivations(rules) if well_formed(tokens)))
        verdicts.append((len(used) == sum(map(len, rules)), not errors(text)))
        assert verdicts[-1] != (True, False), text
    assert verdicts.count((True, True)) > 10
    # An error may be missed where only two errors together rule an alternative out.
    assert verdicts.count((False, True)) < verdicts.count((False, False)) / 20


@pytest.mark.parametrize("terminals", TERMINALS.values(), ids=list(TERMINALS))
def test_a_recursive_grammar_whose_alternatives_all_have_a_well_formed_use_is_accepted(terminals):
    rng, sound = Random(1), 0
    for _ in range(150):
        first, second, third = (f"'{terminal}'" for terminal in rng.choices(terminals, k=3))
        body = " ".join(rng.sample(["<a>", second, rng.choice(["<b>", "''"])], 3))
        grammar = parse_grammar(
            f"<s> ::= {first} <a> <b> Dense 10\n<a> ::= '' | {body}\n<b> ::= '' | {third} <b>"
        )
        grower, used = Grower(grammar), set()
        for genome in islice(grower.shortest_first(), 25):
            if well_formed(derive(grammar, genome)):
                used.update(zip(grower.tree(genome).rules, genome, strict=True))
        if len(used) == 5:
            sound += 1
            assert not errors(grammar.text), grammar.text
    assert sound > 3


def test_a_mistake_is_found_in_a_grammar_with_every_layer_and_nested_blocks():
    [error] = errors(ANY.replace("Activation <act>", "Activation"))
    assert re.match("6: .* Activation lacks its activation", error)


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("rleu", "relu"),
        ("Emd", "End"),
        ("kernel", "kernel_size"),
        ("RMSprop", None),
        ("LeakyReLU", None),
        ("add", None),
    ],
)
def test_only_a_plausible_misspelling_gets_a_suggestion(word, meant):
    assert nearest(word, VOCABULARY) == meant


def test_a_grammar_too_intricate_to_judge_is_let_through(monkeypatch):
    text = "<s> ::= Dense 10 | Conv2D 8 Dense 10"
    assert errors(text)
    monkeypatch.setattr(uses, "MAX_STEPS", 1)
    assert not errors(text)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("<s> ::= " + "Residual " * 33 + "End " * 33 + "Dense 10", "limit of 32 levels"),
        ("<s> ::= " + "<a> " * 50 + "Dense 10\n<a> ::= " + "Flatten " * 40, "2,001 layers"),
        ("<s> ::= Repeat 999999 Repeat 999999 Flatten End End Dense 10", "limit of 2,000 layers"),
        ("<s> ::= Dense 999999 Dense 10", "search.max_parameters"),
        ("<s> ::= Conv2D 8 33 Dense 10 | Conv2D 8 35 Dense 10", "no valid network for an input of 32x32x3"),
    ],
    ids=["nesting", "layers", "repeats", "parameters", "shape"],
)
def test_a_grammar_with_nothing_inside_the_limits_is_refused(surveyed, text, limit):
    with pytest.raises(InputError, match=f"line 1: .*{limit}"):
        surveyed(text)


@pytest.mark.parametrize(
    "command", [["check"], ["decode"], ["evolve", "--grammar"]], ids=lambda words: words[0]
)
def test_the_commands_list_the_same_errors(command, tmp_path):
    (tmp_path / "g.bnf").write_text(
        "<s> ::= <l> Dense 10\n<l> ::= Dropout 1.5\n | Flaten\n | Residual\n | ''"
    )
    lines = refused(*command, "g.bnf", cwd=tmp_path).removeprefix("gecnn: ").splitlines()
    for line, cause in zip(lines, ["2: .*'1.5'", "3: .*mean Flatten", "4: .*lacks its End"], strict=True):
        assert re.match(f"g.bnf, line {cause}", line)
    assert not (tmp_path / "checkpoint.h5").exists()


def test_unknown_words_are_listed_beside_faults_of_notation(surveyed):
    with pytest.raises(InputError) as caught:
        surveyed("<s> ::= <layer> Dense 10\n<layers> ::= Dropot 0.5\n | 'Flatten | 'Flatten'")
    causes = ["1: .*mean <layers>", "2: .*mean Dropout", "3: a quote"]
    for line, cause in zip(str(caught.value).splitlines(), causes, strict=True):
        assert re.search(f"line {cause}", line)


def test_a_small_space_is_counted_exactly(surveyed):
    findings = surveyed(
        "<s> ::= <c> Dense [1, 2]\n<c> ::= '' | Conv2D 2 3 | Conv2D 2 9\n<x> ::= <x> | [1, 2]", (4, 4, 1)
    )
    assert (findings["derivations"], findings["networks"], findings["rules"]) == (6, 2, 3)
    assert findings["unreachable"] == [{"rule": "x", "line": 3}]
    [(way, drawing)] = findings["drawings"].items()
    assert (way, drawing["valid"], drawing["drawn"]) == ("every", 4, 6)
    assert [(cause["outcome"], cause["share"]) for cause in drawing["causes"]] == [("bad_shape", 2 / 6)]
    ranges = {key: (findings[key]["min"], findings[key]["max"]) for key in ("depth", "parameters", "flops")}
    assert ranges == {"depth": (1, 2), "parameters": (20 + 90, 170), "flops": (144 + 160, 320)}
    text = render(findings)
    assert "line 3: <x> is unreachable" in text and "6 derivations, which give 2 valid networks" in text


def chain(body, rules=500):
    text = "".join(f"<r{n}> ::= {body.replace('@', f'<r{n + 1}>')}\n" for n in range(rules))
    return f"<s> ::= <r0> Dense 10\n{text}<r{rules}> ::= ''"


@pytest.mark.parametrize(
    ("text", "derivations", "size"),
    [
        (chain("Dropout 0.1 @ | Dropout 0.2 @"), 2**500, "about 3.27e150 derivations"),
        (chain("@ @ | Flatten"), None, "limit of 998 expansions"),
        (chain("Residual <r0> @ End | @ <r7> | Conv2D 8 1 Activation relu"), None, "limit of 998 expansions"),
    ],
    ids=["long", "doubling", "recursive"],
)
def test_a_grammar_of_500_rules_is_surveyed_and_a_fault_in_it_is_found(surveyed, text, derivations, size):
    findings = surveyed(text)
    assert findings["derivations"] == derivations and size in render(findings)
    [error] = errors(text.replace("<r300> ::=", "<r300> ::= Conv2D 8 relu |"))
    assert error.startswith("302: an alternative of <r300>")


def test_a_space_that_is_drawn_from_in_vain_gets_a_warning(surveyed):
    findings = surveyed("<s> ::= Conv2D 8 33 Dense 10 | Dropout 0.1 <s>")
    assert findings["depth"] is None and "no network that was tried is valid" in render(findings)


@pytest.mark.parametrize("name", ["paper", "modern", "mobile"])
def test_a_shipped_grammar_is_sound_and_its_samples_decode(name):
    findings, space = check_grammar(name, IMAGE, 10), NetworkSpace(load_grammar(name), IMAGE, 10)
    assert not findings["unreachable"] and len(findings["samples"]) == 3
    for sample in findings["samples"]:
        phenotype = express(space, tuple(sample["genome"]))
        assert (phenotype.text, phenotype.parameters) == (sample["network"], sample["parameters"])


def test_the_command_gives_the_same_findings_each_time_without_torch(tmp_path):
    program, options = [sys.executable, "-X", "importtime", "-m", "gecnn"], ["--input", "28x28x1", "--json"]
    runs = [
        gecnn("check", "paper", *options, program=program, cwd=tmp_path, env={"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0].stdout == runs[1].stdout and "torch" not in runs[0].stderr
    findings = json.loads(runs[0].stdout)
    assert findings["input"] == [28, 28, 1] and not findings["finite"]
    assert all(0 < drawing["valid_share"] < 1 for drawing in findings["drawings"].values())
