"""Finds the segmentation masks among a folder's images."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gecnn.data.decoding import ImageFiles
from gecnn.data.file_names import STORAGE_WORDS
from gecnn.data.names import words
from gecnn.data.table import RawImage, ReadOptions
from gecnn.data.walking import folder_of, stem_of

MASK_WORDS = {
    *("mask", "masks", "seg", "segmentation", "segmentations", "trimap", "trimaps", "superpixels"),
    *("annotation", "annotations", "label", "labels", "gt", "groundtruth", "ground", "truth"),
}
MENTION = re.compile("|".join(sorted(MASK_WORDS)))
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
    of_masks = {folder for folder in folders if _holds_masks(folder, folders)}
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


def _holds_masks(folder: str, folders: set[str]) -> bool:
    """True of `masks`, of `cat_masks` beside `cat`, and of `lung masks` beside `images`."""
    names = folder.split("/")
    for level, name in enumerate(names):
        if names_masks(name):
            above = "".join(f"{each}/" for each in names[:level])
            beside = {each.removeprefix(above).split("/")[0] for each in folders if each.startswith(above)}
            if any("mask" in each.casefold() and _rest(each) for each in beside) and not _rest(name):
                return False  # beside `no_mask`, it is a class
            plain = {_rest(each) for each in beside if each and not names_masks(each)}
            if not _rest(name) or plain & {(), _rest(name)}:
                return True
    return False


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
