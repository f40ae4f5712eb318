"""Checks that a grammar's terminals spell layers."""

import re
from collections.abc import Iterator
from itertools import islice

from gecnn.errors import MAX_ERRORS, brief, nearest
from gecnn.grammar.analysis import min_cost_derivations
from gecnn.grammar.diagnostics import Diagnostic, GrammarError
from gecnn.grammar.rules import Alternative, Grammar
from gecnn.network.assembly import MAX_LAYERS
from gecnn.network.layers import BLOCKS, LAYER_SPECS
from gecnn.network.malformed import NO_JOINING, malformed_alternatives
from gecnn.network.reading import VOCABULARY, WORD, hint, kinds_in, word_class
from gecnn.network.training_settings import TRAINING

ALIASES = {alias for kind in LAYER_SPECS.values() for alias in kind.aliases}
NUMERIC = re.compile(r"[-+.(\s]*\d[-+.,)\se\dx]*")
# Forms from other notations, each with what to write instead.
NOTATION_HINTS = {
    r"\[[\d.]+(-+|\u2013|\.\.+)[\d.]+\]": "a range is written [1, 8]",
    r"GE_RANGE": "GE_RANGE needs a number, as in GE_RANGE:8",
    r"[x\u00d7.]": NO_JOINING,
    r"[*+?{}\[\]]+": "BNF has no repetition or option, so write a rule such as <more> ::= <one> <more> | ''",
    r"\|": "a | between quotes is a terminal, so a quote may be missing",
    r"//.*|%.*|/\*.*": "a comment starts with #",
    r"(?i:empty|none|epsilon|\u03bb)": "the empty string is written ''",
}


def check_vocabulary(grammar: Grammar) -> None:
    """Refuse a grammar with a word or an alternative that no network could contain."""
    unknown = unknown_words(grammar)
    words = {word for _, word in unknown if word}
    # A misspelt Dense or End would also be reported as a missing one.
    check_order = not any(nearest(word, ("Dense", "End", *BLOCKS)) for word in words)
    malformed = malformed_alternatives(grammar, words, check_order)
    for error in malformed:  # a layer's own message says better what its number should be
        unknown.pop((error.line, ""), None)
    if errors := [*unknown.values(), *_too_many_layers(grammar), *malformed]:
        raise GrammarError(grammar, errors)


def unknown_words(grammar: Grammar) -> dict[tuple[int, str], Diagnostic]:
    """By line and word. The numbers of a line count as one empty word, since a range has many."""
    found: dict[tuple[int, str], str] = {}
    for line, word in _words(grammar):
        if not word_class(word.casefold()):
            found.setdefault((line, "" if NUMERIC.fullmatch(word) else word), word)
    return {key: Diagnostic(key[0], _unknown(word)) for key, word in islice(found.items(), MAX_ERRORS + 1)}


def _words(grammar: Grammar) -> Iterator[tuple[int, str]]:
    for rule in grammar.rules:
        for choice, alternative in enumerate(rule.alternatives):
            for place, symbol in enumerate(alternative):
                if isinstance(symbol, str) and symbol in grammar.lines:
                    yield from ((rule.line_of(choice, place), word) for word in WORD.findall(symbol))


def _unknown(word: str) -> str:
    hints = (f"; {advice}" for pattern, advice in NOTATION_HINTS.items() if re.fullmatch(pattern, word))
    advice = next(hints, "") or hint(word, VOCABULARY | ALIASES)
    return f"{brief(word)!r} is not a layer, an argument or a value of one{advice}"


def _too_many_layers(grammar: Grammar) -> list[Diagnostic]:
    def layers(alternative: Alternative) -> int:
        kinds = (kind for symbol in alternative if isinstance(symbol, str) for kind in kinds_in(symbol))
        return sum(kind not in ("End", "Branch", TRAINING) for kind in kinds)

    if (fewest := min_cost_derivations(grammar, layers)[0][0]) <= MAX_LAYERS:
        return []
    start = grammar.rules[0]
    cause = f"even the smallest network of <{brief(start.name)}> has {fewest:,} layers"
    return [Diagnostic(start.line, f"{cause}, past the limit of {MAX_LAYERS:,}")]
