"""A grammar's errors, told together."""

from collections.abc import Iterable
from typing import NamedTuple

from gecnn.errors import MAX_FAULTS, InputError
from gecnn.grammar.rules import Grammar


class Fault(NamedTuple):
    line: int
    cause: str
    garbles: bool = False  # whether the rest of the line may have been misread


class GrammarError(InputError):
    """One line for each fault, in the file's order. `grammar` is as much as could be read."""

    def __init__(self, grammar: Grammar, faults: Iterable[Fault]) -> None:
        self.grammar, self.faults = grammar, sorted(dict.fromkeys(faults), key=lambda fault: fault.line)
        lines = [f"{grammar.source}, line {line}: {cause}" for line, cause, _ in self.faults[:MAX_FAULTS]]
        if len(self.faults) > MAX_FAULTS:
            lines.append(f"{grammar.source} has more errors than these {MAX_FAULTS}")
        super().__init__("\n".join(lines))
