"""From the labels as a user wrote them to numbered classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gecnn.data.names import SPLITS, TRAIN
from gecnn.data.table import Table, some
from gecnn.errors import InputError, suggest

MAX_CLASSES = 10_000
NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d+)?")
SHORTEST_WORD = 3  # below this, letter case may be what tells classes apart, as with A and a


@dataclass(frozen=True)
class Classes:
    names: list[str]
    labels: NDArray[np.int64]  # of each image
    notes: list[str]


def class_names(labels: Sequence[str], legacy: bool = False) -> dict[str, str]:
    """Each label's class, which has the commonest of its spellings."""
    usual: dict[str, str] = {}
    ordered = sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0]))
    return {label: usual.setdefault(class_key(label, legacy), _tidy(label)) for label, _ in ordered}


def number_classes(source: str, table: Table, legacy: bool) -> Classes:
    """Numbers keep their order, and other names are sorted."""
    named, spellings = class_names(table.labels, legacy), dict[str, list[str]]()
    for label, name in named.items():
        spellings.setdefault(name, []).append(label)
    pairs = set(zip(table.labels, table.splits, strict=True))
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
    return Classes(names, np.array([numbers[named[label]] for label in table.labels]), notes)


def _tidy(label: str) -> str:
    """A folder's name may hold bytes that are not UTF-8, which a checkpoint cannot store."""
    text = label.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text).strip()


def class_key(label: str, legacy: bool = False) -> str:
    """Equal for the spellings of one class."""
    text = " ".join(_tidy(label).split())
    if len(text) < SHORTEST_WORD:
        return text
    return (text if legacy else unicodedata.normalize("NFKC", text).removesuffix(".")).casefold()
