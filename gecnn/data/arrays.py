"""Finds the images and labels among a file's arrays, by their usual names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.data.archives import MAX_WHOLE_BYTES, Array
from gecnn.data.table import SPLIT_WORDS, TEST, TRAIN, Collection, check_count, some, words
from gecnn.data.pixels import ImageArrays, image_shape
from gecnn.data.prepared import SPLITS
from gecnn.errors import InputError

IMAGES, LABELS = "images", "labels"
ROLES = {
    **dict.fromkeys(("x", "xs", "images", "image", "imgs", "img", "data", "features", "inputs"), IMAGES),
    **dict.fromkeys(("y", "ys", "labels", "label", "targets", "target"), LABELS),
}
SPLIT_KEYS = {**SPLIT_WORDS, "tr": TRAIN, "te": TEST}
SPLIT_WORD = re.compile(f"({'|'.join(sorted(SPLIT_WORDS, key=len, reverse=True))})")  # as in xtrain
UNNAMED = {"arr_0": "x", "arr_1": "y"}  # np.savez(file, x, y)
NAME_KEYS = ("classes", "class_names", "classnames", "label_names", "target_names", "list_classes")


def read_arrays(path: Path, arrays: Sequence[Array]) -> Collection:
    pairs = _pairs(path, arrays)
    check_count(path, sum(images.shape[0] for _, images, _ in pairs))
    labels: list[str] = []
    splits: list[int] = []
    for split, images, array in pairs:
        labels += _labels(array, images)
        splits += [split] * images.shape[0]
    used = [array for _, *both in pairs for array in both]
    notes = [f"{path}: {len(labels):,} images in {', '.join(f'{x.key} with {y.key}' for _, x, y in pairs)}"]
    for array in arrays:
        if array.key.casefold() in NAME_KEYS and (names := _class_names(array, set(labels))):
            labels = [names[label] for label in labels]
            used.append(array)
            notes[0] += f", and class names in {array.key}"
            break
    if unused := [array.key for array in arrays if array not in used]:
        notes.append(f"skipped arrays: {some(unused, 5)}")
    return Collection(ImageArrays([images for _, images, _ in pairs]), labels, splits, notes)


def _meaning(key: str) -> tuple[int, str] | None:
    """The split and the role that a name such as x_train, trainX, train_images or train/labels gives."""
    parts = [part for word in words(key) for part in SPLIT_WORD.split(word)]
    parts = [part for part in parts if part not in ("", "set")]
    parts = [part for part in parts if part not in ("data", "dataset")] or parts
    splits = [SPLIT_KEYS[part] for part in parts if part in SPLIT_KEYS]
    roles = {ROLES.get(part) for part in parts if part not in SPLIT_KEYS} or {IMAGES}
    role = roles.pop() if len(roles) == 1 else LABELS if roles == {IMAGES, LABELS} else None
    return (splits[0] if splits else TRAIN, role) if role and len(splits) < 2 else None


def _pairs(path: Path, arrays: Sequence[Array]) -> list[tuple[int, Array, Array]]:
    found: dict[tuple[int, str], Array] = {}
    for array in arrays:
        meaning = _meaning(UNNAMED.get(array.key, array.key) if len(arrays) == 2 else array.key)
        if meaning and array.shape and found.setdefault(meaning, array) is not array:
            raise InputError(
                f"{path} is ambiguous: both {found[meaning].key} and {array.key} could be the "
                f"{SPLITS[meaning[0]]} {meaning[1]}"
            )
    held = some((f"{array.key} {array.shape}" for array in arrays), 8) or "no arrays"
    if (TRAIN, IMAGES) not in found:
        raise InputError(
            f"{path} has no training images under a usual name, such as x_train and y_train, train_images "
            f"and train_labels, x and y, or images and labels; it holds {held}"
        )
    for (split, role), array in found.items():
        if (split, other := LABELS if role == IMAGES else IMAGES) not in found:
            raise InputError(f"{array} comes without {other}; the file holds {held}")
        if role == IMAGES:
            image_shape(array)
    return [
        (split, images, found[split, LABELS])
        for split in range(len(SPLITS))
        if (images := found.get((split, IMAGES))) and (images.shape[0] or split == TRAIN)
    ]


def _labels(array: Array, images: Array) -> list[str]:
    count = images.shape[0]
    if not count:
        raise InputError(f"{images} is empty")
    if array.shape != (1, count) and (array.shape[0] != count or sum(n != 1 for n in array.shape[1:]) > 1):
        raise InputError(
            f"{array} has the shape {array.shape}, which is not one label for each of the {count:,} images "
            f"in {images.key}"
        )
    array.check_bytes(MAX_WHOLE_BYTES)
    labels = []
    for block in array.blocks():
        one_hot = array.shape != (1, count) and block.size > len(block)
        labels += _texts(array, _hot(array, block.reshape(len(block), -1)) if one_hot else block)
    if "" in labels or len(labels) != count:
        raise InputError(f"{array} has an empty label")
    return labels


def _hot(array: Array, rows: NDArray[Any]) -> NDArray[Any]:
    if rows.dtype.kind not in "biuf" or not np.isin(rows, (0, 1)).all() or (rows.sum(1) != 1).any():
        raise InputError(
            f"{array} has {rows.shape[1]} columns that are not one-hot. An image has exactly one class: "
            "multi-label data and soft labels cannot be used"
        )
    places: NDArray[Any] = rows.argmax(1)
    return places


def _texts(array: Array, values: NDArray[Any]) -> list[str]:
    texts = []
    for value in values.ravel().tolist():
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, str | int):
            raise InputError(f"{array} holds {value!s:.40}, and a label must be a whole number or a text")
        texts.append(value.strip() if isinstance(value, str) else str(int(value)))
    return texts


def _class_names(array: Array, labels: set[str]) -> dict[str, str]:
    """The name of each label, if the labels count through this array from 0 or from 1."""
    if len(array.shape) != 1 or (array.dtype.kind not in "SU" and not array.dtype.metadata):  # h5py's texts
        return {}
    array.check_bytes(MAX_WHOLE_BYTES)
    names = [name for block in array.blocks() for name in _texts(array, block)]
    for first in 0, 1:
        numbered = {str(number): name for number, name in enumerate(names, first)}
        if labels <= set(numbered) and len(set(names)) == len(names):
            return numbered
    return {}
