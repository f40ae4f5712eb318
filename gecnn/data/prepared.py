"""The prepared file: NHWC images on the 0..255 scale, their labels and their names, as safetensors."""

import gzip
import hashlib
import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.data.names import SPLITS
from gecnn.data.origins import Origin
from gecnn.data.preprocessing import Preprocessing
from gecnn.errors import InputError
from gecnn.network.layers import Shape, shape_text
from gecnn.storage import atomic_file

UNEVEN = 3  # times as many training images in the largest class as in the smallest


class Labelled(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[Any]

    def part(self, start: int, stop: int | None = None) -> "Labelled":
        return Labelled(self.images[start:stop], self.labels[start:stop])


class Stream(NamedTuple):
    """A split whose images are not all in memory."""

    blocks: Iterable[NDArray[Any]]
    labels: NDArray[Any]
    items: Sequence[str] = ()  # the images' names


@dataclass(frozen=True)
class Header:
    preprocessing: Preprocessing
    class_names: tuple[str, ...]
    sizes: Mapping[str, int]
    fingerprint: str  # SHA-256 of every split's shape, pixels and labels
    uneven: bool = False  # whether the classes differ so much in size that plain accuracy misleads
    notes: tuple[str, ...] = ()  # what was done to a user's own images
    origins: Mapping[str, Origin] = field(default_factory=dict)  # by split
    folds: tuple[int, ...] = ()  # of each training and validation image, where the latter are drawn and few

    @property
    def image(self) -> Shape:
        return self.preprocessing.shape

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def used(self, settings: Data) -> dict[str, int]:
        return used_sizes(self.sizes, settings)

    def folds_in_use(self, used: Mapping[str, int]) -> tuple[int, ...]:
        """None if only some of the images are used, since a fold might then be empty."""
        return self.folds if used == self.sizes else ()

    def describe(self, settings: Data) -> str:
        train, validation, test = self.used(settings).values()
        return (
            f"{settings.name}: {train:,} training, {validation:,} validation and {test:,} test images "
            f"of {shape_text(self.image)} in {self.classes} classes"
        )


def used_sizes(sizes: Mapping[str, int], settings: Data) -> dict[str, int]:
    """How many of each split's first images an experiment uses."""
    limits = settings.train_images, settings.validation_images, None
    return {name: min(sizes[name], limit or sizes[name]) for name, limit in zip(SPLITS, limits, strict=True)}


def write_streams(
    path: Path,
    splits: Sequence[Stream],
    preprocessing: Preprocessing,
    class_names: Sequence[str],
    origins: Mapping[str, Origin],
    notes: Sequence[str] = (),
    folds: Sequence[int] = (),
) -> None:
    """The safetensors library would want all of it in memory, twice."""
    items = [gzip.compress(json.dumps(list(split.items)).encode(), 1, mtime=0) for split in splits]
    sizes = [len(split.labels) for split in splits]
    digest, tensors = hashlib.sha256(), _tensors(sizes, preprocessing, list(map(len, items)))

    def header() -> bytes:
        texts = {
            "classes": json.dumps(list(class_names)),
            "notes": json.dumps(list(notes)),
            "preprocessing": preprocessing.model_dump_json(),
            "origins": json.dumps(dict(origins)),
            "folds": json.dumps(list(folds)),
        }
        text = json.dumps({"__metadata__": {"fingerprint": digest.hexdigest(), **texts}, **tensors}).encode()
        text += b" " * (-len(text) % 8)
        return struct.pack("<Q", len(text)) + text

    start = len(header())
    with atomic_file(path) as file:
        for name, (blocks, labels, _) in zip(SPLITS, splits, strict=True):
            for key, parts in (f"{name}_images", blocks), (f"{name}_labels", [labels.astype("<i8")]):
                digest.update(str(tensors[key]["shape"]).encode())
                file.seek(start + tensors[key]["data_offsets"][0])
                for part in map(np.ascontiguousarray, parts):
                    digest.update(part.data)
                    file.write(part.data)
        file.seek(start + tensors["train_items"]["data_offsets"][0])
        file.writelines(items)
        file.seek(0)
        file.write(header())


def _tensors(
    sizes: Sequence[int], image: Preprocessing, item_bytes: Sequence[int]
) -> dict[str, dict[str, Any]]:
    """The table of contents. Labels come first, which keeps them aligned."""
    tensors, end = {}, 0
    pixels = ("U8", 1) if image.dtype == "uint8" else ("F32", 4)
    for kind, lengths, tail, (dtype, width) in (
        ("labels", sizes, (), ("I64", 8)),
        ("images", sizes, image.shape, pixels),
        ("items", item_bytes, (), ("U8", 1)),  # gzipped JSON
    ):
        for name, size in zip(SPLITS, lengths, strict=True):
            start, end = end, end + size * math.prod(tail) * width
            tensors[f"{name}_{kind}"] = {"dtype": dtype, "shape": (size, *tail), "data_offsets": (start, end)}
    return tensors


def read_header(path: Path) -> Header:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            shapes = {name: file.get_slice(f"{name}_images").get_shape() for name in SPLITS}
            metadata = file.metadata()
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"cannot read {path} ({error}); delete it, and it will be prepared again") from error
    class_names = tuple(json.loads(metadata["classes"]))
    counts = class_counts(path, len(class_names))["train"]
    return Header(
        Preprocessing.model_validate_json(metadata["preprocessing"]),
        class_names,
        {name: shape[0] for name, shape in shapes.items()},
        metadata["fingerprint"],
        uneven=max(counts) >= UNEVEN * min(filter(None, counts), default=1),
        notes=tuple(json.loads(metadata["notes"])),
        origins={name: Origin(*origin) for name, origin in json.loads(metadata["origins"]).items()},
        folds=tuple(json.loads(metadata["folds"])),
    )


def read_items(path: Path, split: str) -> list[str]:
    with safetensors.safe_open(path, "numpy") as file:
        return list(json.loads(gzip.decompress(file.get_tensor(f"{split}_items").tobytes())))


def class_counts(path: Path, classes: int) -> dict[str, list[int]]:
    with safetensors.safe_open(path, "numpy") as file:
        return {
            name: np.bincount(file.get_tensor(f"{name}_labels"), minlength=classes).tolist()
            for name in SPLITS
        }
