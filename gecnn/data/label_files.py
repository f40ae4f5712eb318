"""Reads a table that lists image files, by their paths or their ids."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gecnn.config.experiment import Data
from gecnn.data.columns import Column, find_column
from gecnn.data.decoding import ImageFiles
from gecnn.data.file_names import class_reader, name_groups, name_part
from gecnn.data.layouts import path_splits
from gecnn.data.locating import Locator
from gecnn.data.masks import names_masks
from gecnn.data.names import FOLDER, NAME, NONE, TRAIN, split_mentioned, split_named, words
from gecnn.data.roles import Roles, assign_roles
from gecnn.data.rows import Rows
from gecnn.data.sheets import Row, Sheet, open_sheet
from gecnn.data.table import Table, some
from gecnn.data.walking import folder_of, is_image_name
from gecnn.errors import InputError

PATH_WORDS = {"path", "filepath", "file", "filename", "image", "img", "name", "id", "fname", "imageid"}
PATH_PARTS: dict[str | None, Callable[[str], str]] = {
    FOLDER: lambda file: folder_of(file).rpartition("/")[2],
    NAME: name_part,
}


@dataclass(frozen=True)
class LabelFile:
    path: Path
    lines: Sequence[int]
    images: Column
    others: Sequence[Column]
    locator: Locator

    @property
    def names_classes(self) -> bool:
        """Whether it is a list such as `0,cat` and `1,dog`, whose numbers only happen to be images' ids."""
        return self.images.numeric and bool(self.others) and not any(each.repeats for each in self.others)

    def locate(self, split: int | None, settings: Data) -> list[str]:
        """Each row's file, or "". Among files of one name, the split and the row's other cells decide."""

        def hints(row: int) -> tuple[int, list[str]]:
            cells = [column.cells[row] for column in self.others]
            named = (each for cell in cells if (each := split_named(cell)) is not None)
            return next(named, split or TRAIN), cells

        home = self.locator.root if settings.image_dir else self.path.parent
        return self.locator.locate(self.path, self.images.cells, hints, home)


def open_label_file(path: Path, locator: Locator, settings: Data, by_id: bool) -> LabelFile | None:
    """None unless it names images: with their extensions, or if `by_id`, without."""
    if settings.image_dir:
        if not (folder := (path.parent / Path(settings.image_dir).expanduser())).is_dir():
            folder = Path(settings.image_dir).expanduser().absolute()
        locator = Locator(folder)

    def names_image(cell: str) -> bool:
        return is_image_name(cell) or bool(by_id and cell and locator.matches(cell))

    if not (sheet := open_sheet(path, lambda row: any(map(names_image, row)), may_fail=by_id)):
        return None
    # An id column names many different images, and a column of classes 0 and 1 only seems to name two.
    named = [
        {row[at] for row in sheet.sample if at < len(row) and names_image(row[at])}
        for at in range(len(sheet.heads or sheet.sample[0]))
    ]
    places = [at + 1 for at, cells in enumerate(named) if any(map(is_image_name, cells))]
    places = places or [at + 1 for at, cells in enumerate(named) if 2 * len(cells) > len(sheet.sample)]

    def has_image(row: Row) -> bool:  # a heading such as 0 may be an image's id too, but in another column
        return any(names_image(cell) for at, cell in enumerate(row, 1) if at in places)

    if not (sheet := open_sheet(path, has_image, may_fail=by_id)):
        return None
    lines, columns = sheet.columns()
    images = _image_column(
        sheet, [column for column in columns if column.number in places], columns, settings
    )
    return LabelFile(path, lines, images, [column for column in columns if column is not images], locator)


def _image_column(sheet: Sheet, found: Sequence[Column], columns: Sequence[Column], settings: Data) -> Column:
    if settings.image_column:
        return find_column(sheet.path, "data.image_column", settings.image_column, columns)
    found = [column for column in found if not names_masks(column.head)] or found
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
    in_path = {key: NONE for key in ("label", "group") if getattr(settings, key) in {FOLDER, NAME} - heads}
    needs_label &= "label" not in in_path
    return assign_roles(
        listed.path, listed.others, settings.model_copy(update=in_path), needs_label=needs_label
    )


def label_table(
    listed: LabelFile, roles: Roles, files: Sequence[str], split: int | None, root: Path, settings: Data
) -> Table:
    """`split` is that of the whole file, if its name gives one."""
    items, rows = [file.removeprefix(f"{root}/") for file in files], Rows()
    roles = replace(roles, used=list(roles.used), errors=dict(roles.errors))
    if not roles.labels and (part := PATH_PARTS.get(settings.label)):
        roles.labels = list(map(class_reader(files) if settings.label == NAME else part, files))
        roles.used.append(f"labels in each file's {settings.label}")
    labels = roles.labels or [""] * len(items)
    if not roles.groups and (part := PATH_PARTS.get(settings.group)):
        roles.groups = list(map(part, files))
        roles.used.append(f"groups in each file's {settings.group}")
    elif not roles.groups and not settings.group and not settings.legacy:
        roles.groups = name_groups(items, labels)
    if not roles.splits and split is None and not settings.split and not settings.legacy:
        roles.splits, rows.origins = path_splits(items, labels, settings)
    for row, file in enumerate(files):
        if not file:
            roles.errors[row] = f"there is no file {listed.images.cells[row]!r} in {listed.locator.root}"
    origin = "" if split is None else f"the table {os.path.relpath(listed.path, root)}"
    rows.add(items, roles, split or TRAIN, origin, listed.path, listed.lines)
    first: dict[str, int] = {}
    for row, (item, label) in enumerate(zip(items, rows.labels, strict=True)):
        if (
            row not in rows.errors
            and rows.labels[other := first.setdefault(item, row)].casefold() != label.casefold()
        ):
            rows.errors[row] = rows.errors[other] = (
                f"{listed.path}, lines {listed.lines[other]} and {listed.lines[row]}: {item} is both "
                f"{rows.labels[other]!r} and {label!r}, and an image can have only one class"
            )
    layout = ", ".join([f"files in column {listed.images}", *roles.used])
    notes = [f"{listed.path}: {len(files):,} images, with {layout}"]
    if roles.unused:
        notes.append(f"left out the columns {some(roles.unused, 12)} of {listed.path.name}")
    return rows.table(ImageFiles(files), notes)


def read_label_file(listed: LabelFile, settings: Data, labelled: bool) -> Table:
    """A file that is named by itself. Its name only helps to find its images."""
    roles = choose_roles(listed, settings) if labelled else Roles()
    files = listed.locate(split_mentioned(listed.path.stem), settings)
    if not any(files):
        raise InputError(
            f"{listed.path}, line {listed.lines[0]}: there is no file {listed.images.cells[0]!r} in "
            f"{listed.locator.root}, nor for any other line; add --set data.image_dir=FOLDER"
        )
    table = label_table(
        listed, roles, files, None, listed.path.parent, settings if labelled else Data(split=NONE, group=NONE)
    )
    if labelled and table.items and not any(table.labels):
        raise InputError(
            f"{listed.path} has paths, but no column of labels. --label {FOLDER} takes each file's folder as "
            f"its class, and --label {NAME} its name without the number; or name a column with --label"
        )
    folder = os.path.commonpath({folder_of(file) or "/" for file in files if file})
    return replace(table, images=ImageFiles(table.images.files, Path(folder)))
