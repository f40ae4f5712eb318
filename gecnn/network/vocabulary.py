"""Holds a grammar's terminals against the table of layers."""

from gecnn.errors import InputError, suggest
from gecnn.grammar.rules import Grammar
from gecnn.network.reading import ARGUMENTS, NAMES, VOCABULARY, WORD


def check_vocabulary(grammar: Grammar) -> None:
    """Refuse a grammar with a terminal that no network could contain."""
    known = {word.casefold() for word in (*VOCABULARY, *NAMES)}
    for terminal, line in grammar.lines.items():
        for word in WORD.findall(terminal):
            folded = word.casefold()
            if folded not in known and all(argument.parse(folded) is None for argument in ARGUMENTS):
                raise InputError(
                    f"{grammar.source}, line {line}: {word!r} is not a layer, an argument or a value of one"
                    f"{suggest(word, VOCABULARY)}"
                )
