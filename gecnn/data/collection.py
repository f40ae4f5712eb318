"""A user's labelled images as a reader found them, before any is decoded."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gecnn.errors import InputError

Say = Callable[[str], None]

TRAIN, VALIDATION, TEST = range(3)  # places in SPLITS
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), TEST),
}
FILLERS = ("set", "data", "dataset", "split", "images", "imgs", "seg")  # as in training_set and seg_train
MAX_IMAGES = 2_000_000
GREY_SPREAD = 3  # of 255: lossy formats let a grey pixel's channels differ by this much
DAMAGE = (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Survey:
    """What the images outside a given test split are like."""

    size: tuple[int, int]  # the median height and width
    colour: bool
    notes: Sequence[str]
    bits: int  # in use in 16-bit pixels


class Images(Protocol):
    @property
    def files(self) -> Sequence[str]:
        """All that the pixels come from."""

    @property
    def folder(self) -> Path | None:
        """The user's folder of images, in which nothing may be written."""

    def survey(self, splits: Sequence[int]) -> Survey: ...

    def load(self, shape: tuple[int, int, int], bits: int) -> Generator[NDArray[np.uint8], None, None]: ...

    def name(self, index: int) -> str: ...


@dataclass(frozen=True)
class Collection:
    images: Images
    labels: Sequence[str]
    splits: Sequence[int]  # as given; TRAIN where none is
    notes: Sequence[str]  # the layout, and what was skipped


def words(name: str) -> list[str]:
    """The parts of a name, as x and train are of x_train, X-Train and xTrain."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def split_named(name: str) -> int | None:
    rest = [word.removesuffix("set") for word in words(name) if word not in FILLERS]
    return SPLIT_WORDS.get(rest[0]) if len(rest) == 1 else None


def check_count(source: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{source} holds more than the limit of {MAX_IMAGES:,} images")


def some(names: Iterable[object], most: int = 3) -> str:
    """A list for a message, cut short."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
