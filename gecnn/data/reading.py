"""From the path of a user's data, in any form, to its table."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gecnn.config.experiment import STANDARD_DATA, Data
from gecnn.data import sheets
from gecnn.data.archives import Array, list_hdf5, list_npy, list_npz
from gecnn.data.arrays import read_arrays
from gecnn.data.decoding import ImageFiles
from gecnn.data.folders import read_folder, table_files
from gecnn.data.label_files import open_label_file, read_label_file
from gecnn.data.locating import Locator
from gecnn.data.names import SPLITS, TEST, TRAIN, VALIDATION, split_mentioned
from gecnn.data.pixel_tables import open_pixel_sheet, read_pixel_sheets
from gecnn.data.table import Table, skip_invalid, some
from gecnn.data.walking import FEW_IMAGES, Tree, walk
from gecnn.errors import InputError, suggest

ARRAY_FILES: dict[str, Callable[[Path], list[Array]]] = {
    ".npz": list_npz,
    ".npy": list_npy,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), list_hdf5),
}
DATA_SUFFIXES = (*sheets.SUFFIXES, *ARRAY_FILES)


def source_path(name: str) -> Path:
    source = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111, as Path's raises on ~nobody
    try:
        source.stat()
    except (OSError, ValueError) as error:
        beside = [str(Path(name).with_name(path.name)) for path in source.parent.glob("*")]
        cause = (
            f"cannot be read: {error.strerror}" if isinstance(error, PermissionError) else "does not exist"
        )
        raise InputError(
            f"the data set {name!r} is not one of {', '.join(STANDARD_DATA)}, and {source} {cause}"
            f"{suggest(name, STANDARD_DATA) or suggest(name, beside) or '; name its place with --data'}"
        ) from error
    return source.resolve() if ".." in source.parts else source


def read_labelled(source: Path, settings: Data) -> Table:
    """The valid images that have labels. A lone held-out split is the test split."""
    table = read_table(source, settings, labelled=True)
    notes = [*table.notes, *skip_invalid(table.errors, settings)]
    if not all(table.labels):
        unlabelled = [item for item, label in zip(table.items, table.labels, strict=True) if not label]
        notes.append(
            f"skipped as unlabelled, or outside the splits ({len(unlabelled):,}): {some(unlabelled)}"
        )
        table = table.select([row for row, label in enumerate(table.labels) if label])
    if not table.items:
        raise InputError(f"{source} has no valid image with a label: {some(table.errors or notes, 3, '; ')}")
    given = set(table.splits)
    origins = {split: origin for split, origin in table.origins.items() if split in given}
    if VALIDATION in given and TEST not in given and not settings.legacy:
        table = replace(table, splits=[TEST if split == VALIDATION else split for split in table.splits])
        origins[TEST] = origins.pop(VALIDATION)
        notes.append(f"{origins[TEST]} gives the only held-out images, so they are the {SPLITS[TEST]} split")
    return replace(table, notes=notes, origins=origins, errors=())


def read_table(source: Path, settings: Data, labelled: bool) -> Table:
    """Unless `labelled`, nothing is inferred but which images there are."""
    suffix = source.suffix.lower()
    if source.is_dir():
        return _read_tree(walk(source), settings, labelled)
    if source.is_file() and suffix in ARRAY_FILES:
        return read_arrays(source, ARRAY_FILES[suffix](source), settings, labelled)
    if source.is_file() and suffix in sheets.SUFFIXES:
        return _read_sheet(source, settings, labelled)
    raise InputError(
        f"{source} is neither a folder of images nor a file ending in {', '.join(DATA_SUFFIXES)}; "
        "unpack an archive, and save a spreadsheet as CSV"
    )


def _read_sheet(path: Path, settings: Data, labelled: bool) -> Table:
    """Searching the folders for ids is slow, so it comes after the signs that a table gives by itself."""
    locator = Locator.around(path)
    listed = open_label_file(path, locator, settings, by_id=False)
    pixels = None if listed else open_pixel_sheet(path, settings)
    if not listed and not (pixels and (pixels.named or not pixels.sheet.heads)):
        listed = open_label_file(path, locator, settings, by_id=True)
    if listed:
        return read_label_file(listed, settings, labelled)
    if pixels:
        return read_pixel_sheets(path, [pixels], settings, labelled)
    raise InputError(
        f"{path} has no column of image files, such as cats/1.jpg, no ids of images in {locator.root}, and "
        "no pixels. If the images are elsewhere, add --set data.image_dir=FOLDER"
    )


def _read_tree(tree: Tree, settings: Data, labelled: bool) -> Table:
    if (
        len(tree.images) <= FEW_IMAGES
        and not settings.legacy
        and (table := _read_data_files(tree, settings, labelled))
    ):
        return table
    if not tree.images:
        raise InputError(f"{tree.root} holds no images, and no arrays or tables of pixels")
    if labelled:
        return read_folder(tree, settings)
    images, none = ImageFiles([f"{tree.root}/{path}" for path in tree.images]), [""] * len(tree.images)
    return Table(images, tree.images, none, [TRAIN] * len(none), none)


def _read_data_files(tree: Tree, settings: Data, labelled: bool) -> Table | None:
    """Tables of pixels, or else files of arrays, whose names say which split and role each has."""
    found = [
        each
        for path in table_files(tree)
        if not path.endswith(".txt") and (each := open_pixel_sheet(tree.root / path, settings))
    ]
    files = [tree.root / path for path in tree.others if Path(path).suffix.lower() in ARRAY_FILES]
    if found:
        table = read_pixel_sheets(tree.root, found, settings, labelled)
    elif files and not tree.images:
        arrays = [
            replace(array, prefix="" if (split := split_mentioned(path.stem)) is None else SPLITS[split])
            for path in files
            for array in ARRAY_FILES[path.suffix.lower()](path)
        ]
        table = read_arrays(tree.root, arrays, settings, labelled)
    else:
        return None
    used = set(table.images.files) | ({str(path) for path in files} if not found else set())
    others = [path for path in (*tree.images, *tree.others) if str(tree.root / path) not in used]
    return replace(table, notes=[*table.notes, *[f"left out the files {some(others, 5)}"] * bool(others)])
