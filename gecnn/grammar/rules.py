"""A grammar as a value."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Symbol = int | str  # a rule's place in Grammar.rules, or a terminal
Alternative = tuple[Symbol, ...]


@dataclass(frozen=True)
class Rule:
    alternatives: tuple[Alternative, ...]
    name: str = field(compare=False)
    line: int = field(compare=False)


@dataclass(frozen=True)
class Grammar:
    """Rules, of which the first is the start. Equal grammars give every genome the same tokens."""

    rules: tuple[Rule, ...]
    source: str = field(compare=False)  # what messages call the file
    text: str = field(compare=False)
    lines: Mapping[str, int] = field(compare=False)  # where each terminal first stands
