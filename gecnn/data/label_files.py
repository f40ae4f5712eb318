"""Reads a CSV of image paths and labels, as people and spreadsheets write it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gecnn.data.table import TRAIN, Collection, check_count, some, split_named, words
from gecnn.data.decoding import ImageFiles
from gecnn.data.images import is_image_name
from gecnn.errors import InputError, read_text

MAX_CHARACTERS = 300_000_000
DELIMITERS = ",;\t| "
LOOK_AHEAD = 50  # lines, among which the first image must be named
LABEL_WORDS = ("label", "labels", "class", "classname", "category", "target", "y")
SPLIT_HEADS = ("split", "set", "subset", "partition", "phase", "usage")
PATH_WORDS = ("path", "filepath", "file", "filename", "image", "img")
NO_LABEL = re.compile(r"|#N/A|#[A-Z/0]+[!?]")  # empty, or a spreadsheet's error
NO_NUMBER = ("na", "n/a", "nan", "null", "none", "inf", "infinity")  # among words, these may be classes
NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?([eE]\+\d\d?)?")


@dataclass(frozen=True)
class Column:
    head: str  # empty without a header
    place: int
    cells: Sequence[str]

    def __str__(self) -> str:
        return repr(self.head) if self.head else f"number {self.place + 1}"

    @property
    def numeric(self) -> bool:
        return all(NUMBER.fullmatch(cell) or cell.casefold() in ("", *NO_NUMBER) for cell in set(self.cells))

    def labels(self) -> Sequence[str]:
        """A spreadsheet may write the number 1 as 1.0 or 1E+00."""
        if not self.numeric:
            return self.cells
        plain = {cell: _plain_number(cell) for cell in set(self.cells)}
        return [plain[cell] for cell in self.cells]


def _plain_number(cell: str) -> str:
    if not NUMBER.fullmatch(cell):
        return ""
    is_code = cell.isascii() and cell.isdecimal()  # which keeps its leading zeros
    return str(int(float(cell))) if float(cell).is_integer() and not is_code else cell


def read_table(path: Path) -> Collection:
    lines, columns = _columns(path)
    paths = _path_column(path, columns)
    split = _split_column([column for column in columns if column is not paths])
    rest = [column for column in columns if column is not paths and column is not split]
    labels, origin = _labels(path, lines, rest)
    files, splits = _locate(path, lines, paths.cells), []
    seen: dict[str, int] = {}
    for row, (line, file, label) in enumerate(zip(lines, files, labels, strict=True)):
        if NO_LABEL.fullmatch(label):
            raise InputError(f"{path}, line {line}: {paths.cells[row]} has no label")
        if labels[first := seen.setdefault(file, row)].casefold() != label.casefold():
            raise InputError(
                f"{path}, lines {lines[first]} and {line}: {paths.cells[row]} is both {labels[first]!r} and "
                f"{label!r}, and an image can have only one class"
            )
        if (given := split_named(split.cells[row]) if split else TRAIN) is None:
            assert split
            raise InputError(f"{path}, line {line}: the split {split.cells[row]!r} is not train, val or test")
        splits.append(given)
    layout = f"{path}: {len(files):,} images, with paths in column {paths}, labels in {origin}"
    images = ImageFiles(files, Path(os.path.commonpath(files)))
    return Collection(images, labels, splits, [layout + (f", splits in column {split}" if split else "")])


def _rows(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Those with any content, each with its line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [(line, row) for line, row in rows if any(row) and not _is_comment(row)]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error


def _is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith("#") and not any(row[1:])


def _names_image(row: Sequence[str]) -> bool:
    return len(row) > 1 and any(map(is_image_name, row))


def _columns(path: Path) -> tuple[list[int], list[Column]]:
    """The table starts with the first row that names an image. Above it may be a header, and titles."""
    text = read_text(path, MAX_CHARACTERS)
    check_count(path, text.count("\n") - LOOK_AHEAD)
    start = "\n".join(text.split("\n", LOOK_AHEAD)[:LOOK_AHEAD])
    votes = {mark: sum(_names_image(row) for _, row in _rows(path, start, mark)) for mark in DELIMITERS}
    # A label may hold spaces, so they part the cells only where nothing else does.
    delimiter = max(votes, key=lambda mark: min(votes[mark], 0.5) if mark == " " else votes[mark])
    if not votes[delimiter]:
        raise InputError(
            f"{path} has no rows with both an image's path, such as cats/1.jpg, and a label; "
            f"it starts with {start.strip().partition(chr(10))[0][:80]!r}"
        )
    rows = _rows(path, text, delimiter)
    first = next(place for place, (_, row) in enumerate(rows) if _names_image(row))
    heads = rows[first - 1][1] if first and sum(map(bool, rows[first - 1][1])) > 1 else []
    rows = [(line, row) for line, row in rows[first:] if row != heads]  # joined files repeat their header
    width = len(heads or rows[0][1])
    for line, row in rows:
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: it has over {width} cells; put quotes around any with {delimiter!r}"
            )
        row += [""] * (width - len(row))
    columns = [Column(heads[at] if heads else "", at, [row[at] for _, row in rows]) for at in range(width)]
    return [line for line, _ in rows], [column for column in columns if column.head or any(column.cells)]


def _path_column(path: Path, columns: Sequence[Column]) -> Column:
    found = [column for column in columns if is_image_name(column.cells[0])]
    named = [column for column in found if set(words(column.head)) <= set(PATH_WORDS)]
    full = [column for column in named if "path" in column.head.casefold()]
    for candidates in found, named, full:
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f"{path} is ambiguous: the columns {some(found)} all name images; call one 'path'")


def _split_column(columns: Sequence[Column]) -> Column | None:
    """By its head, or by most of its cells: a misspelt one must not put the test images in training."""
    for column in columns:
        if set(words(column.head)) & set(LABEL_WORDS):
            continue
        splits = {cell for cell in set(column.cells) if split_named(cell) is not None}
        mostly = 2 * sum(cell in splits for cell in column.cells) > len(column.cells)
        mostly &= len(columns) > 1 or len(splits) > 1  # alone, `train` or `valid` is a class
        if mostly or column.head.casefold() in SPLIT_HEADS:
            return column
    return None


def _labels(path: Path, lines: Sequence[int], columns: Sequence[Column]) -> tuple[Sequence[str], str]:
    exact = [column for column in columns if column.head.casefold() in LABEL_WORDS]
    named = [column for column in columns if set(words(column.head)) & set(LABEL_WORDS)]
    varied = [column for column in columns if len(set(column.cells)) < len(lines)]  # not a row's number
    marks = [column for column in varied if column.head and set(column.cells) <= {"0", "1", "0.0", "1.0"}]
    if not exact and len(marks) == len(varied) > 1:
        return _one_hot(path, lines, marks), f"the one-hot columns {some(marks)}"
    for candidates in named, exact, [] if named else varied, [] if named else columns:
        if candidates and all(_same_classes(candidates[0], other) for other in candidates[1:]):
            column = min(candidates, key=lambda column: column.numeric)  # names say more than numbers
            return column.labels(), f"column {column}"
    if not columns:
        raise InputError(f"{path} has paths, but no column of labels")
    raise InputError(
        f"{path} is ambiguous: the labels could be in the columns {some(named or varied or columns, 8)}; "
        "call only the right one 'label' in a header"
    )


def _same_classes(one: Column, other: Column) -> bool:
    return len(set(zip(one.cells, other.cells, strict=True))) == len(set(one.cells)) == len(set(other.cells))


def _one_hot(path: Path, lines: Sequence[int], columns: Sequence[Column]) -> list[str]:
    labels = []
    for row, line in enumerate(lines):
        marked = [column.head for column in columns if float(column.cells[row])]
        if len(marked) != 1:
            raise InputError(f"{path}, line {line}: it marks {len(marked)} classes, and an image needs one")
        labels += marked
    return labels


def _locate(path: Path, lines: Sequence[int], cells: Sequence[str]) -> list[str]:
    """Paths start at the CSV's folder, at one of its subfolders or at the working folder."""
    names = [os.path.expanduser(cell.replace("\\", "/")) for cell in cells]  # noqa: PTH111
    sample = names[:: max(1, len(names) // LOOK_AHEAD)]

    def holds(base: Path) -> int:
        return sum(bool(_existing(base, name)) for name in sample)

    base = path.parent
    if not holds(base):
        others = {folder.resolve(): folder for folder in (*sorted(base.glob("*/")), Path.cwd())}
        counts = {folder: holds(folder) for folder in others.values()}
        best = [folder for folder, count in counts.items() if count == max(counts.values()) > 0]
        if len(best) > 1:
            raise InputError(
                f"{path} is ambiguous: its images are in each of {some(best)}; give their folder"
            )
        base = best[0] if best else base
    files = [_existing(base, name) for name in names]
    if missing := [row for row, file in enumerate(files) if not file]:
        more = f", nor for {len(missing) - 1:,} more lines" if missing[1:] else ""
        raise InputError(
            f"{path}, line {lines[missing[0]]}: there is no file {cells[missing[0]]!r} in {base}{more}"
        )
    return files


def _existing(base: Path, name: str) -> str:
    """macOS spells accents in file names with other code points than people type."""
    for spelling in name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name):
        if os.path.isfile(file := os.path.join(base, spelling)):  # noqa: PTH113, PTH118
            return os.path.normpath(file if ".." not in spelling else os.path.realpath(file))
    return ""
