"""Finds the alternatives that have no part in any derivation that an automaton accepts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import Generic, Protocol, TypeVar

from gecnn.grammar.analysis import cheapest, reach, used_rules
from gecnn.grammar.rules import Alternative, Grammar

State = TypeVar("State", bound=Hashable)
Choice = tuple[int, int]  # a rule, and one of its alternatives

MAX_STEPS = 500_000
END = 1  # in a set of what may come next, whose other bits are terminals


class Automaton(Protocol[State]):
    """It may have several ways to go on, and accepts if any of them does."""

    def starts(self) -> Iterable[State]: ...

    def step(self, state: State, terminal: str) -> Sequence[State]: ...

    def settle(self, state: State) -> Iterable[State]:
        """The states that a step to this one may leave it in. Costly tests belong here."""

    def ends(self, state: State) -> bool: ...

    def counts(self, state: State) -> bool:
        """Whether an alternative that passes through this state has had its part."""


class TooIntricate(Exception):
    """The answer would take more than MAX_STEPS."""


def idle_alternatives(grammar: Grammar, automaton: Automaton[State]) -> list[Choice]:
    """Those of rules that the start leads to, in the file's order."""
    useful = _Chart(grammar, automaton).useful()
    return [
        (rule, choice)
        for rule in sorted(reach([0], used_rules(grammar)))
        for choice, alternative in enumerate(grammar.rules[rule].alternatives)
        if (rule, alternative) not in useful
    ]


class _Chart(Generic[State]):
    """Earley's chart with states for positions, in which each entry notes those that it was made from.

    An item is (body, symbols read, first state, state, whether all its states count). A passage is
    (rule, first state, last state). States are held by number.
    """

    def __init__(self, grammar: Grammar, automaton: Automaton[State]) -> None:
        self.automaton = automaton
        self.bodies: list[tuple[int, Alternative]] = []  # equal alternatives of a rule are one
        self.owned: list[range] = []
        for place, rule in enumerate(grammar.rules):
            first = len(self.bodies)
            self.bodies += [(place, alternative) for alternative in dict.fromkeys(rule.alternatives)]
            self.owned.append(range(first, len(self.bodies)))
        terminals = dict.fromkeys(s for _, body in self.bodies for s in body if isinstance(s, str))
        self.bits = {terminal: 2 << number for number, terminal in enumerate(terminals)}
        self.ahead = _lookahead(grammar, self.bodies, self.bits)
        self.states: list[State] = []
        self.takes: list[int] = []  # what may come next in each state
        self.number, self.moves = cache(self._number), cache(self._moves)
        self.steps = 0

    def _number(self, state: State) -> int:
        self.steps += len(self.bits)
        self.states.append(state)
        takes = sum(bit for terminal, bit in self.bits.items() if self.automaton.step(state, terminal))
        self.takes.append(takes + END * self.automaton.ends(state))
        return len(self.states) - 1

    def _moves(self, state: int, terminal: str) -> list[int]:
        steps = self.automaton.step(self.states[state], terminal)
        return [self.number(settled) for step in steps for settled in self.automaton.settle(step)]

    def useful(self) -> set[tuple[int, Alternative]]:
        sources: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
        exits: dict[tuple[int, int], list[int]] = {}  # these two are by rule and first state
        waiting: dict[tuple[int, int], list[tuple[int, ...]]] = defaultdict(list)
        agenda: list[tuple[int, ...]] = []
        counts = cache(lambda state: self.automaton.counts(self.states[state]))

        def add(item: tuple[int, ...], *origins: tuple[int, ...]) -> None:
            self.steps += 1
            if self.ahead[item[0]][item[1]] & self.takes[item[3]]:
                if item not in sources:
                    sources[item] = []
                    agenda.append(item)
                sources[item] += origins

        def advance(item: tuple[int, ...], state: int, *passage: tuple[int, ...]) -> None:
            add((item[0], item[1] + 1, item[2], state, item[4] and counts(state)), item, *passage)

        def enter(rule: int, state: int) -> list[int]:
            if (rule, state) not in exits:
                exits[rule, state] = []
                for body in self.owned[rule]:
                    add((body, 0, state, state, bool(self.bodies[body][1]) or counts(state)))
            return exits[rule, state]

        roots = {first: enter(0, first) for first in map(self.number, self.automaton.starts())}
        while agenda:
            if self.steps > MAX_STEPS:
                raise TooIntricate
            body, read, first, state, _ = item = agenda.pop()
            rule, symbols = self.bodies[body]
            if read == len(symbols):
                if (passage := (rule, first, state)) not in sources:
                    exits[rule, first].append(state)
                    for user in waiting[rule, first]:
                        advance(user, state, passage)
                sources.setdefault(passage, []).append(item)
            elif isinstance(symbol := symbols[read], str):
                for after in self.moves(state, symbol):
                    advance(item, after)
            else:
                waiting[symbol, state].append(item)
                for after in enter(symbol, state):
                    advance(item, after, (symbol, state, after))
        accepted = [(0, first, last) for first in roots for last in roots[first] if self.takes[last] & END]
        items = (entry for entry in reach(accepted, sources) if len(entry) == 5 and entry[4])
        return {self.bodies[body] for body, read, *_ in items if read == len(self.bodies[body][1])}


def _lookahead(
    grammar: Grammar, bodies: Sequence[tuple[int, Alternative]], bits: Mapping[str, int]
) -> list[list[int]]:
    """What may come next at each place of each body. States that take none of it are not followed."""
    lengths = cheapest(grammar, lambda alternative: sum(isinstance(s, str) for s in alternative))
    firsts, follows = [0] * len(grammar.rules), [END] + [0] * (len(grammar.rules) - 1)
    begins, closes = defaultdict(set), defaultdict(set)
    for rule, body in bodies:
        for symbol in body:
            if isinstance(symbol, str):
                firsts[rule] |= bits[symbol]
                break
            begins[symbol].add(rule)
            if lengths[symbol][0]:
                break
    _spread(firsts, begins)
    rows = []
    for rule, body in bodies:
        row = [END]  # for now it stands for whatever follows the rule
        for symbol in reversed(body):
            if isinstance(symbol, str):
                row.append(bits[symbol])
                continue
            follows[symbol] |= row[-1] & ~END
            if row[-1] & END:
                closes[rule].add(symbol)
            row.append(firsts[symbol] | (0 if lengths[symbol][0] else row[-1]))
        rows.append((rule, row[::-1]))
    _spread(follows, closes)
    return [[bits & ~END | follows[rule] if bits & END else bits for bits in row] for rule, row in rows]


def _spread(sets: list[int], edges: Mapping[int, Iterable[int]]) -> None:
    stack = list(edges)
    while stack:
        for target in edges.get(source := stack.pop(), ()):
            if sets[source] & ~sets[target]:
                sets[target] |= sets[source]
                stack.append(target)
