"""Prepares a user's own data: reads its table, splits it, fits the preprocessing, and writes the file."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.data import fitting
from gecnn.data.cache import Places, cached
from gecnn.data.classes import Classes, number_classes
from gecnn.data.duplicates import near_copies
from gecnn.data.legacy import legacy_preprocessing
from gecnn.data.names import TEST, TRAIN, VALIDATION
from gecnn.data.prepared import Stream, write_streams
from gecnn.data.reading import read_labelled, source_path
from gecnn.data.room import check_disk, check_gpu
from gecnn.data.splitting import assign_splits, expected_sizes
from gecnn.data.staging import Staged
from gecnn.data.table import Say, Table, printable
from gecnn.errors import InputError
from gecnn.storage import unwritable


def prepare_own(settings: Data, places: Places, say: Say, memory: int | None) -> Path:
    source = source_path(settings.name)
    table = read_labelled(source, settings)
    classes = number_classes(settings.name, table)
    for note in (*table.notes, *classes.notes):
        say(printable(note))

    def write(path: Path) -> None:
        say(f"preparing {settings.name}")
        try:
            with tempfile.TemporaryFile(dir=path.parent) as scratch:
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
    shape = fitting.array_shape(table.images, settings)
    seen = [row for row, split in enumerate(table.splits) if split != TEST]
    samples = fitting.sample_images(table.images, seen, shape, settings)
    if all(not each.values.any() and not each.highest for each in samples):
        raise InputError(f"the images of {settings.name} are all black")
    usual = (
        legacy_preprocessing(table, samples, shape, settings)
        if settings.legacy
        else fitting.fit_preprocessing(samples, shape)
    )
    wanted = fitting.resized(usual, samples, settings.image_size)
    check_gpu(settings, expected_sizes(table.splits), wanted, memory)
    check_disk(path.parent, 2 * len(table.items), max(usual, wanted, key=lambda each: each.image_bytes))

    # The draw is that of the default size, or a test image at one size might be trained on at another.
    staged = Staged(table, usual, settings, scratch, say)
    notes, digests, eight_bit = staged.notes, staged.digests, np.array(staged.eight_bit)
    if len(staged.rows) < len(table.items):
        classes = number_classes(settings.name, table := table.select(staged.rows))
    _, firsts, pictures = np.unique(digests, return_index=True, return_inverse=True)
    near = np.zeros((0, 2), np.int64)
    if settings.duplicates == "near" and not settings.legacy:
        near = near_copies(staged.thumbnails[firsts], lambda rows: staged.load(firsts[rows]))
    strict = settings.model_copy(update={"skip_invalid": False})
    if (
        wanted != usual and wanted.dtype == "uint8"
    ):  # images that become identical at that size are copies too
        staged = Staged(table, wanted, strict, scratch, say)
        if settings.legacy:
            is_drawn = not {VALIDATION, TEST} <= {*table.splits}
            pictures = np.unique(
                _least(digests, staged.digests) if is_drawn else staged.digests, return_inverse=True
            )[1]
        else:
            near = np.concatenate([near, np.column_stack([pictures, _least(pictures, staged.digests)])])
            near = near[near[:, 0] != near[:, 1]]
    assignment = assign_splits(settings, table, classes, pictures, near)

    train = np.sort(assignment.rows[TRAIN])
    if not settings.legacy and (
        wanted.dtype != "uint8" or (not wanted.scaling and not eight_bit[train].all())
    ):
        deep = train[~eight_bit[train]]
        trained = fitting.sample_images(table.images, (deep if len(deep) else train).tolist(), shape, strict)
        wanted = fitting.fit_scaling(wanted, trained, bool(eight_bit[np.array(table.splits) != TEST].any()))
    if wanted != staged.preprocessing:
        staged = Staged(table, wanted, strict, scratch, say)
    streams = [
        Stream(staged.blocks(rows), classes.labels[rows], [table.items[row] for row in rows])
        for rows in assignment.rows
    ]
    notes = [*notes, *fitting.describe_fit(wanted, samples), *assignment.notes]
    write_streams(path, streams, wanted, classes.names, assignment.origins, [*map(printable, notes)])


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
