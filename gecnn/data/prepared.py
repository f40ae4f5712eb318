"""The prepared file: uint8 NHWC images and their labels for each split, as safetensors."""

import hashlib
import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.errors import InputError
from gecnn.network.layers import Shape, shape_text
from gecnn.storage import atomic_file

SPLITS = ("train", "validation", "test")
UNEVEN = 3  # times as many training images in the largest class as in the smallest


class Labelled(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[Any]

    def part(self, start: int, stop: int | None = None) -> "Labelled":
        return Labelled(self.images[start:stop], self.labels[start:stop])


class Stream(NamedTuple):
    """A split whose images are not all in memory."""

    blocks: Iterable[NDArray[np.uint8]]
    labels: NDArray[Any]


@dataclass(frozen=True)
class Header:
    image: Shape
    class_names: tuple[str, ...]
    sizes: Mapping[str, int]
    fingerprint: str  # SHA-256 of every split's shape, pixels and labels
    uneven: bool = False  # whether the classes differ so much in size that plain accuracy misleads
    notes: tuple[str, ...] = ()  # what was done to a user's own images
    bits: int = 16  # of which 16-bit pixels kept the upper 8

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def used(self, settings: Data) -> dict[str, int]:
        return used_sizes(self.sizes, settings)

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
    image: Shape,
    class_names: Sequence[str],
    notes: Sequence[str] = (),
    bits: int = 16,
) -> None:
    """The safetensors library would want all of it in memory, twice."""
    digest, tensors = hashlib.sha256(), _tensors([len(split.labels) for split in splits], image)

    def header() -> bytes:
        texts = {
            "classes": json.dumps(list(class_names)),
            "notes": json.dumps(list(notes)),
            "bits": str(bits),
        }
        text = json.dumps({"__metadata__": {"fingerprint": digest.hexdigest(), **texts}, **tensors}).encode()
        text += b" " * (-len(text) % 8)
        return struct.pack("<Q", len(text)) + text

    start = len(header())
    with atomic_file(path) as file:
        for name, (blocks, labels) in zip(SPLITS, splits, strict=True):
            for key, parts in (f"{name}_images", blocks), (f"{name}_labels", [labels.astype("<i8")]):
                digest.update(str(tensors[key]["shape"]).encode())
                file.seek(start + tensors[key]["data_offsets"][0])
                for part in map(np.ascontiguousarray, parts):
                    digest.update(part.data)
                    file.write(part.data)
        file.seek(0)
        file.write(header())


def _tensors(sizes: Sequence[int], image: Shape) -> dict[str, dict[str, Any]]:
    """The table of contents. Labels come first, which keeps them aligned."""
    tensors, end = {}, 0
    for kind, dtype, width, tail in ("labels", "I64", 8, ()), ("images", "U8", 1, image):
        for name, size in zip(SPLITS, sizes, strict=True):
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
        tuple(shapes["train"][1:]),
        class_names,
        {name: shape[0] for name, shape in shapes.items()},
        metadata["fingerprint"],
        uneven=max(counts) >= UNEVEN * min(filter(None, counts), default=1),
        notes=tuple(json.loads(metadata["notes"])),
        bits=int(metadata["bits"]),
    )


def class_counts(path: Path, classes: int) -> dict[str, list[int]]:
    with safetensors.safe_open(path, "numpy") as file:
        return {
            name: np.bincount(file.get_tensor(f"{name}_labels"), minlength=classes).tolist()
            for name in SPLITS
        }
