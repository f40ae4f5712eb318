"""Finds the segmentation masks among a folder's images."""

import re
from collections.abc import Sequence
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from gecnn.data.decoding import ImageFiles
from gecnn.data.file_names import STORAGE_WORDS
from gecnn.data.names import words
from gecnn.data.table import RawImage, ReadOptions
from gecnn.data.walking import folder_of, stem_of

MASK_WORDS = {
    *("mask", "masks", "seg", "segmentation", "segmentations", "trimap", "trimaps", "superpixels"),
    *("annotation", "annotations", "label", "labels", "gt", "groundtruth"),
}
CLASS_WORDS = ("seg", "segmentation", "annotation", "label")  # which are masks only beside `images`
MENTION = re.compile("|".join([*sorted(MASK_WORDS), "truth"]))
LAST_WORD = re.compile(r"[-_. ][^\W\d]+$")
FEW_LEVELS, SAMPLED = 16, 3


def find_masks(root: Path, paths: Sequence[str]) -> set[str]:
    masks = _by_name(paths)
    return masks | _by_content(root, [path for path in paths if path not in masks])


def names_masks(name: str) -> bool:
    return bool(MENTION.search(name.casefold())) and not MASK_WORDS.isdisjoint(words(name))


def _rest(name: str) -> tuple[str, ...]:
    """What the names of an image and its mask share, as img_7 and mask_7 share the 7."""
    return tuple(word for word in words(name) if word not in MASK_WORDS and word not in STORAGE_WORDS)


def _by_name(paths: Sequence[str]) -> set[str]:
    """Files that are called masks, or whose folder is, and otherwise have the name of an image."""
    folders = set(map(folder_of, paths))
    of_masks = _mask_folders(folders)
    named = {path for path in paths if names_masks(stem_of(path))}
    if not of_masks and not named:
        return set()
    images = {
        (folder, _rest(stem_of(path)))
        for path in paths
        if path not in named and (folder := folder_of(path)) not in of_masks
    }
    masks = {
        path
        for path in named
        for rest in [_rest(stem_of(path))]
        if (folder_of(path), rest) in images or (rest[1:] and (folder_of(path), rest[:-1]) in images)
    }
    stems, inside = {rest for _, rest in images}, [path for path in paths if folder_of(path) in of_masks]
    matched = sum(_rest(stem_of(path)) in stems for path in inside)
    return masks | set(inside) if 2 * matched > len(inside) else masks


def _mask_folders(folders: set[str]) -> set[str]:
    """With their subfolders."""
    steps = {folder: [*accumulate(folder.split("/"), "{}/{}".format)] for folder in folders}
    children: dict[str, set[str]] = {}
    for step in chain.from_iterable(steps.values()):
        children.setdefault(folder_of(step), set()).add(step.rpartition("/")[2])
    found = {
        f"{parent}/{name}".removeprefix("/")
        for parent, names in children.items()
        for name in _masks_among(names)
    }
    return {folder for folder in folders if found.intersection(steps[folder])}


def _masks_among(names: set[str]) -> list[str]:
    """Folders such as `masks`, `cat_masks` beside `cat`, and `lung masks` beside `images`."""
    plain = {_rest(name) for name in names if name and not names_masks(name)}
    has_rival = any("mask" in name.casefold() and _rest(name) for name in names)  # as `no_mask` is of `mask`
    return [
        name
        for name in filter(names_masks, names)
        if plain & {(), _rest(name)} or not (_rest(name) or has_rival or name.casefold() in CLASS_WORDS)
    ]


def _by_content(root: Path, paths: Sequence[str]) -> set[str]:
    """Files such as 7.png or 7_lesion.png beside 7.jpg, if they have few levels and that image has many."""
    first: dict[str, str] = {}
    kinds: dict[str, list[tuple[str, str]]] = {}
    for path in paths:
        first.setdefault(path.rpartition(".")[0], path)
    for path in paths:
        name = path.rpartition(".")[0]
        for base in name, LAST_WORD.sub("", name):
            if first.get(base, path) != path:
                kinds.setdefault(path.removeprefix(base), []).append((path, first[base]))

    def is_flat(raw: RawImage) -> bool:
        return len(np.unique(np.asarray(raw.pixels))) <= FEW_LEVELS

    def are_masks(pairs: Sequence[tuple[str, str]]) -> bool:
        files = ImageFiles([f"{root}/{path}" for pair in pairs for path in pair])
        return list(files.read(is_flat, ReadOptions(256))) == [True, False] * len(pairs)

    return {mask for pairs in kinds.values() if pairs[1:] and are_masks(pairs[:SAMPLED]) for mask, _ in pairs}
