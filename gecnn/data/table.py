"""The table of item, label, split and group that every source becomes before any image is decoded."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray
from PIL import Image

from gecnn.config.experiment import Data
from gecnn.errors import InputError

T = TypeVar("T")
Say = Callable[[str], None]
Shape = tuple[int, ...]

MAX_IMAGES = 2_000_000
MAX_ERRORS = 10  # that one message names
DAMAGE = (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile)


class RawImage(NamedTuple):
    pixels: Image.Image | NDArray[Any]  # an 8-bit picture, or values by height, width and channel
    size: tuple[int, int]  # the height and width; a JPEG may have been decoded at a fraction of them
    reduced: bool = False  # whether it had more than 8 bits before `ReadOptions.bits` applied


class ReadOptions(NamedTuple):
    least_side: int  # a JPEG need not be decoded larger than this
    array_shape: Shape | None = None  # of one image, for arrays whose axes do not tell
    bits: int | None = None  # if set, deeper images are reduced to 8 bits, as `depth` describes
    stacks: bool = True  # whether the planes of a TIFF stack are channels


class Images(Protocol):
    """Image files, or rows of arrays."""

    @property
    def files(self) -> Sequence[str]:
        """All files that the pixels come from."""

    @property
    def folder(self) -> Path | None:
        """The user's folder of images, in which nothing may be written."""

    def select(self, rows: Sequence[int]) -> "Images":
        """Some of the images, by their ascending positions."""

    def read(
        self, convert: Callable[[RawImage], T], options: ReadOptions
    ) -> Generator[T | InputError, None, None]:
        """Each image converted, in order, or else why it is unusable. `convert` may raise ValueError."""


@dataclass(frozen=True)
class Table:
    images: Images
    items: Sequence[str]  # each image's name, as the user knows it
    labels: Sequence[str]  # "" where there is none
    splits: Sequence[int]  # as given; TRAIN where none is
    groups: Sequence[str]  # "" for an image in no group
    notes: Sequence[str] = ()  # the layout, and what was left out
    origins: dict[int, str] = field(default_factory=dict)  # the folder, file or column that gives each split
    errors: Sequence[str] = ()  # about the rows that are not in the table because they are invalid

    def select(self, rows: Sequence[int]) -> "Table":
        if len(rows) == len(self.items):
            return self
        return replace(
            self,
            images=self.images.select(rows),
            items=[self.items[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            splits=[self.splits[row] for row in rows],
            groups=[self.groups[row] for row in rows],
        )


def check_count(source: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{source} holds more than the limit of {MAX_IMAGES:,} images")


def skip_invalid(errors: Sequence[str], settings: Data) -> list[str]:
    """A note on the invalid images or rows, if the settings allow them to be left out."""
    if errors and not settings.skip_invalid:
        raise InputError(
            f"{some(errors, MAX_ERRORS, '; ')}. To leave out such images, add --set data.skip_invalid=true"
        )
    return [f"left out as invalid ({len(errors):,}): {some(errors, 3, '; ')}"] if errors else []


def some(names: Iterable[object], most: int = 3, separator: str = ", ") -> str:
    """A list for a message, cut short."""
    texts = [str(name) for name in names]
    return separator.join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
