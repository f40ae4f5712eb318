"""Finds the images and labels among a file's arrays, by their usual names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.data.archives import MAX_WHOLE_BYTES, Array
from gecnn.data.array_images import ImageArrays
from gecnn.data.columns import Column
from gecnn.data.names import NONE, SPLIT_WORDS, SPLITS, TEST, TRAIN, VALIDATION, words
from gecnn.data.roles import Roles, assign_roles
from gecnn.data.rows import Rows
from gecnn.data.table import Table, check_count, some
from gecnn.errors import InputError

IMAGES, LABELS = "images", "labels"
ROLES = {
    **dict.fromkeys(("x", "xs", "images", "image", "imgs", "img", "data", "features", "inputs"), IMAGES),
    **dict.fromkeys(("y", "ys", "labels", "label", "targets", "target"), LABELS),
}
SPLIT_KEYS = {**SPLIT_WORDS, "tr": TRAIN, "te": TEST}
SPLIT_WORD = re.compile(f"({'|'.join(sorted(SPLIT_WORDS, key=len, reverse=True))})")  # as in xtrain
ROW_KEYS = ("idx", "index", "indices", "indexes", "mask")
UNNAMED = {"arr_0": "x", "arr_1": "y"}  # np.savez(file, x, y)
NAME_KEYS = ("classes", "class_names", "classnames", "label_names", "target_names", "list_classes")


def read_arrays(path: Path, arrays: Sequence[Array], settings: Data, labelled: bool) -> Table:
    found = _find_images(path, arrays, labelled)
    check_count(path, sum(images.shape[0] for _, images in found))
    rows, layout, used = Rows(), [], [images for _, images in found]
    for split, images in found:
        name, roles = f"{images.path.name}:" * path.is_dir() + images.key, Roles()
        if labelled and (label := _find_labels(path, arrays, split, images, settings, images is used[0])):
            columns = _columns(arrays, images, label)
            roles = assign_roles(path, list(columns), _by_role_names(arrays, settings), needs_label=False)
            roles.labels = _labels(label, images)
            if not found[1:] and not roles.splits and not settings.split and not settings.legacy:
                used += _splits_by_rows(arrays, images, roles)
            used += [label, *(array for column, array in columns.items() if column not in roles.unused)]
            layout += [f"{name} with {label.key}", *roles.used]
        else:
            layout.append(f"{name} without labels")
        origin = f"the array {name}" if found[1:] or split else ""
        rows.add([f"{name}[{row}]" for row in range(images.shape[0])], roles, split, origin, images.path)
    for array in arrays:
        if array.key.casefold() in NAME_KEYS and (names := _class_names(array, set(rows.labels) - {""})):
            rows.labels = [names.get(label, "") for label in rows.labels]
            used.append(array)
            layout.append(f"class names in {array.key}")
            break
    notes = [f"{path}: {len(rows.items):,} images in {', '.join(layout)}"]
    if unused := [array.key for array in arrays if array not in used]:
        notes.append(f"left out the arrays {some(unused, 8)}")
    return rows.table(ImageArrays([images for _, images in found]), notes)


def _columns(arrays: Sequence[Array], images: Array, label: Array) -> dict[Column, Array]:
    """The split's other arrays with one value for each image, which may give splits and groups."""
    return {
        Column(_role_name(array), number, _cells(array)): array
        for number, array in enumerate(arrays, 1)
        if array is not label
        and array.shape in (images.shape[:1], (images.shape[0], 1))
        and _split_of(array) == _split_of(images)
        and (not array.dtype.hasobject or array.dtype.metadata)  # h5py's texts have metadata
    }


def _splits_by_rows(arrays: Sequence[Array], images: Array, roles: Roles) -> list[Array]:
    """Gives the roles the splits in arrays such as test_idx or test_mask, and returns those arrays."""
    given = {
        split: array
        for array in arrays
        if len(array.shape) == 1 and _role_name(array) in ROW_KEYS and (split := _split_of(array))
    }
    splits = np.full(images.shape[0], TRAIN)
    for split, array in sorted(given.items()):
        rows = np.concatenate([np.zeros(0, array.dtype), *array.blocks()])
        try:
            splits[rows.astype(bool) if _role_name(array) == "mask" else rows] = split
        except IndexError:
            raise InputError(
                f"{array} does not select images of {images.key}; --split {NONE} ignores it"
            ) from None
        roles.splits, roles.origins[split] = splits.tolist(), f"the array {array.key}"
    return list(given.values())


def _by_role_names(arrays: Sequence[Array], settings: Data) -> Data:
    """--group patient_train stands for patient_test too."""
    keys = {array.key: _role_name(array) for array in arrays}
    split = NONE if settings.legacy else keys.get(settings.split or "", settings.split)
    return settings.model_copy(
        update={"split": split, "group": keys.get(settings.group or "", settings.group)}
    )


def _parts(array: Array) -> list[str]:
    name = f"{array.prefix} {UNNAMED.get(array.key, array.key)}"
    parts = [
        part
        for word in words(name)
        for part in SPLIT_WORD.split(word)
        if part not in ("", "set", "public", "private")
    ]
    return [part for part in parts if part not in ("data", "dataset")] or parts


def _split_of(array: Array) -> int | None:
    """That which a name such as x_train, trainX, train_images or train/labels gives."""
    if _is_flag(array):
        return TRAIN
    splits = {SPLIT_KEYS[part] for part in _parts(array) if part in SPLIT_KEYS} or {TRAIN}
    if splits == {TEST} and "public" in array.key.casefold():
        return VALIDATION
    return splits.pop() if len(splits) == 1 else None


def _role_name(array: Array) -> str:
    """The name without its split."""
    return "_".join(part for part in _parts(array) if part not in SPLIT_KEYS or _is_flag(array))


def _is_flag(array: Array) -> bool:
    """Such as is_valid, which marks some of the images in an array without a split."""
    return words(array.key)[:1] == ["is"]


def _role_of(array: Array) -> str | None:
    roles = {ROLES.get(part) for part in _parts(array) if part not in SPLIT_KEYS} or {IMAGES}
    return roles.pop() if len(roles) == 1 else LABELS if roles == {IMAGES, LABELS} else None


def _contents(arrays: Sequence[Array]) -> str:
    return some((f"{array.key} {array.shape}" for array in arrays), 8) or "no arrays"


def _find_images(path: Path, arrays: Sequence[Array], labelled: bool) -> list[tuple[int, Array]]:
    """By their names, or else the one array with enough axes."""
    possible = [array for array in arrays if len(array.shape) > 1]
    named = [array for array in possible if _role_of(array) == IMAGES and _split_of(array) is not None]
    for array in arrays:
        if array.dtype.hasobject and _role_of(array) == IMAGES:
            next(array.blocks(), None)  # which says why it is refused
    if not named and len(deep := [array for array in possible if len(array.shape) > 2] or possible) == 1:
        named = deep
    if not named:
        raise InputError(
            f"{path} has no images under a usual name, such as x_train, train_images, x or images; it holds "
            f"{_contents(arrays)}"
        )
    if not any(array.shape[0] for array in named):
        raise InputError(f"{named[0]} is empty")
    found = [(_split_of(array) or TRAIN, array) for array in named if array.shape[0]]
    for split, array in found if labelled else ():
        if (other := next(each for place, each in found if place == split)) is not array:
            raise InputError(
                f"{path} is ambiguous: both {other} and {array} could be the {SPLITS[split]} images"
            )
    return sorted(found, key=lambda pair: pair[0]) if labelled else found


def _find_labels(
    path: Path, arrays: Sequence[Array], split: int, images: Array, settings: Data, is_first: bool
) -> Array | None:
    """None for a held-out split without labels."""
    own = [array for array in arrays if array is not images and array.shape and _split_of(array) == split]
    if settings.label:
        stated = [
            array for number, array in enumerate(arrays, 1) if settings.label in (array.key, str(number))
        ]
        name = _role_name(stated[0]) if stated else "_".join(words(settings.label))
        candidates = [array for array in own if _role_name(array) == name]
    else:
        candidates = [array for array in own if _role_of(array) == LABELS]
        if any(_role_name(array) == "x" and len(array.shape) == 1 for array in own):  # y is a coordinate too
            candidates = [array for array in candidates if _role_name(array) != "y"]
        if not candidates and len(arrays) == 2:
            candidates = own
    if len(candidates) == 1 or (not candidates and not is_first):
        return candidates[0] if candidates else None
    raise InputError(
        f"{path} has {'several arrays that could be' if candidates else 'no array that is clearly'} the "
        f"labels of {images.key}; name one with --label. It holds {_contents(arrays)}"
    )


def _cells(array: Array) -> list[str]:
    values = (value for block in array.blocks() for value in block.ravel().tolist())
    return [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        for value in values
    ]


def _labels(array: Array, images: Array) -> list[str]:
    count = images.shape[0]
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
