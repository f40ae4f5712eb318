"""From the labels as a user wrote them to numbered classes."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gecnn.data.table import TRAIN, Collection, some
from gecnn.data.prepared import SPLITS
from gecnn.errors import InputError, suggest

MAX_CLASSES = 10_000
NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d+)?")
SHORTEST_WORD = 3  # below this, letter case may be what tells classes apart, as with A and a


@dataclass(frozen=True)
class Classes:
    names: list[str]
    labels: NDArray[np.int64]  # of each image
    notes: list[str]


def number_classes(source: str, collection: Collection) -> Classes:
    """Numbers keep their order, and other names are sorted."""
    spellings: dict[str, list[str]] = {}
    for label, _ in sorted(Counter(collection.labels).items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(_identity(label), []).append(label)
    named = {label: _tidy(group[0]) for group in spellings.values() for label in group}
    pairs = set(zip(collection.labels, collection.splits, strict=True))
    trained = {named[label] for label, split in pairs if split == TRAIN}
    if not trained:
        raise InputError(f"{source} has no training images, only validation or test images")
    if unseen := sorted({(named[label], split) for label, split in pairs if named[label] not in trained}):
        listed = some(f"{name!r} (in {SPLITS[split]})" for name, split in unseen)
        raise InputError(
            f"{source} has no training images of the class {listed}{suggest(unseen[0][0], trained)}"
        )
    if len(trained) < 2:
        raise InputError(f"{source} has only one class, {min(trained)!r}, and needs at least two")
    if len(trained) > MAX_CLASSES:
        raise InputError(f"{source} has {len(trained):,} classes, more than the limit of {MAX_CLASSES:,}")
    names = sorted(trained)
    if all(map(NUMBER.fullmatch, names)):
        names.sort(key=float)
    numbers = {name: number for number, name in enumerate(names)}
    merged = [" and ".join(map(repr, group)) for group in spellings.values() if group[1:]]
    notes = [f"taken as one class each: {some(merged)}"] if merged else []
    return Classes(names, np.array([numbers[named[label]] for label in collection.labels]), notes)


def _tidy(label: str) -> str:
    """A folder's name may hold bytes that are not UTF-8, which a checkpoint cannot store."""
    text = label.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).strip()


def _identity(label: str) -> str:
    text = " ".join(_tidy(label).split())
    return text.casefold() if len(text) >= SHORTEST_WORD else text
