"""Reads a table that lists image files, by their paths or their ids."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gecnn.config.experiment import Data
from gecnn.data.columns import Column, Roles, assign_roles, find_column
from gecnn.data.decoding import ImageFiles
from gecnn.data.layouts import FOLDER, NAME, name_groups, name_part, path_splits
from gecnn.data.locating import Locator
from gecnn.data.names import TRAIN, split_mentioned, words
from gecnn.data.sheets import Sheet, open_sheet
from gecnn.data.table import Table, some
from gecnn.data.walking import folder_of, is_image_name
from gecnn.errors import InputError

PATH_WORDS = {"path", "filepath", "file", "filename", "image", "img", "name", "id", "fname", "imageid"}


@dataclass(frozen=True)
class LabelFile:
    path: Path
    lines: Sequence[int]
    images: Column
    others: Sequence[Column]
    locator: Locator

    def locate(self, splits: Sequence[int], settings: Data) -> list[str]:
        home = self.locator.root if settings.image_dir else self.path.parent
        return self.locator.locate(self.path, self.images.cells, splits, home)

    def missing(self, row: int) -> str:
        place = f"{self.path}, line {self.lines[row]}"
        return f"{place}: there is no file {self.images.cells[row]!r} in {self.locator.root} (data.image_dir)"


def open_label_file(path: Path, locator: Locator, settings: Data, by_id: bool) -> LabelFile | None:
    """None unless it names images: with their extensions, or if `by_id`, without."""
    if settings.image_dir:
        if not (folder := (path.parent / Path(settings.image_dir).expanduser())).is_dir():
            folder = Path(settings.image_dir).expanduser().absolute()
        locator = Locator(folder)

    def names_image(cell: str) -> bool:
        return is_image_name(cell) or bool(by_id and cell and locator.matches(cell))

    if not (sheet := open_sheet(path, lambda row: any(map(names_image, row)))):
        return None
    # An id column names many different images, and a column of classes 0 and 1 only seems to name two.
    named = [
        {row[at] for row in sheet.sample if at < len(row) and names_image(row[at])}
        for at in range(len(sheet.heads or sheet.sample[0]))
    ]
    places = [at + 1 for at, cells in enumerate(named) if any(map(is_image_name, cells))]
    places = places or [at + 1 for at, cells in enumerate(named) if 2 * len(cells) > len(sheet.sample)]
    if not places:
        return None
    lines, columns = sheet.columns()
    images = _image_column(
        sheet, [column for column in columns if column.number in places], columns, settings
    )
    return LabelFile(path, lines, images, [column for column in columns if column is not images], locator)


def _image_column(sheet: Sheet, found: Sequence[Column], columns: Sequence[Column], settings: Data) -> Column:
    if settings.image_column:
        return find_column(sheet.path, "data.image_column", settings.image_column, columns)
    named = [column for column in found if column.head and set(words(column.head)) <= PATH_WORDS]
    full = [column for column in named if "path" in column.head.casefold()]
    distinct = [column for column in found if not column.repeats]
    for candidates in found, named, full, distinct:
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"{sheet.path} is ambiguous: the columns {some(found)} all name images; choose one with "
        "--set data.image_column=COLUMN"
    )


def choose_roles(listed: LabelFile, settings: Data, needs_label: bool = True) -> Roles:
    """--label and --group may also point to the files' paths, which `label_table` then reads."""
    heads = {column.head.casefold() for column in listed.others}
    in_path = {key: "none" for key in ("label", "group") if getattr(settings, key) in {FOLDER, NAME} - heads}
    needs_label &= "label" not in in_path
    return assign_roles(
        listed.path, listed.others, settings.model_copy(update=in_path), needs_label=needs_label
    )


def label_table(
    listed: LabelFile, roles: Roles, files: Sequence[str], split: int | None, root: Path, settings: Data
) -> Table:
    """`split` is that of the whole file, if its name gives one. Invalid rows are left to the table's errors."""
    count, prefix = len(files), f"{root}/"
    items = [file.removeprefix(prefix) for file in files]
    parts = {FOLDER: lambda file: os.path.basename(folder_of(file)), NAME: name_part}  # noqa: PTH119
    labels, groups = roles.labels, roles.groups
    used = list(roles.used)
    if labels is None and settings.label in parts:
        labels = list(map(parts[settings.label], files))
        used.append(f"labels in each file's {settings.label}")
    if groups is None and settings.group in parts:
        groups = list(map(parts[settings.group], files))
        used.append(f"groups in each file's {settings.group}")
    elif groups is None and settings.group is None and not settings.legacy:
        groups = name_groups(items)
    splits, origins = (
        roles.splits,
        {key: f"{value} of {listed.path.name}" for key, value in roles.origins.items()},
    )
    if splits is None and split is not None:
        splits, origins = [split] * count, {split: f"the table {os.path.relpath(listed.path, root)}"}
    elif splits is None and settings.split is None and not settings.legacy:
        splits, origins = path_splits(items, settings)
    errors = {row: f"{listed.path}, line {listed.lines[row]}: {error}" for row, error in roles.errors.items()}
    errors |= {row: listed.missing(row) for row, file in enumerate(files) if not file}
    splits, labels = splits or [TRAIN] * count, labels or [""] * count
    labelled = {split for split, label in zip(splits, labels, strict=True) if label}
    first: dict[str, int] = {}
    for row, (file, label) in enumerate(zip(files, labels, strict=True)):
        if file and not label and splits[row] in labelled:
            errors[row] = f"{listed.path}, line {listed.lines[row]}: {listed.images.cells[row]} has no label"
        elif file and labels[other := first.setdefault(file, row)].casefold() != label.casefold():
            errors[row] = errors[other] = (
                f"{listed.path}, lines {listed.lines[other]} and {listed.lines[row]}: "
                f"{listed.images.cells[row]} is both {labels[other]!r} and {label!r}, and an image can have "
                "only one class"
            )
    notes = [
        f"{listed.path}: {count:,} images, with {', '.join([f'files in column {listed.images}', *used])}"
    ]
    if roles.unused:
        notes.append(f"left out the columns {some(roles.unused, 12)} of {listed.path.name}")
    table = Table(ImageFiles(files), items, labels, splits, groups or [""] * count, notes, origins)
    table = table.select([row for row in range(count) if row not in errors])
    return replace(table, errors=list(dict.fromkeys(errors[row] for row in sorted(errors))))


def read_label_file(listed: LabelFile, settings: Data, labelled: bool) -> Table:
    roles = choose_roles(listed, settings) if labelled else Roles()
    split = None if roles.splits else split_mentioned(listed.path.stem)
    files = listed.locate(roles.splits or [split or TRAIN] * len(listed.lines), settings)
    table = label_table(
        listed, roles, files, None, listed.path.parent, settings if labelled else Data(legacy=True)
    )
    if labelled and table.items and not any(table.labels):
        raise InputError(
            f"{listed.path} has paths, but no column of labels. --label {FOLDER} takes each file's folder as "
            f"its class, and --label {NAME} its name without the number"
        )
    found = table.images.files
    return replace(table, images=ImageFiles(found, Path(os.path.commonpath(found)) if found else None))
