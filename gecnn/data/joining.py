"""Joins a folder's label files with each other, and with what its subfolders say."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from gecnn.config.experiment import Data
from gecnn.data.columns import Column, column_named, same_classes
from gecnn.data.decoding import ImageFiles
from gecnn.data.label_files import LabelFile, choose_roles, label_table
from gecnn.data.names import FOLDER, NAME, NONE, TRAIN, VALIDATION, splits_among, words
from gecnn.data.roles import Roles, named_labels
from gecnn.data.table import Table, some
from gecnn.errors import InputError

CREDIT_WORDS = {"author", "photographer", "license", "licence", "copyright", "source", "url", "camera"}
SIZE_WORDS = {"width", "height", "size", "channels"}
FEW_NUMBERS = 20  # a column with more is a measurement


@dataclass(frozen=True)
class Located:
    """A label file whose images have been found."""

    listed: LabelFile
    split: int | None  # if its name or its folder gives one
    files: Sequence[str]  # "" for a missing one
    rows: Sequence[int | None]  # of the files, in the table of the whole folder

    def look_up(self, values: Sequence[str]) -> list[str]:
        return ["" if row is None else values[row] for row in self.rows]


def join(root: Path, whole: Table, listed: Sequence[LabelFile], settings: Data) -> tuple[Table, list[str]]:
    """The images that the files list, and those of the other splits. Also the label files that were used.

    `whole` has all images below the root, with the labels, splits and groups of their folders.
    """
    located, merged = _side_by_side(_locate(root, whole, listed, settings))
    whole, located, used = _with_lookups(whole, located, settings)
    classes = {label for each in located for label in each.look_up(whole.labels)} - {""}
    if len(classes) == 1 and any(
        len(c.values) > 1 for each in located for c in named_labels(each.listed.others)
    ):
        whole = replace(whole, labels=[""] * len(whole.labels))  # all listed images are in one folder
    all_in_folders = all(all(map(_or_missing, each.look_up(whole.labels), each.files)) for each in located)
    tables, covered, leader = list[tuple[Path, Table]](), set[int](), list[Column]()
    for each in located:
        roles = _roles(each, whole, leader if each.split else [], all_in_folders, settings)
        has_splits = bool(roles.splits) or (
            each.split is not None and bool(roles.label_columns or _lists_split(each))
        )
        if not (roles.label_columns or roles.groups or has_splits) and settings.label != NAME:
            continue
        leader = leader or list(roles.label_columns)
        if not roles.splits and each.split is None:
            roles.splits = [TRAIN if row is None else whole.splits[row] for row in each.rows]
        if not roles.groups and any(groups := each.look_up(whole.groups)):
            roles.groups = groups
        table = label_table(each.listed, roles, each.files, each.split, root, settings)
        tables.append((each.listed.path, table))
        covered |= set(table.splits) if has_splits or roles.label_columns else set()
    if not tables:
        return whole, []
    tables = _without_repeats(root, tables)
    parts = [table for _, table in tables]
    taken = {item for table in parts for item in table.items}
    rest = [
        row
        for row, item in enumerate(whole.items)
        if item not in taken and whole.labels[row] and whole.splits[row] not in covered
    ]
    parts += [whole.select(rest)] * bool(rest)
    joined = Table(
        ImageFiles([file for part in parts for file in part.images.files], root),
        items=[item for part in parts for item in part.items],
        labels=[label for part in parts for label in part.labels],
        splits=[split for part in parts for split in part.splits],
        groups=[group for part in parts for group in part.groups],
        notes=[note for part in parts for note in part.notes],
        origins={split: origin for part in (whole, *parts) for split, origin in part.origins.items()},
        errors=[error for part in parts for error in part.errors],
    )
    return joined, [os.path.relpath(path, root) for path in (*merged, *used, *(path for path, _ in tables))]


def _side_by_side(located: Sequence[Located]) -> tuple[list[Located], list[Path]]:
    """Files with other columns for the same images become one. Also those that were added to another."""
    kept, added = list[Located](), []
    for each in sorted(located, key=lambda each: (each.split or TRAIN, not named_labels(each.listed.others))):
        row_of = {file: row for row, file in enumerate(each.files)}
        for at, first in enumerate(kept):
            heads = [column.head.casefold() for column in (*first.listed.others, *each.listed.others)]
            are_other = (
                bool(first.listed.others and each.listed.others)
                and all(heads)
                and len(set(heads)) == len(heads)
            )
            if (
                are_other
                and first.split == each.split
                and len(row_of) == len(each.files)
                and row_of.keys() >= {*first.files}
            ):
                width = max(column.number for column in (first.listed.images, *first.listed.others))
                columns = [
                    Column(
                        column.head,
                        width + column.number,
                        [column.cells[row_of[file]] for file in first.files],
                    )
                    for column in each.listed.others
                ]
                kept[at] = replace(
                    first, listed=replace(first.listed, others=[*first.listed.others, *columns])
                )
                added.append(each.listed.path)
                break
        else:
            kept.append(each)
    return kept, added


def _with_lookups(
    whole: Table, located: list[Located], settings: Data
) -> tuple[Table, list[Located], list[Path]]:
    """Beside lists such as train.txt and test.txt, a file without a split only gives labels and groups.

    Returns the folder's table with those, the lists, and the files that were looked up.
    """
    lists = [each for each in located if each.split is not None]
    splits = {each.split for each in lists}
    is_complete = TRAIN in splits and len(splits) > 1
    if not lists or (not is_complete and any(each.listed.others for each in lists)):
        return whole, located, []
    labels, groups, used = list(whole.labels), list(whole.groups), []
    for each in (each for each in located if each.split is None):
        roles = _roles(each, whole, [], True, settings)
        for values, stated in (labels, roles.labels), (groups, roles.groups):
            for row, value in zip(each.rows, stated or (), strict=False):
                if row is not None:
                    values[row] = value
        if any(not listed.listed.others and set(listed.rows) & set(each.rows) for listed in lists):
            used.append(each.listed.path)
    return replace(whole, labels=labels, groups=groups), lists, used


def _or_missing(label: str, file: str) -> bool:
    return bool(label or not file)


def _lists_split(located: Located) -> bool:
    """As train.txt does. A file that merely lies in a split's folder says nothing new."""
    return bool(splits_among([located.listed.path.stem]))


def _locate(root: Path, whole: Table, listed: Sequence[LabelFile], settings: Data) -> list[Located]:
    """Training comes first. A file's split is in its name, or else in that of a folder above it."""
    stems = [each.path.stem for each in listed]
    if {TRAIN, VALIDATION} <= {
        *splits_among(stem for stem in stems if "trainval" not in words(stem)).values()
    }:
        listed = [each for each in listed if "trainval" not in words(each.path.stem)]
    names = [[each.path.stem, *each.path.parent.relative_to(root).parts[::-1]] for each in listed]
    split_of = {} if settings.split == NONE else splits_among(chain.from_iterable(names))
    row_of, located = {file: row for row, file in enumerate(whole.images.files)}, []
    for each, own in zip(listed, names, strict=True):
        split = next((split_of[name] for name in own if name in split_of), None)
        if any(files := each.locate(split, settings)):
            located.append(Located(each, split, files, [row_of.get(file) for file in files]))
    return sorted(located, key=lambda each: each.split or TRAIN)


def _roles(
    located: Located, whole: Table, leader: Sequence[Column], all_in_folders: bool, settings: Data
) -> Roles:
    """`leader` has the label columns of the training split's file."""
    listed, in_folders = located.listed, located.look_up(whole.labels)

    def with_label(column: Column) -> Roles:
        return choose_roles(listed, settings.model_copy(update={"label": column.name}))

    has_folders = all(map(_or_missing, in_folders, located.files))
    if len(leader) == 1:  # a held-out split has its labels in the same column, or it has none
        column = column_named(leader[0].name, listed.others) or _alike(leader[0], listed.others)
        if column and any(column.plain()):
            return with_label(column)
        if not has_folders and (column or not named_labels(listed.others)):
            return choose_roles(listed, settings, needs_label=False)
    if settings.label not in (None, FOLDER):
        return choose_roles(listed, settings)
    if not has_folders:
        classes = set(whole.labels) - {""}
        naming = [column for column in listed.others if column.values <= classes and not column.numeric]
        return with_label(naming[0]) if len(naming) == 1 else choose_roles(listed, settings)

    found = [row for row, file in enumerate(located.files) if file]
    labels = [in_folders[row] for row in found]
    agreeing = [each for each in listed.others if same_classes([each.cells[row] for row in found], labels)]
    is_varied = len(set(labels)) > 1
    if agreeing and is_varied and not all_in_folders:  # another file has only its column to go by
        return with_label(min(agreeing, key=lambda column: column.numeric))
    others = [column for column in listed.others if column not in agreeing]
    roles = choose_roles(replace(listed, others=others), settings, needs_label=False)
    rivals = named_labels(roles.unused) or list(filter(_may_be_labels, roles.unused))
    if rivals and is_varied and not agreeing and not settings.label:
        raise InputError(
            f"{whole.images.folder} is ambiguous: the labels could be its folders, such as {labels[0]} "
            f"(--label {FOLDER}), or in the columns {some(rivals, 8)} of {listed.path.name} (--label COLUMN)"
        )
    return replace(roles, labels=in_folders, used=["labels from their paths or another table", *roles.used])


def _alike(labels: Column, columns: Sequence[Column]) -> Column | None:
    """The column with the same class names under another heading, or without a header, in the same place."""
    alike = (column for column in columns if column.values <= labels.values)
    return next(
        (each for each in alike if not each.numeric or (not each.head and each.number == labels.number)), None
    )


def _may_be_labels(column: Column) -> bool:
    """Beside class folders, credits and measurements are no second set of labels."""
    is_measured = column.numeric and len(column.values) > FEW_NUMBERS
    is_other = is_measured or (CREDIT_WORDS | SIZE_WORDS) & set(words(column.head))
    return column.repeats and len(column.values) > 1 and not is_other


def _without_repeats(root: Path, tables: Sequence[tuple[Path, Table]]) -> list[tuple[Path, Table]]:
    """A file that adds nothing to the others is dropped, and files that contradict each other are refused."""

    def detail(table: Table) -> tuple[bool, bool, bool, int]:
        return any(table.labels), bool(table.origins), any(table.groups), len(table.items)

    kept, seen = [], dict[str, tuple[Path, Table, int]]()
    for path, table in sorted(tables, key=lambda pair: detail(pair[1]), reverse=True):
        repeats = [(row, *seen[item]) for row, item in enumerate(table.items) if item in seen]
        labels = [(table.labels[row], other.labels[at]) for row, _, other, at in repeats if table.labels[row]]
        moved = {
            row for row, _, other, at in repeats if table.origins and table.splits[row] != other.splits[at]
        }
        regrouped = any(table.groups[row] and not other.groups[at] for row, _, other, at in repeats)
        if (
            regrouped
            or (moved and not any(table.labels))
            or (labels and not same_classes(*zip(*labels, strict=True)))
            or 2 * len(moved) > len(table.items)
        ):
            raise InputError(
                f"{root} is ambiguous: {repeats[0][1]} and {path} list the same images with other labels, "
                "splits or groups; name one of these tables in place of the folder"
            )
        # An image that is listed in two splits stays in both for now, and is then found to be a copy.
        fresh = [row for row, item in enumerate(table.items) if item not in seen or row in moved]
        if fresh or table.errors:
            kept.append((path, table.select(fresh)))
            seen |= {item: (path, table, row) for row, item in enumerate(table.items)}
    return sorted(kept, key=lambda pair: min(pair[1].splits, default=TRAIN))
