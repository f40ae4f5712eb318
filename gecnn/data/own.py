"""Prepares a user's own data: reads its table, splits it, fits the preprocessing, and writes the file."""

import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from gecnn.config.experiment import Data
from gecnn.data import fitting
from gecnn.data.cache import Places, cached
from gecnn.data.classes import Classes, number_classes
from gecnn.data.duplicates import near_copies
from gecnn.data.legacy import legacy_preprocessing
from gecnn.data.names import TEST, TRAIN, VALIDATION
from gecnn.data.prepared import Stream, write_streams
from gecnn.data.preprocessing import Preprocessing
from gecnn.data.reading import read_labelled, source_path
from gecnn.data.room import check_disk, check_gpu
from gecnn.data.splitting import Numbers, assign_splits, expected_sizes
from gecnn.data.staging import Staged
from gecnn.data.table import Say, Table, printable
from gecnn.errors import InputError
from gecnn.storage import unwritable


def prepare_own(settings: Data, places: Places, say: Say, memory: int | None) -> Path:
    source = source_path(settings.name)
    table = read_labelled(source, settings)
    classes = number_classes(settings.name, table, settings.legacy)
    for note in (*table.notes, *classes.notes):
        say(printable(note))

    def write(path: Path) -> None:
        say(f"preparing {settings.name}")
        try:
            # The matrices are small, and BLAS's threads would spend longer waiting than working.
            with tempfile.TemporaryFile(dir=path.parent) as scratch, threadpool_limits(1):
                _write(path, table, classes, settings, memory, scratch, say)
        except OSError as error:
            raise unwritable(path, error) from error

    name = "own-" + re.sub(r"[^A-Za-z0-9]+", "-", source.resolve().stem)[:40]
    return cached(name, _stamp(settings, table, classes), places.outside(table.images.folder), write)


def _write(
    path: Path,
    table: Table,
    classes: Classes,
    settings: Data,
    memory: int | None,
    scratch: IO[bytes],
    say: Say,
) -> None:
    samples, usual = _survey(table, settings)
    wanted = fitting.resized(usual, samples, settings.image_size)
    check_gpu(settings, expected_sizes(table.splits), wanted, memory)
    check_disk(path.parent, 2 * len(table.items), max(usual, wanted, key=lambda each: each.image_bytes))

    # The draw is that of the default size, or a test image at one size might be trained on at another.
    staged = first = Staged(table, usual, settings, scratch, say)
    if len(first.rows) < len(table.items):
        table = table.select(first.rows)
        classes = number_classes(settings.name, table, settings.legacy)
    settings = settings.model_copy(update={"skip_invalid": False})  # from here on, the rows are fixed
    pictures, near = _find_copies(first, settings)
    if wanted != usual and wanted.dtype == "uint8":
        staged = Staged(table, wanted, settings, scratch, say)
        pictures, near = _with_resized_copies(pictures, near, staged, table, settings)
    assignment = assign_splits(settings, table, classes, pictures, near)

    wanted = _fit_to_training(wanted, table, np.sort(assignment.rows[TRAIN]), first.eight_bit, settings)
    if wanted != staged.preprocessing:
        staged = Staged(table, wanted, settings, scratch, say)
    streams = [
        Stream(staged.blocks(rows), classes.labels[rows], [table.items[row] for row in rows])
        for rows in assignment.rows
    ]
    notes = [*first.notes, *fitting.describe_fit(wanted, samples), *assignment.notes]
    notes = [*map(printable, notes)]
    write_streams(path, streams, wanted, classes.names, assignment.origins, notes, assignment.folds)


def _survey(table: Table, settings: Data) -> tuple[list[fitting.Sample], Preprocessing]:
    """A sample from outside the given test split, and the preprocessing at the default size."""
    shape = fitting.array_shape(table.images, settings)
    seen = [row for row, split in enumerate(table.splits) if split != TEST]
    samples = fitting.sample_images(table.images, seen, shape, settings)
    if all(not each.values.any() and not each.highest for each in samples):
        raise InputError(f"the images of {settings.name} are all black")
    if settings.legacy:
        return samples, legacy_preprocessing(table, samples, shape, settings)
    return samples, fitting.fit_preprocessing(samples, shape)


def _find_copies(staged: Staged, settings: Data) -> tuple[Numbers, Numbers]:
    """A number for each image that only identical ones share, and the pairs of numbers of near copies."""
    _, firsts, pictures = np.unique(staged.digests, return_index=True, return_inverse=True)
    if settings.duplicates == "exact" or settings.legacy:
        return pictures, np.zeros((0, 2), np.int64)
    return pictures, pictures[near_copies(staged.pop_thumbnails(), firsts, staged.load)]


def _with_resized_copies(
    pictures: Numbers, near: Numbers, resized: Staged, table: Table, settings: Data
) -> tuple[Numbers, Numbers]:
    """Images that become identical at the size in use are copies too."""
    least = _least(pictures, resized.digests)
    if settings.legacy:
        is_drawn = not {VALIDATION, TEST} <= {*table.splits}
        return np.unique(least if is_drawn else resized.digests, return_inverse=True)[1], near
    return pictures, np.concatenate([near, np.column_stack([pictures, least])[pictures != least]])


def _fit_to_training(
    preprocessing: Preprocessing, table: Table, train: Numbers, eight_bit: Sequence[bool], settings: Data
) -> Preprocessing:
    """The scaling of the training split, unless all values are 8-bit ones."""
    deep = [row for row in train.tolist() if not eight_bit[row]]
    if settings.legacy or (preprocessing.dtype == "uint8" and (preprocessing.scaling or not deep)):
        return preprocessing
    samples = fitting.sample_images(table.images, deep or train.tolist(), preprocessing.array_shape, settings)
    has_eight_bit = any(flag and split != TEST for flag, split in zip(eight_bit, table.splits, strict=True))
    return fitting.fit_scaling(preprocessing, samples, has_eight_bit)


def _stamp(settings: Data, table: Table, classes: Classes) -> object:
    """Of all that the prepared file depends on. The change time also catches a copy that kept its times."""
    digest = hashlib.sha256(classes.labels.tobytes() + bytes(table.splits))
    for texts in table.items, table.groups:
        digest.update("\0".join(texts).encode(errors="surrogateescape"))
    for file in table.images.files:
        try:
            status = os.stat(file)  # noqa: PTH116
            digest.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        except OSError:  # decoding will name it
            digest.update(b"unreadable")
    chosen = settings.model_dump(exclude={"name", "train_images", "validation_images"})
    return chosen, classes.names, table.origins, digest.hexdigest()


def _least(values: NDArray[Any], groups: NDArray[Any]) -> NDArray[Any]:
    """For each image, the least value in its group."""
    order = np.argsort(values)
    names, firsts = np.unique(groups[order], return_index=True)
    return values[order][firsts][np.searchsorted(names, groups)]
