"""The errors in a grammar file, collected into one message."""

from collections.abc import Iterable
from typing import NamedTuple

from gecnn.errors import MAX_ERRORS, InputError
from gecnn.grammar.rules import Grammar


class Diagnostic(NamedTuple):
    line: int
    cause: str
    unparsed: bool = False  # whether the rest of the line may have been misread


class GrammarError(InputError):
    """One line for each error, in the file's order. `grammar` is as much as could be read."""

    def __init__(self, grammar: Grammar, diagnostics: Iterable[Diagnostic]) -> None:
        self.grammar, self.diagnostics = (
            grammar,
            sorted(dict.fromkeys(diagnostics), key=lambda diagnostic: diagnostic.line),
        )
        lines = [
            f"{grammar.source}, line {line}: {cause}" for line, cause, _ in self.diagnostics[:MAX_ERRORS]
        ]
        if len(self.diagnostics) > MAX_ERRORS:
            lines.append(f"{grammar.source} has more errors than these {MAX_ERRORS}")
        super().__init__("\n".join(lines))
