"""Finds the alternatives of a grammar that are malformed wherever they are used.

Each alternative's shortest use is assembled. If that fails, the alternative may still suit another context,
so it is blamed only once all contexts are ruled out. A layer that does not fit its input is not malformed.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, partial

from gecnn.errors import InputError, brief
from gecnn.grammar.analysis import reachable, rule_graph
from gecnn.grammar.diagnostics import Diagnostic
from gecnn.grammar.rules import Grammar
from gecnn.grammar.uses import Leaf, Production, common_ancestor, shortest_uses, unusable
from gecnn.network.assembly import BadShape, assemble
from gecnn.network.blocks import MAX_NESTING
from gecnn.network.layers import BLOCKS
from gecnn.network.reading import (
    LAYER_KEY,
    NAMES,
    WORD,
    MissingValue,
    kinds_in,
    read_arguments,
    read_layers,
    starts_layer,
    word_class,
)
from gecnn.network.training_settings import TRAINING

NO_JOINING = "symbols are never joined into one value, so write (<k>, <k>), 3x3, 2x or [0.0, 0.5]"
PIECE = re.compile(rf"{WORD.pattern}|\S")  # a word or a punctuation mark
OPEN_PAIR = re.compile(r"(\(\s*(\d+\s*(,\s*(\d+\s*)?)?)?)?$")  # the start of (3, 3), at the end of a text
SMALL = 200  # alternatives; in a larger grammar, trying all contexts is quicker than assembling each use


def malformed_alternatives(
    grammar: Grammar, skip_words: Collection[str], check_order: bool
) -> list[Diagnostic]:
    """One error for each. Skips layers that hold one of `skip_words`, and their order if told to."""
    simple = grammar.map_terminals(_simplifier())
    distinct: dict[object, Production] = {}
    for rule, choice, alternative in simple.productions():
        distinct.setdefault((rule, alternative, grammar.rules[rule].line_of(choice)), (rule, choice))
    uses = shortest_uses(grammar, distinct.values())
    if len(distinct) <= SMALL and not any(_error(_assemble, _text(use)) for use in uses):
        return []
    suspects = unusable(
        simple, "", cache(partial(_extend_layer, {})), lambda layer: not _error(read_layers, layer)
    )
    if check_order:
        suspects |= _misplaced(grammar.map_terminals(kinds_in))
    errors: dict[object, Diagnostic] = {}
    for use in shortest_uses(grammar, (p for p in distinct.values() if p in suspects)):
        for leaves, cause in _mistakes(use, skip_words, check_order):
            if leaf := next((leaf for leaf in leaves if leaf.production in suspects), None):
                owner = grammar.rules[leaf.production[0]]
                name = brief(owner.name)
                part = f"a value of {name}" if owner.inline else f"an alternative of <{name}>"
                key = leaf.production if owner.lines else leaf.production[0]  # a range gets one error
                cause = re.sub(rf" \(\S+ is on line {leaf.line}\)$", "", cause)
                errors.setdefault(
                    (key, leaf.line), Diagnostic(leaf.line, f"{part} is never well formed: {cause}")
                )
    return list(errors.values())


def _simplifier() -> Callable[[str], list[str]]:
    """Splits a terminal into words, and writes one word for all of a class, so that few contexts differ."""
    examples: dict[object, str] = {}
    return cache(
        lambda terminal: [
            examples.setdefault(word_class(piece), piece) if WORD.match(piece) else piece
            for piece in PIECE.findall(terminal.casefold())
            if piece != LAYER_KEY
        ]
    )


def _text(leaves: list[Leaf]) -> str:
    return " ".join(leaf.text for leaf in leaves)


def _assemble(tokens: list[str]) -> None:
    with suppress(BadShape):
        assemble(tokens, (256, 256, 3), 10)


def _error(read: Callable[[list[str]], object], text: str) -> InputError | None:
    try:
        read([text])
    except InputError as error:
        return error
    return None


def _extend_layer(examples: dict[object, str], layer: str, piece: str) -> str | None:
    """The last layer's text after one more piece, or None if no further words can make it well formed.

    `examples` keeps the first text met for each set of given arguments, which then stands for the others.
    """
    if starts_layer(piece, WORD.findall(layer)):
        return None if _error(read_layers, layer) else f"{piece};"
    if not layer:
        return None if WORD.match(piece) else layer
    closed = OPEN_PAIR.sub("", text := f"{layer} {piece}")
    words = WORD.findall(closed)
    layer = "".join(f"{word};" for word in words)
    try:  # what may follow depends on which arguments are given, and not on their values
        layer = examples.setdefault((words[0], *sorted(read_arguments(*words))), layer)
    except MissingValue:
        pass
    except InputError:
        return None
    return layer + text[len(closed) :]


def _misplaced(kinds: Grammar) -> set[Production]:
    """The productions whose layers are in an impossible order. Each terminal is a kind of layer."""
    used = reachable([0], rule_graph(kinds))
    unbalanced = {
        (rule, choice): opened > 0
        for rule, choice, alternative in kinds.productions()
        if rule in used and (opened := sum((s in BLOCKS) - (s == "End") for s in alternative))
    }
    if len(set(unbalanced.values())) == 1:  # all err on one side, so none can make up for another
        return set(unbalanced)
    return unusable(kinds, (0, "start"), _extend_blocks, lambda state: state == (0, "Dense"))


def _extend_blocks(state: tuple[int, str], kind: str) -> tuple[int, str] | None:
    """A state is the number of open blocks, with the innermost one or else the last layer that matters."""
    depth, last = state
    if kind == TRAINING or (kind, last) == ("Resizing", "start"):
        return state
    if kind in BLOCKS:
        return (depth + 1, kind) if depth < MAX_NESTING else None
    if kind == "End":  # the enclosing block is forgotten, so assume the kind that allows most
        return (depth - 1, "Parallel" if depth > 1 else "") if depth else None
    if (kind == "Branch" and last != "Parallel") or (kind == "Whitening" and not depth and last != "start"):
        return None
    if kind == "Resizing":
        return None
    return state if depth else (0, "Dense" if "Dense" in (kind, last) else "")


def _mistakes(
    use: list[Leaf], skip_words: Collection[str], check_order: bool
) -> Iterator[tuple[list[Leaf], str]]:
    """Each mistake in a derivation, with the leaves that may be its cause, the likeliest first."""
    layers: list[list[Leaf]] = [[]]
    for leaf in use:
        for piece in PIECE.findall(leaf.text) or [""]:
            word = piece.casefold()
            if word in NAMES and starts_layer(word, WORD.findall(_text(layers[-1]).casefold())):
                layers.append([])
            if word != LAYER_KEY:
                layers[-1].append(leaf._replace(text=piece))
    errors = [(layer, error) for layer in layers if (error := _error(read_layers, _text(layer)))]
    for layer, error in errors:
        if not any(leaf.text in skip_words for leaf in layer):
            words = WORD.findall(_text(layer))
            hint = f"; {NO_JOINING}" if any(word.endswith(".") for word in words[:-1]) else ""
            cause = f"in {brief(' '.join(words))}, {brief(str(error), 300)}{hint}"
            leaves = [leaf for leaf in layer if leaf.text]
            if quoted := [leaf for leaf in leaves if repr(leaf.text.casefold()) in str(error)]:
                leaves = [common_ancestor(leaves[0], quoted[-1]), *leaves, *quoted[-1].ancestors()]
                cause += f" ({brief(quoted[-1].text)} is on line {quoted[-1].line})"
            yield leaves + layer, cause
    if check_order and not errors and (misplaced := _error(_assemble, _text(use))):
        # The layer's number means nothing outside this derivation.
        place = re.match(r"layer (\d+), (\w+)[^,]*,(.*)", str(misplaced))
        yield (layers[int(place[1])][:1] + use, place[2] + place[3]) if place else (use, str(misplaced))
