"""Reads a folder of images, with the tables in it that give their labels, splits or groups."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from gecnn.config.experiment import Data
from gecnn.data import sheets
from gecnn.data.columns import Roles, column_named, named_labels, same_classes
from gecnn.data.decoding import ImageFiles
from gecnn.data.label_files import LabelFile, choose_roles, label_table, open_label_file
from gecnn.data.layouts import FOLDER, NAME, Layout, find_masks, read_layout
from gecnn.data.locating import Locator
from gecnn.data.names import SPLITS, TRAIN, VALIDATION, splits_among, words
from gecnn.data.table import Table, some
from gecnn.data.walking import Tree, folder_of, stem_of
from gecnn.errors import InputError

MOST_TABLES = 30  # in one folder; more are the side files of single images


def table_files(tree: Tree) -> list[str]:
    """A competition's sample submission is none: its labels are made up."""
    paths = [path for path in tree.others if path.lower().endswith(sheets.SUFFIXES)]
    counts = Counter(map(folder_of, paths))
    return [
        path
        for path in paths
        if counts[folder_of(path)] <= MOST_TABLES and "submission" not in stem_of(path).lower()
    ]


def read_folder(tree: Tree, settings: Data) -> Table:
    root = tree.root
    masks = set() if settings.legacy else find_masks(tree.images)
    paths = [path for path in tree.images if path not in masks]
    listed, unread = ([], []) if settings.legacy else _open_label_files(tree, paths, settings)
    try:
        if listed:
            table, used = _read_with_tables(tree, paths, listed, settings)
        else:
            table, used = _layout_table(tree, paths, read_layout(str(root), paths, settings)), set()
        if not table.errors:
            _check_labels(table, settings)
    except InputError as error:
        raise InputError("; ".join([str(error), *unread[:3]])) from None
    left_out = {
        "masks": [path for path in tree.images if path in masks],
        "images that no table lists": _absent(paths, table.items) if listed else [],
        "hidden, or neither images nor tables of them": [*_absent(tree.others, used), *tree.hidden],
        "empty folders": tree.empty,
    }
    notes = [
        f"left out as {kind} ({len(names):,}): {some(names, 5)}" for kind, names in left_out.items() if names
    ]
    return replace(table, notes=[*table.notes, *notes, *(f"left out: {error}" for error in unread)])


def _absent(names: Sequence[str], among: Sequence[str] | set[str]) -> list[str]:
    present = set(among)
    return [name for name in names if name not in present]


def _layout_table(tree: Tree, paths: Sequence[str], layout: Layout) -> Table:
    images = ImageFiles([f"{tree.root}/{path}" for path in paths], tree.root)
    notes = [f"{tree.root}: {len(paths):,} images, laid out as {layout.pattern}"]
    return Table(images, paths, layout.labels, layout.splits, layout.groups, notes, layout.origins)


def _check_labels(table: Table, settings: Data) -> None:
    """A few images without a class, or a whole held-out split of them, are left out later."""
    first = min(table.splits)
    loose = [
        item
        for item, label, split in zip(table.items, table.labels, table.splits, strict=True)
        if split == first and not label
    ]
    # The folders beside a training folder count as its split, and may be larger than it.
    has_classes = any(
        label for label, split in zip(table.labels, table.splits, strict=True) if split == first
    )
    if not has_classes or (2 * len(loose) > len(table.items) and not table.origins and not settings.label):
        raise InputError(
            f"the images in {table.images.folder} have no class ({some(loose)}): they are not in a folder "
            "for each class, and no table there gives their labels. Name such a table in place of the "
            f"folder, or add --label {NAME} for the files' names without their numbers, or --label 1 for the "
            "first level of folders"
        )


def _open_label_files(tree: Tree, paths: Sequence[str], settings: Data) -> tuple[list[LabelFile], list[str]]:
    """The tables that name this folder's images, and the errors of those that cannot be read."""
    locator, listed, errors = Locator(tree.root, Tree(tree.root, list(paths))), [], []
    for path in table_files(tree):
        try:
            if found := open_label_file(tree.root / path, locator, settings, by_id=True):
                listed.append(found)
        except InputError as error:
            errors.append(str(error))
    return listed, errors


def _table_splits(tree: Tree, listed: Sequence[LabelFile]) -> list[int | None]:
    """By each table's name, or else by the nearest folder above it that names one."""
    parts = [[each.path.stem, *each.path.parent.relative_to(tree.root).parts[::-1]] for each in listed]
    split_of = splits_among(dict.fromkeys(chain.from_iterable(parts)))
    return [next((split_of[name] for name in names if name in split_of), None) for names in parts]


def _read_with_tables(
    tree: Tree, paths: Sequence[str], listed: Sequence[LabelFile], settings: Data
) -> tuple[Table, set[str]]:
    """The images that the tables list, and those of the other splits. Also the paths of the tables in use."""
    by_path = {
        key: value if value in (FOLDER, NAME, "none") else None
        for key in ("label", "split", "group")
        for value in [getattr(settings, key)]
    }
    try:
        layout = read_layout(str(tree.root), paths, settings.model_copy(update=by_path))
    except InputError:  # the tables may settle what the folders leave open
        layout = Layout([""] * len(paths), [TRAIN] * len(paths), [""] * len(paths), {}, "IMAGE")
    if len(set(layout.labels) - {""}) < 2:
        layout = replace(layout, labels=[""] * len(paths))
    whole = _layout_table(tree, paths, layout)
    rows = {file: row for row, file in enumerate(whole.images.files)}
    named = list(zip(_table_splits(tree, listed), listed, strict=True))
    if any(split == VALIDATION for split, _ in named) and any(
        split == TRAIN and "trainval" not in words(each.path.stem) for split, each in named
    ):
        named = [(split, each) for split, each in named if "trainval" not in words(each.path.stem)]
    tables: list[tuple[LabelFile, Table]] = []
    covered, leader = set[int](), None
    for split, each in sorted(named, key=lambda pair: pair[0] or TRAIN):
        files = each.locate([split or TRAIN] * len(each.lines), settings) if split is not None else None
        roles, files = _table_roles(each, files, whole, rows, leader if split else None, settings)
        if any(files):
            leader = leader or (roles if roles.label_columns else None)
            table = label_table(each, roles, files, split, tree.root, settings)
            tables.append((each, _completed(table, whole, rows, split is not None or bool(roles.splits))))
            covered |= (
                set(table.splits) if split is not None or roles.splits or roles.label_columns else set()
            )
    tables = _without_repeats(tree, tables)
    taken = {item for _, table in tables for item in table.items}
    covered = (
        covered
        if any((each.splits and len(set(each.splits)) > 1) or TRAIN not in each.splits for _, each in tables)
        else set()
    )
    rest = [
        row
        for row, item in enumerate(paths)
        if item not in taken and whole.labels[row] and whole.splits[row] not in covered
    ]
    parts = [table for _, table in tables] + [whole.select(rest)] * bool(rest or not tables)
    joined = Table(
        ImageFiles([file for part in parts for file in part.images.files], tree.root),
        *(
            [value for part in parts for value in getattr(part, name)]
            for name in ("items", "labels", "splits", "groups", "notes")
        ),
        origins={split: origin for part in (whole, *parts) for split, origin in part.origins.items()},
        errors=[error for part in parts for error in part.errors],
    )
    return joined, {os.path.relpath(each.path, tree.root) for each, _ in tables}


def _table_roles(
    listed: LabelFile,
    files: list[str] | None,
    whole: Table,
    rows: dict[str, int],
    leader: Roles | None,
    settings: Data,
) -> tuple[Roles, list[str]]:
    """The roles of a table's columns, and its files. `leader` has those of the training split's table."""
    if files is None:
        splits = choose_roles(listed, settings, needs_label=False).splits
        files = listed.locate(splits or [TRAIN] * len(listed.lines), settings)
    if leader and len(leader.label_columns) == 1 and settings.label not in (FOLDER, NAME):
        name = leader.label_columns[0].head or str(leader.label_columns[0].number)
        if not (column := column_named(name, listed.others)) or not any(column.plain()):
            if not named_labels(listed.others) or column:
                return choose_roles(listed, settings, needs_label=False), files
        else:
            return choose_roles(listed, settings.model_copy(update={"label": name})), files
    in_folders = [whole.labels[rows[file]] if file in rows else "" for file in files]
    if settings.label or not all(label for label, file in zip(in_folders, files, strict=True) if file):
        return choose_roles(listed, settings), files
    # The folders give classes too. A column that agrees with them is as good, and its names are kept if a
    # split has no such folders.
    found = [row for row, file in enumerate(files) if file]
    classes = [in_folders[row] for row in found]
    agreeing = [
        column for column in listed.others if same_classes([column.cells[row] for row in found], classes)
    ]
    if agreeing and len(set(classes)) > 1 and not all(whole.labels):
        column = min(agreeing, key=lambda column: column.numeric)
        return choose_roles(
            listed, settings.model_copy(update={"label": column.head or str(column.number)})
        ), files
    rivals = named_labels(listed.others) or [
        column for column in listed.others if column.repeats and not column.numeric
    ]
    roles = choose_roles(
        replace(listed, others=[column for column in listed.others if column not in agreeing]),
        settings,
        needs_label=False,
    )
    if (
        not agreeing
        and len(set(classes)) > 1
        and (rivals := [column for column in rivals if column in roles.unused])
    ):
        raise InputError(
            f"{whole.images.folder} is ambiguous: the labels could be its folders, such as {classes[0]} "
            f"(--label {FOLDER}), or in the columns {some(rivals, 8)} of {listed.path.name} (--label COLUMN)"
        )
    return replace(roles, labels=in_folders, used=["labels from their folders", *roles.used]), files


def _completed(table: Table, whole: Table, rows: dict[str, int], has_splits: bool) -> Table:
    """With the splits and groups of the folders, where the table gives none."""
    places = [rows.get(file) for file in table.images.files]

    def from_folders(values: Sequence, default: object) -> list:
        return [default if place is None else values[place] for place in places]

    return replace(
        table,
        labels=table.labels if any(table.labels) else from_folders(whole.labels, ""),
        splits=table.splits if has_splits else from_folders(whole.splits, TRAIN),
        groups=table.groups if any(table.groups) else from_folders(whole.groups, ""),
    )


def _without_repeats(tree: Tree, tables: Sequence[tuple[LabelFile, Table]]) -> list[tuple[LabelFile, Table]]:
    """A table that adds nothing to the others is dropped, and tables that contradict each other are refused."""

    def detail(pair: tuple[LabelFile, Table]) -> tuple[bool, bool, bool, int]:
        table = pair[1]
        return any(table.labels), bool(table.origins), any(table.groups), len(table.items)

    kept: list[tuple[LabelFile, Table]] = []
    seen: dict[str, tuple[str, int, LabelFile]] = {}
    for listed, table in sorted(tables, key=detail, reverse=True):
        rows = list(zip(table.items, table.labels, table.splits, strict=True))
        repeated = [(seen[item], label, split) for item, label, split in rows if item in seen]
        labels = [(before[0], label) for before, label, _ in repeated if label]
        moved = [before[2] for before, _, split in repeated if table.origins and before[1] != split]
        if (
            (labels and not same_classes(*zip(*labels, strict=True)))
            or 2 * len(moved) > len(rows)
            or (labels and any(table.groups) and not any(kept[0][1].groups))
        ):
            raise InputError(
                f"{tree.root} is ambiguous: {repeated[0][0][2].path} and {listed.path} list the same images "
                "with other labels, splits or groups; name one of these tables in place of the folder"
            )
        if len(repeated) < len(rows) or not rows:
            fresh = [
                row
                for row, (item, _, split) in enumerate(rows)
                if item not in seen or (table.origins and seen[item][1] != split)
            ]
            kept.append((listed, table.select(fresh)))
            seen |= {item: (label, split, listed) for item, label, split in rows}
    return sorted(kept, key=lambda pair: min(pair[1].splits, default=len(SPLITS)))
