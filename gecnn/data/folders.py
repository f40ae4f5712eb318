"""Reads a folder of images, with the tables in it that give their labels, splits or groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gecnn.config.experiment import Data
from gecnn.data import sheets
from gecnn.data.decoding import ImageFiles
from gecnn.data.joining import join
from gecnn.data.label_files import LabelFile, open_label_file
from gecnn.data.layouts import Layout, read_layout
from gecnn.data.locating import Locator
from gecnn.data.masks import find_masks
from gecnn.data.names import FOLDER, NAME, NONE, TRAIN, names_group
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
    masks = set() if settings.legacy else find_masks(tree.root, tree.images)
    paths = [path for path in tree.images if path not in masks]
    listed, unread = ([], []) if settings.legacy else _open_label_files(tree, paths, settings)
    try:
        used: list[str] = []
        if listed:
            whole = _layout_table(tree, paths, _folder_layout(tree, paths, settings))
            table, used = join(tree.root, whole, listed, settings)
        if not used:
            table = _layout_table(tree, paths, read_layout(str(tree.root), paths, settings))
        if not table.errors:
            _check_labels(table, settings)
    except InputError as error:
        raise InputError("; ".join([str(error), *unread[:3]])) from None
    left_out = {
        "masks": [path for path in tree.images if path in masks],
        "images that no table lists": _absent(paths, table.items) if used else [],
        "hidden, or neither images nor tables of them": [*_absent(tree.others, used), *tree.hidden],
        "empty folders": tree.empty,
    }
    notes = [
        f"left out as {kind} ({len(names):,}): {some(names, 5)}" for kind, names in left_out.items() if names
    ]
    return replace(table, notes=[*table.notes, *notes, *(f"left out: {error}" for error in unread)])


def _absent(names: Sequence[str], among: Sequence[str]) -> list[str]:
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
            f"folder, or add --label {NAME} for the files' names without their numbers, or --label 1 "
            "--split none for the first level of folders"
        )


def _open_label_files(tree: Tree, paths: Sequence[str], settings: Data) -> tuple[list[LabelFile], list[str]]:
    """The tables that name this folder's images, and the errors of those that cannot be read."""
    locator, listed, errors = Locator(tree.root, Tree(tree.root, list(paths))), [], []
    for path in table_files(tree):
        try:
            found = open_label_file(tree.root / path, locator, settings, by_id=True)
            if found and not found.names_classes:
                listed.append(found)
        except InputError as error:
            errors.append(str(error))
    return listed, errors


def _folder_layout(tree: Tree, paths: Sequence[str], settings: Data) -> Layout:
    """Beside label files, which may settle what the folders leave open. A column's name is not for them."""
    columns = [
        key for key in ("label", "split", "group") if getattr(settings, key) not in (FOLDER, NAME, NONE)
    ]
    none = [""] * len(paths)
    try:
        layout = read_layout(str(tree.root), paths, settings.model_copy(update=dict.fromkeys(columns)))
    except InputError:
        return Layout(none, [TRAIN] * len(paths), none, {}, "IMAGE")
    classes = set(layout.labels) - {""}
    are_groups = all(map(names_group, classes)) and settings.label != FOLDER
    return layout if len(classes) > 1 and not are_groups else replace(layout, labels=none)
