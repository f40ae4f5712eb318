"""The immutable form of a grammar."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

Symbol = int | str  # a rule's index in Grammar.rules, or a terminal
Alternative = tuple[Symbol, ...]


@dataclass(frozen=True)
class Rule:
    alternatives: tuple[Alternative, ...]
    name: str = field(compare=False)
    line: int = field(compare=False)
    # The line of each symbol of each alternative. An empty alternative has one line, and a range has none.
    lines: tuple[tuple[int, ...], ...] = field(compare=False, default=())
    inline: bool = field(compare=False, default=False)  # a range that stands in an alternative

    def line_of(self, choice: int, position: int = 0) -> int:
        return self.lines[choice][position] if self.lines else self.line


@dataclass(frozen=True)
class Grammar:
    """Rules, of which the first is the start. Equal grammars give every genome the same tokens."""

    rules: tuple[Rule, ...]
    source: str = field(compare=False)  # what messages call the file
    text: str = field(compare=False)
    lines: Mapping[str, int] = field(compare=False)  # where each terminal first stands

    def productions(self) -> Iterator[tuple[int, int, Alternative]]:
        """Each alternative, after the index of its rule and its own index in that rule."""
        for index, rule in enumerate(self.rules):
            for choice, alternative in enumerate(rule.alternatives):
                yield index, choice, alternative

    def map_terminals(self, rewrite: Callable[[str], Iterable[str]]) -> "Grammar":
        """The same rules and choices, with any number of terminals in the place of each."""

        def symbols(alternative: Alternative) -> Alternative:
            return tuple(
                new for old in alternative for new in ([old] if isinstance(old, int) else rewrite(old))
            )

        rules = (Rule(tuple(map(symbols, rule.alternatives)), rule.name, rule.line) for rule in self.rules)
        return replace(self, rules=tuple(rules))
