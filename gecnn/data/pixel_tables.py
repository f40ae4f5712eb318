"""Reads tables that hold the pixels themselves: one in each column, or all in one cell."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.data.archives import Array
from gecnn.data.array_images import ImageArrays
from gecnn.data.columns import column_named
from gecnn.data.names import TRAIN, splits_among
from gecnn.data.roles import Roles, assign_roles
from gecnn.data.rows import Rows
from gecnn.data.sheets import Row, Sheet, open_sheet
from gecnn.data.table import Table, check_count, some
from gecnn.data.walking import is_image_name
from gecnn.errors import InputError

FEWEST_PIXELS = 16
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
PIXEL_HEAD = re.compile(r"(?i)(pixel|pix|px).*|\d+x\d+")
LIST_MARKS = str.maketrans("[],", "   ")


@dataclass(frozen=True)
class PixelSheet:
    sheet: Sheet
    places: Sequence[int]  # of the columns with pixels, from 0
    named: bool  # whether their headings say that they are pixels

    def text(self, row: Row) -> str:
        if not self.places[1:]:
            return row[self.places[0]].translate(LIST_MARKS)
        return " ".join([row[at] or "nan" for at in self.places])

    def array(self, count: int) -> Array:
        length = len(self.text(self.sheet.sample[0]).split())

        def parse(rows: Sequence[tuple[int, Row]]) -> NDArray[Any]:
            try:
                values = np.loadtxt([self.text(row) or "-" for _, row in rows], ndmin=2, comments=None)
                return values.reshape(len(rows), length)
            except ValueError:
                if rows[1:]:  # find the line
                    return np.concatenate([parse([each]) for each in rows])
                raise InputError(
                    f"{self.sheet.path}, line {rows[0][0]}: its pixels are not {length:,} numbers"
                ) from None

        def read(_: Array, size: int) -> Iterator[NDArray[Any]]:
            rows = self.sheet.rows()
            return map(parse, iter(lambda: list(islice(rows, size)), []))

        return Array(self.sheet.path, "the pixels", (count, length), np.dtype(np.float64), read)


def open_pixel_sheet(path: Path, settings: Data) -> PixelSheet | None:
    if not (sheet := open_sheet(path, _holds_pixels)):
        return None
    first = sheet.sample[0]
    if listed := [at for at, cell in enumerate(first) if _is_list(cell)]:
        return PixelSheet(
            sheet, listed[:1], bool(sheet.heads and PIXEL_HEAD.fullmatch(sheet.heads[listed[0]]))
        )
    if not sheet.heads:
        return PixelSheet(sheet, _unheaded_places(sheet, settings), False)
    # Their headings differ only in their numbers.
    kinds = [re.sub(r"\d+", "0", head) for head in sheet.heads]
    usual = max(dict.fromkeys(kinds), key=kinds.count)
    places = [at for at, kind in enumerate(kinds) if kind == usual]
    return (
        PixelSheet(sheet, places, bool(PIXEL_HEAD.fullmatch(usual))) if len(places) >= FEWEST_PIXELS else None
    )


def _is_list(cell: str) -> bool:
    numbers = cell.translate(LIST_MARKS).split()
    return len(numbers) >= FEWEST_PIXELS and all(map(NUMBER.fullmatch, numbers))


def _holds_pixels(row: Row) -> bool:
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    is_header = any(numbers == [str(first + n) for n in range(len(numbers))] for first in (0, 1))
    has_numbers = len(numbers) >= FEWEST_PIXELS and not is_header
    return (has_numbers or any(map(_is_list, row))) and not any(map(is_image_name, row))


def _unheaded_places(sheet: Sheet, settings: Data) -> list[int]:
    """All columns of numbers, but for those that the settings name."""
    first = sheet.sample[0]
    stated = {name.partition("=")[0] for name in (settings.label, settings.split, settings.group) if name}
    return [at for at, cell in enumerate(first) if NUMBER.fullmatch(cell) and str(at + 1) not in stated]


def read_pixel_sheets(source: Path, sheets: Sequence[PixelSheet], settings: Data, labelled: bool) -> Table:
    """Several are the splits of one data set, by their names."""
    split_of = splits_among(each.sheet.path.stem for each in sheets) if sheets[1:] and labelled else {}
    if sheets[1:] and labelled and len(set(split_of.values())) < 2:
        names = some((each.sheet.path for each in sheets), 8)
        raise InputError(f"{source} is ambiguous: the data set could be any of {names}; name one of them")
    arrays, notes, rows = [], [], Rows()
    for each in sorted(sheets, key=lambda each: split_of.get(each.sheet.path.stem, TRAIN)):
        path, split = each.sheet.path, split_of.get(each.sheet.path.stem)
        if split_of and split is None:
            notes.append(f"left out {path.name}, whose name gives no split")
            continue
        lines, columns = each.sheet.columns(without=set(each.places))
        lacks_label = split and settings.label and not column_named(settings.label, columns)
        roles = assign_roles(path, columns, settings) if labelled and not lacks_label else Roles()
        if labelled and roles.labels is None and not split:
            width = len(each.sheet.sample[0])
            raise InputError(
                f"{path} has no column that is clearly the labels; name it with --label, such as --label 1 "
                f"for the first column or --label {width} for the last"
            )
        arrays.append(each.array(count := len(lines)))
        layout = ", ".join([f"{arrays[-1].shape[1]:,} pixels each", *roles.used])
        notes.append(f"{path}: {count:,} images, with {layout}")
        if roles.unused:
            notes.append(f"left out the columns {some(roles.unused, 12)} of {path.name}")
        origin = "" if split is None else f"the table {path.name}"
        rows.add([f"{path.name}:{line}" for line in lines], roles, split or TRAIN, origin, path, lines)
        check_count(source, len(rows.items))
    return rows.table(ImageArrays(arrays, named_pixels=sheets[0].named), notes)
