"""Holds a grammar against the table of layers."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from gecnn.errors import MAX_FAULTS, brief, suggest
from gecnn.grammar.acceptance import TooIntricate
from gecnn.grammar.analysis import cheapest
from gecnn.grammar.faults import Fault, GrammarError
from gecnn.grammar.rules import Alternative, Grammar
from gecnn.network.assembly import MAX_LAYERS
from gecnn.network.layers import BLOCKS
from gecnn.network.reading import NAMES, VOCABULARY, WORD
from gecnn.network.spelling import NO_JOINING, misspelt_layers, role
from gecnn.network.structure import kinds_in, misplaced_layers

NUMERIC = re.compile(r"[-+.(\s]*\d[-+.,)\se\dx]*")
# The habits of other notations, each with what to write here.
HABITS = {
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
    unknown, faults = unknown_words(grammar), _too_many_layers(grammar)
    # A grammar that is too intricate to prove anything of is searched; its malformed networks are skipped.
    with suppress(TooIntricate):
        for fault, word in misspelt_layers(grammar).items():
            if not word or NUMERIC.fullmatch(word):  # a layer can say better what its number should be
                unknown.pop((fault.line, ""), None)
                faults.append(fault)
    # A misspelt Dense or End would be told twice.
    if not any(suggest(word, ("Dense", "End", *BLOCKS)) for _, word in unknown):
        with suppress(TooIntricate):
            faults += misplaced_layers(grammar)
    if unknown or faults:
        raise GrammarError(grammar, [*unknown.values(), *faults])


def unknown_words(grammar: Grammar) -> dict[tuple[int, str], Fault]:
    """By line and word. The numbers of a line count as one empty word, since a range has many."""
    found: dict[tuple[int, str], str] = {}
    for line, word in _words(grammar):
        if not role(word.casefold()):
            found.setdefault((line, "" if NUMERIC.fullmatch(word) else word), word)
    return {key: Fault(key[0], _unknown(word)) for key, word in islice(found.items(), MAX_FAULTS + 1)}


def _words(grammar: Grammar) -> Iterator[tuple[int, str]]:
    for rule in grammar.rules:
        for choice, alternative in enumerate(rule.alternatives):
            for place, symbol in enumerate(alternative):
                if isinstance(symbol, str) and symbol in grammar.lines:
                    yield from ((rule.line_of(choice, place), word) for word in WORD.findall(symbol))


def _unknown(word: str) -> str:
    habits = (f"; {advice}" for pattern, advice in HABITS.items() if re.fullmatch(pattern, word))
    hint = next(habits, "") or suggest(word, VOCABULARY) or _short_name(word.casefold())
    return f"{brief(word)!r} is not a layer, an argument or a value of one{hint}"


def _short_name(word: str) -> str:
    kinds = [kind.name for name, kind in NAMES.items() if len(word) > 2 and name.startswith(word)]
    return f"; did you mean {kinds[0]}?" if kinds else ""


def _too_many_layers(grammar: Grammar) -> list[Fault]:
    def layers(alternative: Alternative) -> int:
        kinds = (kind for symbol in alternative if isinstance(symbol, str) for kind in kinds_in(symbol))
        return sum(kind not in ("End", "Branch") for kind in kinds)

    if (fewest := cheapest(grammar, layers)[0][0]) <= MAX_LAYERS:
        return []
    start = grammar.rules[0]
    cause = f"even the smallest network of <{brief(start.name)}> has {fewest:,} layers"
    return [Fault(start.line, f"{cause}, past the limit of {MAX_LAYERS:,}")]
