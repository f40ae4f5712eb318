"""Reads the images that a trained model is to predict, or to be evaluated on."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import STANDARD_DATA, Data, data_name
from gecnn.data.archives import list_npy
from gecnn.data.classes import class_names
from gecnn.data.decoding import ImageFiles
from gecnn.data.loading import load_batches
from gecnn.data.names import TEST, TRAIN
from gecnn.data.preprocessing import Preprocessing
from gecnn.data.reading import ARRAY_FILES, DATA_SUFFIXES, read_labelled, read_table, source_path
from gecnn.data.sources import data_folder
from gecnn.data.standard import standard_test_table
from gecnn.data.table import Say, Shape, Table, printable
from gecnn.data.walking import folder_of


@dataclass(frozen=True)
class InputBatch:
    """It may have errors and no images."""

    items: list[str]  # a file's path, or a place such as `data.npz:x_test[3]`
    images: NDArray[Any]  # NHWC on the 0..255 scale, bit for bit as training prepares them
    labels: list[str] | None  # class names as training would name them
    errors: list[str]  # one for each image that could not be read, and is not among `items`


def read_inputs(
    paths: Sequence[str | Path],
    preprocessing: Preprocessing,
    settings: Data,
    labelled: bool,
    data_dir: str | None = None,
    say: Say = lambda _: None,
) -> Iterator[InputBatch]:
    """The images of each path in the source's order, a few at a time.

    Without `labelled`, a path is an image file, a folder, a table or a file of arrays, and all its images are
    read. With it, a path or a standard set's name is read as training reads it, under the settings' label,
    split and group. Its given test split is taken, or else all of it, and `say` is told which. The settings'
    name is not used. A source that cannot be understood raises InputError.
    """
    shape = settings.array_shape or preprocessing.array_shape or preprocessing.shape[:2]
    preprocessing = preprocessing.model_copy(update={"array_shape": shape})
    tables = (
        (_test_table(str(path), settings, data_dir, say) for path in paths)
        if labelled
        else _unlabelled_tables(paths, settings, preprocessing)
    )
    for table in tables:
        if table.errors:
            yield InputBatch(
                [], np.zeros((0, *preprocessing.shape), preprocessing.dtype), None, list(table.errors)
            )
        for rows, images, _, errors in load_batches(table.images, preprocessing):
            labels = [table.labels[row] for row in rows] if labelled else None
            yield InputBatch([table.items[row] for row in rows], images, labels, errors)


def _test_table(name: str, settings: Data, data_dir: str | None, say: Say) -> Table:
    if data_name(name) in STANDARD_DATA:
        return standard_test_table(data_name(name), data_folder(data_dir), say)
    table = _with_paths(name, read_labelled(source_path(name), settings))
    names = class_names(table.labels)
    table = replace(table, labels=[names[label] for label in table.labels])
    for note in table.notes:
        say(printable(note))
    if TEST not in table.splits:
        say(f"{name} has no test split, so all its {len(table.items):,} images are used")
        return table
    table = table.select([row for row, split in enumerate(table.splits) if split == TEST])
    say(f"the test split is used: {len(table.items):,} images, given by {table.origins[TEST]}")
    return table


def _unlabelled_tables(
    paths: Sequence[str | Path], settings: Data, preprocessing: Preprocessing
) -> Iterator[Table]:
    """Image files in a row make one table, so that they are decoded in parallel."""

    def is_image(name: str) -> bool:
        if name.lower().endswith(".npy") and Path(name).is_file():
            return _is_one_image(list_npy(Path(name))[0].shape, preprocessing)
        return not Path(name).is_dir() and not name.lower().endswith(DATA_SUFFIXES)

    for are_images, run in groupby(map(str, paths), is_image):
        if are_images:
            none = [""] * len(names := list(run))
            yield Table(ImageFiles(names), names, none, [TRAIN] * len(names), none)
        else:
            yield from (
                _with_paths(name, read_table(source_path(name), settings, labelled=False)) for name in run
            )


def _is_one_image(shape: Shape, preprocessing: Preprocessing) -> bool:
    """Whether an array is one image of the model's kind, and not a stack of images or of flat rows."""
    if len(shape) == 3:
        return min(shape[0], shape[2]) == preprocessing.channels
    flat = math.prod(preprocessing.array_shape or ())
    return len(shape) == 1 or (len(shape) == 2 and shape[1] not in (flat, flat * preprocessing.channels))


def _with_paths(name: str, table: Table) -> Table:
    """Items that start where the user's own path does."""
    if name.lower().endswith(tuple(ARRAY_FILES)):
        return replace(table, items=[f"{name}:{item}" for item in table.items])
    folder = name if source_path(name).is_dir() else folder_of(name)
    return replace(table, items=[os.path.join(folder, item) for item in table.items])  # noqa: PTH118
