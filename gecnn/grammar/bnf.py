"""Reads BNF as people write it."""

import re
from functools import cache

from lark import Lark, Token, UnexpectedInput

from gecnn.errors import InputError, read_text, suggest
from gecnn.grammar.analysis import fewest_expansions
from gecnn.grammar.mapping import MAX_EXPANSIONS
from gecnn.grammar.rules import Alternative, Grammar, Rule, Symbol
from gecnn.shipped import locate

MAX_ALTERNATIVES = 100_000  # in a whole grammar, with its ranges written out
REAL_STEPS = 256
EMPTY = {"", "&", "ε"}

# Typeset brackets and quotes are those of a grammar pasted from a paper.
OPEN, CLOSE = "<\u27e8\u2329\u3008", ">\u27e9\u232a\u3009"
SINGLE, DOUBLE = "'\u2018\u2019", '"\u201c\u201d'
NAME = rf"[{OPEN}][^{OPEN}{CLOSE}|\n]+[{CLOSE}]"
SYNTAX = rf"""
start: rule*
rule: HEAD (NAME | QUOTED | WORD | PIPE)*
HEAD.3: /{NAME}\s*::=/
NAME.2: /{NAME}/
QUOTED.2: /[{SINGLE}][^{SINGLE}\n]*[{SINGLE}]|[{DOUBLE}][^{DOUBLE}\n]*[{DOUBLE}]/
WORD: /(\([\d, \t]+\)|\[[-+\d.eE, \t]+\]|[^\s|#{OPEN}{CLOSE}{SINGLE}{DOUBLE}])+/
PIPE: "|"
%ignore /\s+/
%ignore /#[^\n]*/
"""
NUMBER = r"\s*([-+]?(?:\d{1,18}\.?\d{0,18}|\.\d{1,18})(?:[eE][-+]?\d{1,2})?)\s*"
RANGE = re.compile(rf"(\w+=)?\[{NUMBER},{NUMBER}\]")


def load_grammar(name: str) -> Grammar:
    """A shipped grammar by its name, or a file by its path."""
    return parse_grammar(read_text(locate("grammar", name, "grammars/*.bnf")), name)


def parse_grammar(text: str, source: str = "grammar") -> Grammar:
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise InputError(f"{source}, line {error.line}: {_syntax_fault(text, error)}") from None
    definitions = [list(rule.scan_values(bool)) for rule in tree.find_data("rule")]
    if not definitions:
        raise InputError(f"{source} has no rules; a rule looks like <name> ::= one | other")
    grammar = _Builder(source, definitions).build(text)
    _require_an_end(grammar)
    return grammar


@cache
def _parser() -> Lark:
    return Lark(SYNTAX, parser="lalr", lexer="basic")


def _syntax_fault(text: str, error: UnexpectedInput) -> str:
    line = text.split("\n")[error.line - 1]
    found = line[error.column - 1]
    if found in SINGLE + DOUBLE:
        cause = "a quote is not closed"
    elif found in OPEN + CLOSE and not hasattr(error, "token"):
        cause = f"{found} has no partner; quote it if it is a terminal"
    else:
        cause = "expected a rule such as <name> ::= one | other"
    return f"{cause}: {line.strip()[:200]}"


def _name(token: Token) -> str:
    return token.removesuffix("::=").rstrip()[1:-1].strip()


def _terminal(token: Token) -> str:
    return (token[1:-1] if token.type == "QUOTED" else str(token)).strip()


class _Builder:
    """Turns the tokens of each definition into a rule, and adds a rule for each range among them."""

    def __init__(self, source: str, definitions: list[list[Token]]) -> None:
        self.source, self.definitions = source, definitions
        self.places: dict[str, int] = {}
        self.ranges: list[Rule] = []
        self.lines: dict[str, int] = {}
        self.room = MAX_ALTERNATIVES
        for place, (head, *_) in enumerate(definitions):
            first = self.places.setdefault(_name(head).casefold(), place)
            if first != place:
                line = definitions[first][0].line
                raise self.fault(head, f"<{_name(head)}> is defined on line {line} too; join the two with |")

    def fault(self, token: Token, cause: str) -> InputError:
        return InputError(f"{self.source}, line {token.line}: {cause}")

    def build(self, text: str) -> Grammar:
        rules = [self.rule(head, body) for head, *body in self.definitions]
        return Grammar((*rules, *self.ranges), self.source, text, self.lines)

    def rule(self, head: Token, body: list[Token]) -> Rule:
        if len(body) == 1 and (values := self.range(body[0])):
            return Rule(values, _name(head), head.line or 0)
        if body and body[0].type == "PIPE" and body[0].line != head.end_line:
            body = body[1:]  # a list in which every line starts with a pipe
        groups: list[list[Token]] = [[]]
        marks = [head]
        for token in body:
            if token.type == "PIPE":
                groups.append([])
                marks.append(token)
            else:
                groups[-1].append(token)
        for mark, group in zip(marks, groups, strict=True):
            if not group:
                raise self.fault(
                    mark,
                    f"<{_name(head)}> has a blank alternative; write '' if the empty string is meant, "
                    "or else remove the extra |",
                )
        self.spend(head, len(groups))
        return Rule(tuple(map(self.alternative, groups)), _name(head), head.line or 0)

    def alternative(self, tokens: list[Token]) -> Alternative:
        return tuple(self.symbol(token) for token in tokens if _terminal(token) not in EMPTY)

    def symbol(self, token: Token) -> Symbol:
        if token.type == "NAME":
            if (place := self.places.get(_name(token).casefold())) is None:
                known = (f"<{_name(head)}>" for head, *_ in self.definitions)
                raise self.fault(token, f"{token} has no rule that starts {token} ::={suggest(token, known)}")
            return place
        if token.type == "WORD" and ":=" in token:
            raise self.fault(token, f"found {token} inside a rule; a new rule starts with <name> ::=")
        if values := self.range(token):
            self.ranges.append(Rule(values, _terminal(token), token.line or 0))
            return len(self.definitions) + len(self.ranges) - 1
        self.lines.setdefault(_terminal(token), token.line or 0)
        return _terminal(token)

    def range(self, token: Token) -> tuple[Alternative, ...]:
        """The alternatives that a range stands for; none if the token is no range."""
        if not (match := RANGE.fullmatch(_terminal(token))):
            return ()
        key, first, last = match.groups("")
        low, high = float(first), float(last)
        if low >= high:
            raise self.fault(token, f"the range {match[0]} must go from a lower to a higher number")
        if first.lstrip("+-").isdigit() and last.lstrip("+-").isdigit():
            self.spend(token, int(last) - int(first) + 1)
            values = [f"{key}{value}" for value in range(int(first), int(last) + 1)]
        else:
            self.spend(token, REAL_STEPS)
            values = [f"{key}{low + (high - low) * step / REAL_STEPS:.12g}" for step in range(REAL_STEPS)]
        for value in values:
            self.lines.setdefault(value, token.line or 0)
        return tuple((value,) for value in values)

    def spend(self, token: Token, alternatives: int) -> None:
        self.room -= alternatives
        if self.room < 0:
            raise self.fault(token, f"{token} passes the limit of {MAX_ALTERNATIVES:,} alternatives in all")


def _require_an_end(grammar: Grammar) -> None:
    rules, fewest = grammar.rules, fewest_expansions(grammar)
    if len(fewest) < len(rules):
        # Follow endless rules until one comes round again: that one is the cause, not a victim.
        place, seen = next(place for place in range(len(rules)) if place not in fewest), set()
        while place not in seen:
            seen.add(place)
            place = next(s for s in rules[place].alternatives[0] if isinstance(s, int) and s not in fewest)
        raise InputError(
            f"{grammar.source}, line {rules[place].line}: <{rules[place].name}> never ends; "
            "give it an alternative that does not lead back to it"
        )
    if fewest[0] > MAX_EXPANSIONS:
        raise InputError(
            f"{grammar.source}, line {rules[0].line}: even the shortest derivation of <{rules[0].name}> "
            f"passes the limit of {MAX_EXPANSIONS} expansions"
        )
