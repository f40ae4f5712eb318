"""A column of a table, and how an option names one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gecnn.data.table import some
from gecnn.errors import InputError, suggest

FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "t", "y"), True),
    **dict.fromkeys(("0", "false", "no", "f", "n"), False),
}
NO_LABEL = re.compile(r"#N/A|#[A-Z/0]+[!?]")  # a spreadsheet's errors
NO_NUMBER = ("", "na", "n/a", "nan", "null", "none", "inf", "infinity")  # among words, these may be classes
NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?([eE]\+\d\d?)?")


@dataclass(frozen=True, eq=False)
class Column:
    head: str  # empty without a header
    number: int  # from 1
    cells: Sequence[str]

    def __str__(self) -> str:
        return repr(self.head) if self.head else str(self.number)

    @property
    def name(self) -> str:
        """As an option gives it."""
        return self.head or str(self.number)

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells)

    @property
    def numeric(self) -> bool:
        return all(NUMBER.fullmatch(cell) or cell.casefold() in NO_NUMBER for cell in self.values)

    @property
    def repeats(self) -> bool:
        return len(self.values) < len(self.cells)

    @cached_property
    def flags(self) -> dict[str, bool]:
        """The meaning of each value that is true or false."""
        plain = {cell: _plain_number(cell) or cell.casefold() for cell in self.values}
        return {cell: FLAGS[text] for cell, text in plain.items() if text in FLAGS}

    @property
    def binary(self) -> bool:
        """A few other cells are errors of their rows."""
        return bool(self.head) and sum(cell in self.flags for cell in self.cells) > 0.9 * len(self.cells)

    def plain(self) -> list[str]:
        """With "" for a missing value. A spreadsheet may write the number 1 as 1.0 or 1E+00."""
        tidy = _plain_number if self.numeric else lambda cell: "" if NO_LABEL.fullmatch(cell) else cell
        plain = {cell: tidy(cell) for cell in self.values}
        return [plain[cell] for cell in self.cells]


def _plain_number(cell: str) -> str:
    if not NUMBER.fullmatch(cell):
        return ""
    is_code = cell.isascii() and cell.isdecimal()  # which keeps its leading zeros
    return str(int(float(cell))) if float(cell).is_integer() and not is_code else cell


def find_column(source: object, option: str, name: str, columns: Sequence[Column]) -> Column:
    """By its heading in any letter case, or else by its number."""
    if column := column_named(name, columns):
        return column
    heads = [column.head for column in columns]
    raise InputError(
        f"{source} has no column {name!r} for {option}; it can be "
        f"{describe_columns(columns) or 'none of its columns'}{suggest(name, heads)}"
    )


def column_named(name: str, columns: Sequence[Column]) -> Column | None:
    exact = [column for column in columns if column.head == name]
    folded = [column for column in columns if column.head.casefold() == name.strip().casefold()]
    numbered = [column for column in columns if str(column.number) == name]
    return next(iter(exact + folded + numbered), None)


def describe_columns(columns: Sequence[Column]) -> str:
    return some((f"{column} (such as {column.cells[0][:30]!r})" for column in columns), 10)


def same_classes(one: Sequence[str], other: Sequence[str]) -> bool:
    return len(set(zip(one, other, strict=True))) == len(set(one)) == len(set(other))
