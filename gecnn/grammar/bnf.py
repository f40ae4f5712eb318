"""Reads BNF text as rules. Checkpoints store that text, so what it means must never change."""

import re
from collections.abc import Iterator
from functools import cache

from lark import Lark, Token

from gecnn.errors import MAX_ERRORS, InputError, brief, nearest, read_text
from gecnn.grammar.analysis import min_expansions
from gecnn.grammar.diagnostics import Diagnostic, GrammarError
from gecnn.grammar.dialects import CLOSE, DOUBLE, NAME, OPEN, QUOTED, SINGLE, translate
from gecnn.grammar.mapping import MAX_EXPANSIONS
from gecnn.grammar.rules import Alternative, Grammar, Rule, Symbol
from gecnn.shipped import locate, shipped_files

MAX_ALTERNATIVES = 100_000  # in a whole grammar, with its ranges written out
SHIPPED = "grammars/*.bnf"
MAX_WIDTH = 10_000  # characters in an alternative, which a derivation may repeat at every expansion
MAX_KEY = 200  # characters before a range, which each of its values repeats
REAL_STEPS = 256
EMPTY = {"", "&", "ε"}
EXAMPLE = "<name> ::= one | other"

# Any text parses, with unmatched quotes and brackets as STRAY, so that one pass finds every error.
SYNTAX = rf"""
start: _symbol* rule*
rule: HEAD _symbol*
_symbol: NAME | QUOTED | WORD | PIPE | STRAY
HEAD.3: /{NAME}\s*::=/
NAME.2: /{NAME}/
QUOTED.2: /{QUOTED}/
WORD: /(\([\d, \t]+\)|\[[-+\d.eE, \t]+\]|[^\s|#{OPEN}{CLOSE}{SINGLE}{DOUBLE}])++/
PIPE: "|"
STRAY.-1: /[{OPEN}{CLOSE}{SINGLE}{DOUBLE}][^\n]*/
%ignore /\s+/
%ignore /#[^\n]*/
"""
NUMBER = r"\s*([-+]?(?:\d{1,18}\.?\d{0,18}|\.\d{1,18})(?:[eE][-+]?\d{1,2})?)\s*"
RANGE = re.compile(rf"(\w+=)?\[{NUMBER},{NUMBER}\]")


def is_shipped_grammar(name: str) -> bool:
    return name.casefold() in shipped_files(SHIPPED)


def load_grammar(name: str) -> Grammar:
    """A shipped grammar by its name, or a file by its path."""
    text = translate(read_text(locate("grammar", name, SHIPPED)))
    return parse_grammar(text, name, MAX_WIDTH)


def parse_grammar(text: str, source: str = "grammar", max_width: float = float("inf")) -> Grammar:
    tree = _parser().parse(text)
    preamble = [child for child in tree.children if isinstance(child, Token)]
    definitions = [list(rule.scan_values(bool)) for rule in tree.children if not isinstance(rule, Token)]
    if not (preamble or definitions):
        raise InputError(f"{source} has no rules; a rule looks like {EXAMPLE}")
    builder = _Builder(text, definitions, max_width)
    if preamble:
        builder.report_syntax(preamble[0], f"expected a rule such as {EXAMPLE}")
    grammar = builder.build(source)
    if diagnostics := [*builder.diagnostics, *_non_terminating(grammar)]:
        raise GrammarError(grammar, diagnostics)
    return grammar


@cache
def _parser() -> Lark:
    return Lark(SYNTAX, parser="lalr", lexer="basic")


def _name(token: Token) -> str:
    return token.removesuffix("::=").rstrip()[1:-1].strip()


def _terminal(token: Token) -> str:
    return (token[1:-1] if token.type == "QUOTED" else str(token)).strip()


def _line(token: Token) -> int:
    return token.line or 0


class _Builder:
    """Turns the tokens of each definition into a rule, and adds a rule for each range among them."""

    def __init__(self, text: str, definitions: list[list[Token]], max_width: float) -> None:
        self.text, self.definitions, self.max_width = text, definitions, max_width
        self.rows = text.split("\n")
        self.diagnostics: list[Diagnostic] = []
        self.indices: dict[str, int] = {}
        self.undefined: dict[str, list[Token]] = {}
        self.ranges: list[Rule] = []
        self.lines: dict[str, int] = {}
        self.alternatives_left = MAX_ALTERNATIVES
        for index, (head, *_) in enumerate(definitions):
            first = self.indices.setdefault(_name(head).casefold(), index)
            if first != index:
                line = definitions[first][0].line
                self.report(
                    head, f"<{brief(_name(head))}> is defined on line {line} too; join the two with |"
                )

    def report(self, token: Token, cause: str) -> None:
        self.diagnostics.append(Diagnostic(_line(token), cause))

    def report_syntax(self, token: Token, cause: str) -> None:
        row = brief(self.rows[_line(token) - 1].strip())
        self.diagnostics.append(Diagnostic(_line(token), f"{cause}: {row}", unparsed=True))

    def build(self, source: str) -> Grammar:
        rules = [self.rule(head, body) for head, *body in self.definitions]
        for uses in list(self.undefined.values())[: MAX_ERRORS + 1]:
            self.explain_undefined(uses)
        return Grammar((*rules, *self.ranges), source, self.text, self.lines)

    def rule(self, head: Token, body: list[Token]) -> Rule:
        name = _name(head)
        if len(body) == 1 and (values := self.range(body[0])):
            return Rule(values, name, _line(head))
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
        if not self.reserve(head, len(groups)):
            return Rule(((),), name, _line(head))
        alternatives, lines = [], []
        for mark, group in zip(marks, groups, strict=True):
            if not group:
                self.report(
                    mark,
                    f"<{brief(name)}> has a blank alternative; write '' if the empty string is meant, "
                    "or else remove the extra |",
                )
            elif sum(map(len, group)) > self.max_width:
                limit = f"the limit of {self.max_width:,} characters"
                self.report(group[0], f"an alternative of <{brief(name)}> passes {limit}")
                group.clear()
            kept = [token for token in group if _terminal(token) not in EMPTY]
            alternatives.append(tuple(map(self.symbol, kept)))
            lines.append(tuple(map(_line, kept or group or [mark])))
        return Rule(tuple(alternatives), name, _line(head), tuple(lines))

    def symbol(self, token: Token) -> Symbol:
        """A token with an error becomes a terminal, so that it causes no second error."""
        if token.type == "NAME":
            if (name := _name(token).casefold()) in self.indices:
                return self.indices[name]
            self.undefined.setdefault(name, []).append(token)
        elif token.type == "STRAY" and token[0] in SINGLE + DOUBLE:
            self.report_syntax(token, "a quote is not closed")
        elif token.type == "STRAY":
            self.report_syntax(token, f"{token[0]} has no partner; quote it if it is a terminal")
        elif token.type == "WORD" and ":=" in token:
            self.report_syntax(
                token, f"found {brief(token)} inside a rule; a new rule starts with <name> ::="
            )
        elif values := self.range(token):
            self.ranges.append(Rule(values, _terminal(token), _line(token), inline=True))
            return len(self.definitions) + len(self.ranges) - 1
        else:
            self.lines.setdefault(_terminal(token), _line(token))
        return _terminal(token)

    def explain_undefined(self, uses: list[Token]) -> None:
        name = brief(uses[0])
        meant = nearest(_name(uses[0]), (_name(head) for head, *_ in self.definitions))
        hint = f"; did you mean <{brief(meant)}>?" if meant else ""
        if heads := [use for use in uses[1:] if use.column == 1]:
            hint = f" (line {heads[0].line} starts with it, but without ::=){hint}"
        self.report(uses[0], f"{name} has no rule that starts {name} ::={hint}")

    def range(self, token: Token) -> tuple[Alternative, ...]:
        """The alternatives that a range stands for; none if the token is no range."""
        if not (match := RANGE.fullmatch(_terminal(token))):
            return ()
        key, first, last = match.groups("")
        low, high = float(first), float(last)
        whole = first.lstrip("+-").isdigit() and last.lstrip("+-").isdigit()
        if low >= high:
            self.report(token, f"the range {brief(match[0])} must go from a lower to a higher number")
        elif len(key) > MAX_KEY:
            self.report(
                token, f"the key of the range {brief(match[0])} passes the limit of {MAX_KEY} characters"
            )
        elif self.reserve(token, int(last) - int(first) + 1 if whole else REAL_STEPS):
            if whole:
                values = [f"{key}{value}" for value in range(int(first), int(last) + 1)]
            else:
                values = [f"{key}{low + (high - low) * step / REAL_STEPS:.12g}" for step in range(REAL_STEPS)]
            for value in values:
                self.lines.setdefault(value, _line(token))
            return tuple((value,) for value in values)
        return ((),)

    def reserve(self, token: Token, alternatives: int) -> bool:
        """Whether so many more alternatives fit the limit. Only the first excess is reported."""
        if 0 <= self.alternatives_left < alternatives:
            self.report(token, f"{brief(token)} passes the limit of {MAX_ALTERNATIVES:,} alternatives in all")
        self.alternatives_left -= alternatives
        return self.alternatives_left >= 0


def _non_terminating(grammar: Grammar) -> Iterator[Diagnostic]:
    rules, fewest = grammar.rules, min_expansions(grammar)
    seen: dict[int, int] = {}
    for start in (index for index in range(len(rules)) if index not in fewest):
        # Follow endless rules until one comes round again: that one is the cause.
        index = start
        while index not in seen:
            seen[index] = start
            index = next(s for s in rules[index].alternatives[0] if isinstance(s, int) and s not in fewest)
        if seen[index] == start:
            remedy = "give it an alternative that does not lead back to it"
            yield Diagnostic(rules[index].line, f"<{brief(rules[index].name)}> never ends; {remedy}")
    if fewest.get(0, 0) > MAX_EXPANSIONS:
        yield Diagnostic(
            rules[0].line,
            f"even the shortest derivation of <{brief(rules[0].name)}> passes the limit of "
            f"{MAX_EXPANSIONS} expansions",
        )
