"""Prepares a user's own folder, CSV, .npz or HDF5 file."""

import hashlib
import math
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import STANDARD_DATA, Data
from gecnn.data.archives import list_hdf5, list_npz
from gecnn.data.arrays import read_arrays
from gecnn.data.cache import Places, cached
from gecnn.data.classes import Classes, number_classes
from gecnn.data.table import TEST, VALIDATION, Collection, Say, Survey
from gecnn.data.folders import read_folder
from gecnn.data.images import scaled
from gecnn.data.prepared import Stream, write_streams
from gecnn.data.room import check_disk, check_gpu
from gecnn.data.splitting import arrange, expected_sizes
from gecnn.data.tables import read_table
from gecnn.errors import InputError, suggest
from gecnn.network.layers import shape_text
from gecnn.storage import unwritable

DEFAULT_SIDE = 64  # larger images are shrunk to this longer side, unless a size is set
PROGRESS_SECONDS = 3
DIGEST_BYTES = 16
READERS: dict[str, Callable[[Path], Collection]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_table),
    ".npz": lambda path: read_arrays(path, list_npz(path)),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), lambda path: read_arrays(path, list_hdf5(path))),
}


def prepare_own(settings: Data, places: Places, say: Say, memory: int | None) -> Path:
    source = Path(os.path.expanduser(settings.name)).absolute()  # noqa: PTH111, as Path's raises on ~nobody
    collection = _reader(settings.name, source)(source)
    classes = number_classes(settings.name, collection)
    for note in (*collection.notes, *classes.notes):
        say(_printable(note))

    def write(path: Path) -> None:
        say(f"preparing {settings.name}")
        survey = collection.images.survey(collection.splits)
        side, channels = min(max(survey.size), DEFAULT_SIDE), 3 if survey.colour else 1
        usual, shape = (
            (*scaled(survey.size, each), channels) for each in (side, settings.image_size or side)
        )
        check_gpu(settings, expected_sizes(collection.splits), shape, memory)
        check_disk(path.parent, 2 * len(collection.labels), shape)
        try:
            # Where an image belongs is known only once all are, so they wait on the disk.
            with tempfile.TemporaryFile(dir=path.parent) as scratch:
                digests = _decode(collection, shape, survey.bits, settings.seed, scratch, say)
                if shape != usual and not {VALIDATION, TEST} <= {*collection.splits}:
                    # The draw is that of the usual size, or a test image here might be trained on there.
                    digests = _least(
                        _decode(collection, usual, survey.bits, settings.seed, None, say), digests
                    )
                scratch.flush()
                splits, notes = arrange(settings, digests, classes, collection.splits, collection.images.name)
                streams = [Stream(_reread(scratch, rows, shape), classes.labels[rows]) for rows in splits]
                notes = [*survey.notes, _sizing(survey, shape), *notes]
                write_streams(path, streams, shape, classes.names, [*map(_printable, notes)], survey.bits)
        except OSError as error:
            raise unwritable(path, error) from error

    name = "own-" + re.sub(r"[^A-Za-z0-9]+", "-", source.resolve().stem)[:40]
    return cached(
        name, _stamp(settings, collection, classes), places.outside(collection.images.folder), write
    )


def _reader(name: str, source: Path) -> Callable[[Path], Collection]:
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
    if source.is_dir():
        return read_folder
    if not source.is_file() or source.suffix.lower() not in READERS:
        raise InputError(
            f"{source} is neither a folder of images nor a file ending in {', '.join(READERS)}; "
            "unpack an archive, and save a spreadsheet as CSV"
        )
    return READERS[source.suffix.lower()]


def _stamp(settings: Data, collection: Collection, classes: Classes) -> object:
    """Of all that the prepared file depends on. The change time also catches a copy that kept its times."""
    digest = hashlib.sha256(classes.labels.tobytes() + bytes(collection.splits))
    for file in collection.images.files:
        try:
            status = os.stat(file)  # noqa: PTH116
        except OSError as error:
            raise InputError(f"cannot read the image {file}: {error.strerror}") from error
        digest.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return settings.image_size, settings.seed, classes.names, digest.hexdigest()


def _decode(
    collection: Collection,
    shape: tuple[int, int, int],
    bits: int,
    seed: int,
    scratch: IO[bytes] | None,
    say: Say,
) -> NDArray[Any]:
    """Write each image's pixels, and return their seeded digests."""
    digests, key, total = bytearray(), str(seed).encode(), len(collection.labels)
    begun = told = time.monotonic()
    with closing(collection.images.load(shape, bits)) as images:
        for done, image in enumerate(images, 1):
            pixels = image.tobytes()
            if scratch:
                scratch.write(pixels)
            digests += hashlib.blake2b(pixels, digest_size=DIGEST_BYTES, key=key).digest()
            if time.monotonic() - told > PROGRESS_SECONDS or done == total:
                told = time.monotonic()
                say(f"read {done:,}/{total:,} images ({done / total:.0%}) in {told - begun:.0f} s")
    return np.frombuffer(digests, f"S{DIGEST_BYTES}")


def _least(values: NDArray[Any], groups: NDArray[Any]) -> NDArray[Any]:
    """For each image, the least value in its group."""
    order = np.argsort(values)
    names, firsts = np.unique(groups[order], return_index=True)
    return values[order][firsts][np.searchsorted(names, groups)]


def _reread(scratch: IO[bytes], rows: NDArray[Any], shape: tuple[int, ...]) -> Iterator[NDArray[np.uint8]]:
    size = math.prod(shape)
    return (np.frombuffer(os.pread(scratch.fileno(), size, int(row) * size), np.uint8) for row in rows)


def _sizing(survey: Survey, shape: tuple[int, int, int]) -> str:
    before, after = (shape_text(size) for size in (survey.size, shape[:2]))
    change = "kept at that size" if before == after else f"resized to {after}"
    kind = "in colour (3 channels)" if survey.colour else "grey (1 channel)"
    return f"the typical image is {before} and {kind}; {change} (--image-size sets the longer side)"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
