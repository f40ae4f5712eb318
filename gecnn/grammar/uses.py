"""Where a grammar's alternatives can be used: in one short derivation each, or in any derivation."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from gecnn.grammar.analysis import min_cost_derivations, reachable
from gecnn.grammar.rules import Grammar

State = TypeVar("State", bound=Hashable)
Production = tuple[int, int]  # the index of a rule, and that of one of its alternatives

MAX_STEPS = 200_000  # for one call of either function, so that a large grammar stays quick


class Leaf(NamedTuple):
    text: str  # a terminal, or "" to mark the start of an expansion
    production: Production
    line: int
    parent: "Leaf | None"  # the mark of the expansion that it is in

    def ancestors(self) -> Iterator["Leaf"]:
        node = self
        while node.parent:
            yield (node := node.parent)


def common_ancestor(first: Leaf, second: Leaf) -> Leaf:
    """The mark of the lowest expansion that holds both, or `second` itself if it stands directly in that."""
    above = set(map(id, first.ancestors()))
    lowest = next(node for node in second.ancestors() if id(node) in above)
    return second if lowest is second.parent else lowest


def shortest_uses(grammar: Grammar, productions: Iterable[Production]) -> Iterator[list[Leaf]]:
    """For each reachable production, the derivation that gets there in the fewest steps and ends soonest."""
    rules, shortest, steps = grammar.rules, min_cost_derivations(grammar, lambda _: 1), 0
    parents, queue = {0: (0, 0, 0)}, [0]  # for each rule, the rule, alternative and position that name it
    for rule in queue:
        for choice, alternative in enumerate(rules[rule].alternatives):
            for position, symbol in enumerate(alternative):
                if isinstance(symbol, int) and symbol not in parents:
                    parents[symbol] = rule, choice, position
                    queue.append(symbol)
    for production in (production for production in productions if production[0] in parents):
        path, leaves = [(*production, -1)], []
        while path[-1][0]:
            path.append(parents[path[-1][0]])
        stack: list[Leaf | tuple[int, bool, Leaf | None]] = [(0, True, None)]  # rule, on the path, parent
        while stack:
            if (steps := steps + 1) > MAX_STEPS:
                return
            if isinstance(top := stack.pop(), Leaf):
                leaves.append(top)
                continue
            rule, choice, onward = path.pop() if top[1] else (top[0], shortest[top[0]][1], -1)
            leaves.append(mark := Leaf("", (rule, choice), rules[rule].line_of(choice), top[2]))
            for position, symbol in reversed(list(enumerate(rules[rule].alternatives[choice]))):
                if isinstance(symbol, str):
                    stack.append(Leaf(symbol, (rule, choice), rules[rule].line_of(choice, position), mark))
                else:
                    stack.append((symbol, position == onward, mark))
        yield leaves


def unusable(
    grammar: Grammar,
    start: State,
    step: Callable[[State, str], State | None],
    accepts: Callable[[State], bool],
) -> set[Production]:
    """The productions that are in no accepted derivation. Empty if finding out takes too long.

    `step` gives the state after a terminal, or None to reject it. Contexts that reach a rule in the same
    state are tried once, which makes the search finite.
    """
    # exits[rule, state][next state] holds the alternatives, and the exits of other rules, that lead there.
    exits: dict[tuple[int, State], dict[State, set[Any]]] = {(0, start): {}}
    callers: dict[tuple[int, State], dict[tuple[int, State], None]] = defaultdict(dict)
    todo, steps = {(0, start): None}, 0
    distinct = [dict.fromkeys(rule.alternatives) for rule in grammar.rules]
    while todo:
        rule, first = entry = todo.popitem()[0]
        for alternative in distinct[rule]:
            states: dict[State, set[Any]] = {first: {(rule, alternative)}}
            for symbol in alternative:
                previous, states = states, defaultdict(set)
                for state, used in previous.items():
                    if isinstance(symbol, int):
                        if (symbol, state) not in exits:
                            exits[symbol, state], todo[symbol, state] = {}, None
                        callers[symbol, state][entry] = None
                        for after in exits[symbol, state]:
                            states[after] |= {*used, (symbol, state, after)}
                            steps += 1 + len(used) // 50  # copying a large set takes time too
                    elif (following := step(state, symbol)) is not None:
                        states[following] |= used
                    if (steps := steps + 1) > MAX_STEPS:
                        return set()
            for last, used in states.items():
                if last not in exits[entry]:
                    todo |= callers[entry]
                exits[entry].setdefault(last, set()).update(used)
    edges = {(*entry, last): used for entry in exits for last, used in exits[entry].items()}
    usable: set[Any] = reachable(((0, start, last) for last in exits[0, start] if accepts(last)), edges)
    return {
        (rule, choice)
        for rule, choice, alternative in grammar.productions()
        if (rule, alternative) not in usable
    }
