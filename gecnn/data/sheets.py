"""Reads the rows of a CSV, TSV, text or JSON Lines file, as people and spreadsheets write them."""

import csv
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gecnn.data.columns import Column
from gecnn.data.table import check_count
from gecnn.data.walking import is_image_name
from gecnn.errors import InputError

Row = list[str]

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
DELIMITERS = "\t;,| "  # the earlier one wins a tie
LOOK_AHEAD = 50  # rows, among which the data must start
MAX_LINE = 2**24  # characters


@dataclass(frozen=True)
class Sheet:
    path: Path
    delimiter: str
    heads: Row  # empty without a header
    first_line: int
    sample: Sequence[Row]  # the first rows of data

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each with its line, and as wide as the header."""
        width, count = len(self.heads or self.sample[0]), 0
        for line, row in _rows(self.path, self.delimiter):
            if line < self.first_line or row == self.heads:  # joined files repeat their header
                continue
            if any(row[width:]):
                raise InputError(
                    f"{self.path}, line {line}: it has over {width} cells; a cell with {self.delimiter!r} "
                    "needs quotes"
                )
            check_count(self.path, count := count + 1)
            yield line, row + [""] * (width - len(row))

    def columns(self, without: Collection[int] = ()) -> tuple[list[int], list[Column]]:
        """The line of each row, and the columns that have a heading or any content."""
        heads = self.heads or [""] * len(self.sample[0])
        lines, cells = [], {at: list[str]() for at in range(len(heads)) if at not in without}
        known: dict[str, str] = {}  # so that equal cells share one string
        for line, row in self.rows():
            lines.append(line)
            for at, column in cells.items():
                column.append(known.setdefault(row[at], row[at]))
        return lines, [
            Column(heads[at], at + 1, each) for at, each in cells.items() if heads[at] or any(each)
        ]


def open_sheet(path: Path, is_data: Callable[[Row], bool], may_fail: bool = False) -> Sheet | None:
    """The data starts with the first row that passes the test. Above it may be a header, and titles.

    If rows of data `may_fail` the test, as the id of a missing image does, those of the same form count too.
    """
    delimiter = _delimiter(path)
    start = list(islice(_rows(path, delimiter), LOOK_AHEAD))
    lines, rows = [line for line, _ in start], [row for _, row in start]
    if (first := next((at for at, row in enumerate(rows) if is_data(row)), None)) is None:
        return None
    while may_fail and first and any(form := _digits(rows[first])) and _digits(rows[first - 1]) == form:
        first -= 1
    widths = [sum(map(bool, row)) for row in rows[: first + 1]]
    heads: Row = []
    if first and (max(widths[:-1]) > 1 or widths[-1] == 1):
        header = max(range(first), key=lambda at: (min(widths[at], widths[-1]), at))
        heads, first = rows[header], header + 1
    return Sheet(path, delimiter, heads, lines[first], rows[first:])


def _digits(row: Row) -> list[bool]:
    return [any(map(str.isdigit, cell)) for cell in row]


def _delimiter(path: Path) -> str:
    def score(delimiter: str) -> tuple[bool, int, int]:
        try:
            rows = [row for _, row in islice(_rows(path, delimiter), LOOK_AHEAD)]
        except InputError:
            return False, 0, 0
        parted = [row for row in rows if len(row) > 1]
        regular = max(Counter(map(len, parted)).values(), default=0)
        return 2 * len(parted) > len(rows), sum(any(map(is_image_name, row)) for row in parted), regular

    # A label or a path may hold spaces, so they part the cells only where nothing else does.
    best = max(DELIMITERS.strip(" "), key=score)
    if score(best)[0] or score(best)[1] or not score(" ")[0]:
        return best
    lines = [row[0] for _, row in islice(_rows(path, best), LOOK_AHEAD)]
    return best if all(is_image_name(line) and (path.parent / line).is_file() for line in lines) else " "


def _rows(path: Path, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Those with any content, but for comments."""
    with _lines(path) as lines:
        if path.suffix.lower() == ".jsonl":
            yield from _json_rows(path, lines)
            return
        csv.field_size_limit(MAX_LINE)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in reader:
                row = list(map(str.strip, cells))
                if any(row) and not (row[0].startswith("#") and (delimiter == " " or not any(row[1:]))):
                    yield reader.line_num, row
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from error


def _json_rows(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
    """The first object's keys are the header."""
    keys: Row = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = {**json.loads(line)}
            except (ValueError, TypeError, RecursionError) as error:
                raise InputError(f"{path}, line {number}: it is not a JSON object") from error
            if not keys:
                yield 0, (keys := list(record))
            yield number, ["" if record.get(key) is None else str(record[key]).strip() for key in keys]


@contextmanager
def _lines(path: Path) -> Iterator[Iterator[str]]:
    def checked(line: str) -> str:
        if "\0" in line:
            raise UnicodeError
        if len(line) >= MAX_LINE:
            raise InputError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters")
        return line

    try:
        with path.open(encoding="utf-8-sig") as file:
            yield map(checked, iter(lambda: file.readline(MAX_LINE), ""))
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which a table must be") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
