"""The kinds of value that a layer takes. Each is parsed from one word, and never evaluated."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

DECIMAL = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
NUMBER = f"{DECIMAL}(e-?[0-9]+)?"
FULL = "full"  # as a kernel's side: that of its input


@dataclass(frozen=True)
class Argument:
    name: str
    expects: str
    parse: Callable[[str], Any]  # gives None for a word that is no such value
    default: Any = None
    choices: tuple[str, ...] = ()
    omit_default: bool = False  # the canonical text omits the default, and gives other numbers a key
    aliases: tuple[str, ...] = ()


def _positive_int(word: str) -> int | None:
    return int(word) if re.fullmatch(r"0{0,99}[1-9][0-9]{0,5}", word) else None


def count(name: str, default: int | None = None) -> Argument:
    return Argument(name, "a whole number from 1 to 999999", _positive_int, default)


def width(name: str) -> Argument:
    """A number of channels, or a multiple of the input's, such as 2x, which stays text until assembly."""

    def parse(word: str) -> int | str | None:
        if re.fullmatch(f"{DECIMAL}x", word) and 0.001 <= float(word[:-1]) < 1000:
            return f"{float(word[:-1]):g}x"
        return _positive_int(word)

    return Argument(name, "a whole number from 1 to 999999, or a multiple such as 2x", parse)


def size(name: str, default: tuple[int, int] | None = None) -> Argument:
    def parse(word: str) -> tuple[int, int] | None:
        match = re.fullmatch(r"\(?\s*([1-9][0-9]{0,3})\s*(?:[,x]\s*([1-9][0-9]{0,3})\s*)?\)?", word)
        return (int(match[1]), int(match[2] or match[1])) if match else None

    return Argument(name, "a size such as 3, 3x3 or (3, 3)", parse, default)


def kernel(name: str) -> Argument:
    """A size of which either side may be `full`, which stays text until assembly."""
    plain = size(name)

    def parse(word: str) -> tuple[int | str, ...] | None:
        if match := re.fullmatch(f"([1-9][0-9]{{0,3}}|{FULL})x([1-9][0-9]{{0,3}}|{FULL})", word):
            return tuple(side if side == FULL else int(side) for side in match.groups())
        sides: tuple[int, int] | None = plain.parse(word)
        return sides

    return Argument(name, f"a size such as 3, 3x3, (3, 3) or 3x{FULL}", parse)


def choice(name: str, choices: tuple[str, ...]) -> Argument:
    """The first is the default."""
    expects = f"one of {', '.join(choices)}"
    return Argument(name, expects, lambda word: word if word in choices else None, choices[0], choices)


def fraction(name: str) -> Argument:
    def parse(word: str) -> float | None:
        return float(word) if re.fullmatch(NUMBER, word) and float(word) < 1 else None

    return Argument(name, "a number from 0 to below 1", parse)


def rate(name: str) -> Argument:
    """A number, or a multiple of the usual one, such as 2x, which stays text until a job is made."""

    def parse(word: str) -> float | str | None:
        if not re.fullmatch(f"{NUMBER}x?", word) or (value := float(word.removesuffix("x"))) >= 1000:
            return None
        return f"{value:g}x" if word.endswith("x") else value

    return Argument(name, "a number from 0 to below 1000, or a multiple such as 2x", parse)


def switch(name: str) -> Argument:
    return Argument(name, "true or false", {"true": True, "false": False}.get)
