"""Rewrites typeset grammars and those of other tools in plain notation, line for line."""

import re
import unicodedata
from collections.abc import Callable

OPEN, CLOSE = "<\u27e8\u2329\u3008", ">\u27e9\u232a\u3009"
SINGLE, DOUBLE = "'\u2018\u2019", '"\u201c\u201d'
NAME = rf"[{OPEN}][^{OPEN}{CLOSE}|\n]+[{CLOSE}]"
QUOTED = rf"[{SINGLE}][^{SINGLE}\n]*[{SINGLE}]|[{DOUBLE}][^{DOUBLE}\n]*[{DOUBLE}]"

INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060-\u2063\ufeff\x1a]")
# Typeset spaces, ligatures and the letters of formulas.
TYPESET = re.compile("[\u00a0\u2000-\u200a\u202f\u210e\ufb00-\ufb06\U0001d400-\U0001d7ff]+")
# What a PDF gives for angle brackets depends on its font.
BRACKETS = "\u2039\u203a", "\u00ab\u00bb", "\u27ea\u27eb", "\uff1c\uff1e", "\u00a1\u00bf"
COLONS = r"(?:[:\u2236] ?[:\u2236] ?=|\u2237 ?=|:\u2254|\u2a74)"
DEFINES = rf"(?:{COLONS}|[\u2192\u27f6\u22a8]|\|=|->)"
ALONE = r"(?<![^\s|=>])"  # where a symbol may start


def translate(text: str) -> str:
    """Plain notation comes back as it is."""
    text = TYPESET.sub(lambda match: unicodedata.normalize("NFKC", match[0]), INVISIBLE.sub("", text))
    text = re.sub(r"(?<=\d) ?\u00d7 ?(?=\d)", "x", _restore_brackets(text))
    # Beside rules that have their ::=, an arrow is a terminal.
    defines = COLONS if re.search(rf"{NAME}\s*+::=", text) else DEFINES
    text = re.sub(rf"(?m)^([ \t]*+{NAME}[ \t]*+){defines}", r"\1::=", text)
    text = _unquoted(text, r"[\u2223\u2502\uff5c]", lambda _: "|")
    text = _unquoted(text, rf"{ALONE}\u03f5(?![^\s|])", lambda _: "\u03b5")
    text = _unquoted(text, rf"{ALONE}GE_RANGE:0*([1-9][0-9]{{0,17}})(?![^\s|])", _count_up)
    # TeX and German open a quotation with another mark than they close it with.
    text = _unquoted(text, rf"{ALONE}(?:``|\u201e)([^`|\n]{{0,200}}?)(?:''|[{DOUBLE}])", _quote)
    return _unquoted(text, rf"{ALONE}[`\u2032]([^`|\n]{{0,200}}?)[{SINGLE}\u2032]", _quote)


def _unquoted(text: str, pattern: str, rewrite: Callable[[str], str]) -> str:
    """Replaces each match outside names, quotes and comments by a rewriting of its group."""
    if not re.search(pattern, text):
        return text
    return re.sub(
        rf"(?P<kept>{NAME}|{QUOTED}|#.*)|{pattern}",
        lambda match: match["kept"] or rewrite(match[match.lastindex or 0]),
        text,
    )


def _count_up(count: str) -> str:
    """PonyGE2's GE_RANGE:n is the integers from 0 to below n."""
    return f"[0, {int(count) - 1}]" if int(count) > 1 else "0"


def _quote(terminal: str) -> str:
    return f"'{terminal}'"


def _restore_brackets(text: str) -> str:
    if re.search(rf"(?m)^[ \t]*+{NAME}\s*+{DEFINES}", text):
        return text
    for left, right in map(tuple, BRACKETS):
        text = re.sub(rf"{left}([^{left}{right}|\n]+){right}", r"<\1>", text)
    # Computer Modern has its angle brackets where text has h and i, so only a rule's head tells a name.
    heads = set(re.findall(rf"(?m)^[ \t]*+(h[\w-]+i)[ \t]*+{DEFINES}", text))
    return re.sub(r"[\w-]+", lambda word: f"<{word[0][1:-1]}>" if word[0] in heads else word[0], text)
