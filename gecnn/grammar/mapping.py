"""Genomes, and their mapping to tokens."""

import io
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle, islice

from gecnn.errors import InputError
from gecnn.grammar.rules import Grammar, Symbol

Genome = tuple[int, ...]
Tokens = tuple[str, ...]

MAX_EXPANSIONS = 998  # where the paper's own mapper gives up
MAX_CODONS = 100_000
MAX_LINE = 20 * MAX_CODONS  # characters
CODONS = re.compile(r"[0-9]{1,9}(?:(?:\s*+,\s*+|\s++)[0-9]{1,9})*+[\s,]*")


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


def tokens_text(tokens: Tokens) -> str:
    """As a shell would quote them."""
    return shlex.join(tokens or ("",))


def parse_tokens(text: str) -> Tokens:
    return tuple(token for token in shlex.split(text) if token)


def parse_genome(text: str) -> Genome:
    """Integers separated by commas or spaces, with or without brackets."""
    if len(text) > MAX_LINE or len(re.findall("[0-9]+", text)) > MAX_CODONS:
        raise InputError(
            f"the genome passes the limit of {MAX_CODONS:,} codons or {MAX_LINE:,} characters; "
            f"a derivation reads only the first {MAX_EXPANSIONS} codons"
        )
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
    if isinstance(lines, io.TextIOBase):  # a stream's line may never end
        lines = iter(partial(lines.readline, MAX_LINE + 1), "")
    for number, line in enumerate(lines, 1):
        text = line if len(line) > MAX_LINE else re.split(r"#(?:\s|$)", line)[0].strip()
        if text.strip(",; \t"):
            try:
                yield parse_genome(text)
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None
