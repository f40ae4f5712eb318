"""The prepared file: uint8 NHWC images and their labels for each split, as safetensors."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gecnn.errors import InputError
from gecnn.experiment import Data
from gecnn.network.layers import Shape
from gecnn.storage import write_atomically

SPLITS = ("train", "validation", "test")


class Labelled(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[Any]

    def part(self, start: int, stop: int | None = None) -> "Labelled":
        return Labelled(self.images[start:stop], self.labels[start:stop])


@dataclass(frozen=True)
class Header:
    image: Shape
    class_names: tuple[str, ...]
    sizes: Mapping[str, int]
    fingerprint: str  # SHA-256 of every split's shape, pixels and labels
    uneven: bool = False  # whether the classes differ so much in size that plain accuracy misleads

    @property
    def classes(self) -> int:
        return len(self.class_names)

    def used(self, settings: Data) -> dict[str, int]:
        """How many of each split's first images an experiment uses."""
        limits = settings.train_images, settings.validation_images, None
        return {
            name: min(self.sizes[name], limit or self.sizes[name])
            for name, limit in zip(SPLITS, limits, strict=True)
        }

    def describe(self, settings: Data) -> str:
        train, validation, test = self.used(settings).values()
        return (
            f"{settings.name}: {train:,} training, {validation:,} validation and {test:,} test images "
            f"of {'x'.join(map(str, self.image))} in {self.classes} classes"
        )


def write_prepared(path: Path, splits: Sequence[Labelled], class_names: Sequence[str]) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    for name, (images, labels) in zip(SPLITS, splits, strict=True):
        arrays[f"{name}_images"], arrays[f"{name}_labels"] = (
            np.ascontiguousarray(images),
            labels.astype("<i8"),
        )
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(str(array.shape).encode())
        digest.update(array.data)
    metadata = {"fingerprint": digest.hexdigest(), "classes": json.dumps(list(class_names))}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_header(path: Path) -> Header:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            shapes = {name: file.get_slice(f"{name}_images").get_shape() for name in SPLITS}
            metadata = file.metadata()
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"cannot read {path} ({error}); delete it, and it will be prepared again") from error
    sizes = {name: shape[0] for name, shape in shapes.items()}
    return Header(
        tuple(shapes["train"][1:]), tuple(json.loads(metadata["classes"])), sizes, metadata["fingerprint"]
    )
