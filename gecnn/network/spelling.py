"""Finds the alternatives of a grammar that spell a malformed layer in every derivation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gecnn.errors import InputError, brief
from gecnn.grammar.acceptance import Choice, idle_alternatives
from gecnn.grammar.examples import Example, Leaf, examples
from gecnn.grammar.faults import Fault, never_well_formed
from gecnn.grammar.rules import Grammar
from gecnn.network.reading import ARGUMENTS, LAYER_KEY, NAMES, WORD, read_layers, starts_layer

KEYS = {key for argument in ARGUMENTS for key in (argument.name, *argument.aliases)}
# Arguments that expect the same take the same words.
PARSERS = list({argument.expects: argument.parse for argument in ARGUMENTS}.values())
NO_JOINING = "symbols are never joined into one value, so write (<k>, <k>), 3x3, 2x or [0.0, 0.5]"
OPEN_PAIR = re.compile(r"\(\s*(?:\d+\s*(?:,\s*(?:\d+\s*)?)?)?$")  # which later terminals may close


@lru_cache(maxsize=4096)
def role(word: str) -> str | tuple[bool, ...] | None:
    """Folded words of one role can stand for each other in any layer. An unknown word has none."""
    if word in NAMES or word in KEYS or word == LAYER_KEY:
        return word
    takers = tuple(parse(word) is not None for parse in PARSERS)
    return (*takers, word.isdecimal()) if any(takers) else None


class _Reading(NamedTuple):
    words: tuple[str, ...]  # of the current layer
    rest: str = ""  # the start of a pair in brackets


# A layer may be passed over unread, so that one fault does not condemn the rest of the grammar.
START, BETWEEN, PASSING = (_Reading((), name) for name in ("start", "between", "passing"))


class _Speller:
    """An automaton over terminals that have a layer's name, if any, at their start."""

    def starts(self) -> Iterable[_Reading]:
        return START, PASSING

    def step(self, state: _Reading, terminal: str) -> Sequence[_Reading]:
        first = word[0] if (word := WORD.search(terminal)) else ""
        if first in NAMES and starts_layer(first, state.words):
            return () if state.words else (*self._read(_Reading(()), terminal), PASSING)
        if state.words:
            return self._read(state, terminal)
        return (state,) if state == PASSING or (state == START and not first) else ()

    def _read(self, state: _Reading, terminal: str) -> Sequence[_Reading]:
        text = f"{state.rest} {terminal}"
        cut = pair.start() if (pair := OPEN_PAIR.search(text)) else len(text)
        words = *state.words, *WORD.findall(text[:cut])
        fits = len(words) <= 1 + 2 * len(NAMES[words[0]].arguments)
        return (_Reading(words, text[cut:].strip()),) if fits else ()

    def settle(self, state: _Reading) -> Iterable[_Reading]:
        return (state, BETWEEN) if state.words and not _objection((*state.words, state.rest)) else (state,)

    def ends(self, state: _Reading) -> bool:
        return not state.words

    def counts(self, state: _Reading) -> bool:
        return state != PASSING


@lru_cache(maxsize=4096)
def _objection(words: tuple[str, ...]) -> str:
    try:
        # The separators keep words that were read apart from making a pair.
        read_layers([" ; ".join(words)])
    except InputError as error:
        return str(error)
    return ""


def misspelt_layers(grammar: Grammar) -> dict[Fault, str]:
    """Each fault, with the unknown word that is its cause, if one is."""
    models: dict[object, str] = {}

    @cache
    def spell(terminal: str) -> list[str]:
        """One word stands for all of its role, which keeps the states few."""
        pieces, done, text = [""], 0, terminal.casefold()
        for match in WORD.finditer(text):
            pieces[-1] += text[done : match.start()]
            done = match.end()
            if match[0] in NAMES:
                pieces.append("")
            if match[0] != LAYER_KEY:
                pieces[-1] += models.setdefault(role(match[0]), match[0])
        pieces[-1] += text[done:]
        return [" ".join(piece.split()) for piece in pieces if piece.strip()]

    respelt = grammar.respelt(spell)
    idle = idle_alternatives(respelt, _Speller())
    # Of a rule's alternatives that are alike, as those of a range are, one on each line is enough.
    distinct = {
        (rule, grammar.rules[rule].line_of(choice), respelt.rules[rule].alternatives[choice]): (rule, choice)
        for rule, choice in reversed(idle)
    }
    faults: dict[tuple[int, ...], tuple[Fault, str]] = {}
    suspects = set(idle)
    for example in examples(grammar, sorted(distinct.values())):
        for blamed, cause, unknown in _blame(grammar, example, suspects):
            rule, choice = blamed.choice
            key = (rule, choice, blamed.line) if grammar.rules[rule].lines else (rule,)  # a range has one
            faults.setdefault(key, (never_well_formed(grammar, rule, blamed.line, cause), unknown))
    return dict(faults.values())


def _layers(example: Example) -> Iterator[tuple[range, list[Leaf]]]:
    """Each layer's words, with the leaves from which they come."""
    text = " ".join(leaf.text for leaf in example.leaves)
    owners = [number for number, leaf in enumerate(example.leaves) for _ in f"{leaf.text} "]
    words: list[Leaf] = []
    first = 0
    for match in WORD.finditer(text):
        word, owner = match[0].casefold(), owners[match.start()]
        if words and word in NAMES and starts_layer(word, [other.text.casefold() for other in words]):
            yield range(first, owner + 1), words
            words, first = [], owner
        if word != LAYER_KEY:
            words.append(example.leaves[owner]._replace(text=match[0]))
    yield range(first, len(example.leaves) + 1), words


def _blame(grammar: Grammar, example: Example, suspects: set[Choice]) -> list[tuple[Leaf, str, str]]:
    """For each malformed layer, the suspect that writes part of it; failing that, the innermost around."""
    writers, bystanders = [], []
    for span, words in _layers(example):
        if not (objection := _objection(tuple(word.text for word in words))):
            continue
        cause = f"in {brief(' '.join(word.text for word in words))}, {brief(objection, 300)}"
        unknown = [word for word in words if not role(word.text.casefold())]
        if culprits := [word for word in (*unknown, *words) if word.choice in suspects]:
            named = [word for word in words if repr(word.text.casefold()) in objection]
            if named and named[-1].line != culprits[0].line:
                cause += f" ({brief(named[-1].text)} is on line {named[-1].line})"
            if any(word.text.endswith(".") for word in words[:-1]):
                cause += f"; {NO_JOINING}"
            writers.append((culprits[0], cause, unknown[0].text if unknown else ""))
        elif around := [choice for choice, at in example.expansions if at in span and choice in suspects]:
            rule, choice = around[-1]
            bystanders.append((Leaf("", (rule, choice), grammar.rules[rule].line_of(choice)), cause, ""))
    return writers or bystanders[:1]
