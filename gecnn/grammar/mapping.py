"""Genomes, and their mapping to tokens."""

import re
from collections.abc import Iterable, Iterator
from itertools import cycle, islice

from gecnn.errors import InputError
from gecnn.grammar.rules import Grammar, Symbol

Genome = tuple[int, ...]
Tokens = tuple[str, ...]

MAX_EXPANSIONS = 998  # where the paper's own mapper gives up
CODONS = re.compile(r"[0-9]{1,9}(?:(?:\s*,\s*|\s+)[0-9]{1,9})*[\s,]*")


def derive(grammar: Grammar, genome: Genome) -> Tokens | None:
    """The terminals of the leftmost derivation, or None if the genome is unmapped.

    Every expansion reads a codon, also that of a rule with one alternative, and the genome wraps.
    """
    rules = grammar.rules
    tokens: list[str] = []
    stack: list[Symbol] = [0]
    for codon in islice(cycle(genome), MAX_EXPANSIONS):
        alternatives = rules[stack.pop()].alternatives  # type: ignore[index]
        stack += alternatives[codon % len(alternatives)][::-1]
        while stack and isinstance(top := stack[-1], str):
            tokens.append(top)
            stack.pop()
        if not stack:
            return tuple(tokens)
    return None


def parse_genome(text: str) -> Genome:
    """Integers separated by commas or spaces, with or without brackets."""
    codons = text.replace(";", ",").replace('"', "").strip()  # as a spreadsheet saves a row
    if codons[:1] + codons[-1:] in ("[]", "()", "{}"):
        codons = codons[1:-1].strip()
    if not CODONS.fullmatch(codons):
        raise InputError(
            f"{text.strip()[:80]!r} is not a genome: give whole numbers from 0 to 999999999, "
            "separated by commas or spaces"
        )
    return tuple(map(int, codons.replace(",", " ").split()))


def read_genomes(lines: Iterable[str]) -> Iterator[Genome]:
    """One genome a line. Empty rows and comments are passed over, but not a spreadsheet's #N/A."""
    for number, line in enumerate(lines, 1):
        if (text := re.split(r"#(?:\s|$)", line)[0].strip()).strip(",; \t"):
            try:
                yield parse_genome(text)
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None
