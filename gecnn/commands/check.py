"""`gecnn check`: a grammar's errors, and what its networks are like."""

import json
from collections.abc import Iterator
from typing import Any

from gecnn.commands.decode import parse_image
from gecnn.errors import InputError, brief
from gecnn.grammar.analysis import count_derivations, reachable, rule_graph
from gecnn.grammar.bnf import load_grammar
from gecnn.grammar.diagnostics import GrammarError
from gecnn.grammar.mapping import MAX_EXPANSIONS
from gecnn.grammar.rules import Grammar
from gecnn.network.layers import Shape, shape_text
from gecnn.network.vocabulary import check_vocabulary, unknown_words
from gecnn.search.space_statistics import space_statistics

Findings = dict[str, Any]

LARGEST = 10**4000  # Python prints and reads no integer that is much longer
DRAWINGS = {
    "every": "of all derivations",
    "trees": "of trees grown at random, as the tree and random engines draw",
    "genomes": "of random genomes, as in the ge engine's first generation",
}
UNREACHABLE_SHOWN = 20


def run(grammar: str, image: str, classes: int, as_json: bool) -> None:
    findings = check_grammar(grammar, parse_image(image), classes)
    print(json.dumps(findings, indent=2) if as_json else render(findings))


def check_grammar(name: str, image: Shape, classes: int) -> Findings:
    grammar = _checked(name)
    derivations, used = count_derivations(grammar), reachable([0], rule_graph(grammar))
    # A range inside an alternative is a rule as well, but not one that the user named.
    rules = [(place, rule) for place, rule in enumerate(grammar.rules) if not rule.inline]
    findings = {
        "grammar": name,
        "input": list(image),
        "classes": classes,
        "rules": len(rules),
        "alternatives": sum(len(rule.alternatives) for rule in grammar.rules),
        "unreachable": [{"rule": r.name, "line": r.line} for place, r in rules if place not in used],
        "finite": derivations is not None,
        "derivations": derivations if derivations and derivations < LARGEST else None,
        **space_statistics(grammar, image, classes, derivations),
    }
    if findings["networks"] == 0:
        cause = findings["drawings"]["every"]["causes"][0]["example"]
        raise InputError(
            f"{name}, line {grammar.rules[0].line}: <{brief(grammar.rules[0].name)}> gives no valid network "
            f"for an input of {shape_text(image)}. The commonest cause: {cause}"
        )
    return findings


def _checked(name: str) -> Grammar:
    try:
        grammar = load_grammar(name)
    except GrammarError as error:
        # On a line that could not be read, what seems a word may be none.
        lines = {diagnostic.line for diagnostic in error.diagnostics if diagnostic.unparsed}
        words = (
            diagnostic for diagnostic in unknown_words(error.grammar).values() if diagnostic.line not in lines
        )
        raise GrammarError(error.grammar, [*error.diagnostics, *words]) from None
    check_vocabulary(grammar)
    return grammar


def render(findings: Findings) -> str:
    return "\n".join(_lines(findings))


def _lines(findings: Findings) -> Iterator[str]:
    sizes = f"{_counted(findings['rules'], 'rule')}, {_counted(findings['alternatives'], 'alternative')}"
    yield f"{findings['grammar']}: no errors; {sizes}"
    unreachable = findings["unreachable"]
    for rule in unreachable[:UNREACHABLE_SHOWN]:
        yield f"Warning, line {rule['line']}: <{brief(rule['rule'])}> is unreachable from the first rule"
    if len(unreachable) > UNREACHABLE_SHOWN:
        yield f"Warning: {len(unreachable):,} rules are unreachable in all; --json lists them"
    yield f"\nSize of the space: {_size(findings)}"
    image = shape_text(findings["input"])
    yield f"\nValid networks, for an input of {image} and {findings['classes']} classes:"
    for way, drawing in findings["drawings"].items():
        yield f"  {drawing['valid_share']:.1%} {DRAWINGS[way]} ({drawing['valid']:,} of {drawing['drawn']:,})"
        for cause in drawing["causes"]:
            yield f"    {cause['share']:6.1%} {cause['outcome']}, as in: {cause['example']}"
    if not findings["samples"]:
        yield "\nWarning: no network that was tried is valid, so a search may find nothing to train"
        return
    measured = _counted(findings["measured"], "valid network")
    yield f"\nAmong the {measured}{'' if findings['networks'] else ' met'}:"
    yield f"  {'':12}{'least':>18}{'median':>18}{'most':>18}"
    for label, key in ("depth", "depth"), ("parameters", "parameters"), ("FLOPs", "flops"):
        yield f"  {label:12}" + "".join(f"{findings[key][part]:>18,}" for part in ("min", "median", "max"))
    yield "\nSamples:"
    for sample in findings["samples"]:
        yield f"  {brief(sample['network'], 2000)}"
        yield f"    depth {sample['depth']}, {sample['parameters']:,} parameters, {sample['flops']:,} FLOPs"


def _size(findings: Findings) -> str:
    if not findings["finite"]:
        return f"unbounded but for the limit of {MAX_EXPANSIONS} expansions in a derivation"
    if not (count := findings["derivations"]):
        return "more than 1e4000 derivations"
    if count >= 10**30:
        digits = str(count)
        return f"about {digits[0]}.{digits[1:3]}e{len(digits) - 1} derivations"
    networks = (
        f", which give {_counted(findings['networks'], 'valid network')}" if findings["networks"] else ""
    )
    return _counted(count, "derivation") + networks


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
