"""What an image's own name says: its class, its split or its group."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache

from gecnn.data.names import SPLIT_WORDS, TRAIN, names_group, plain_words, splits_among
from gecnn.data.walking import folder_of, stem_of

STORAGE_WORDS = {"images", "image", "imgs", "img", "jpg", "jpeg", "png", "part", "batch", "shard", "chunk"}
CAMERA_WORDS = {"img", "image", "dsc", "dscn", "dscf", "pxl", "photo", "pic", "screenshot", "frame", "scan"}
NUMBERED_WORD = re.compile(r"([^\W\d_]+(?:[-_ ]?(?:id|ID))?)[-_ ]?\d+")
NUMBERED_NAME = re.compile(r"(.+?)[-_. (]+\d+\)?|(\D+)\d+|\d+[-_. ]*(.+)")
SEPARATOR = re.compile(r"[-_. ()]+")
SPLIT_PREFIX = re.compile(rf"(?i)^({'|'.join(SPLIT_WORDS)})[-_. ](?=\D)")


def name_part(path: str) -> str:
    """The file's name without its number, as `cat` is of cat.12.jpg, cat (12).jpg and 12_cat.jpg."""
    match = NUMBERED_NAME.fullmatch(stem_of(path))
    return match[match.lastindex or 0] if match else ""


def class_reader(paths: Sequence[str]) -> Callable[[str], str]:
    """What gives the class in names such as these: cat.12, img_12_cat, cat_9f3e, class7_12 or 12_7."""
    has_splits = bool(name_splits(paths))

    def stem(path: str) -> str:
        return SPLIT_PREFIX.sub("", stem_of(path), 1) if has_splits else stem_of(path)

    def without_number(path: str) -> str:
        return name_part(stem(path))

    def plain_parts(path: str) -> str:
        return "_".join(part for part in SEPARATOR.split(stem(path)) if part and not _has_digits(part))

    for read in without_number, plain_parts:
        classes = set(map(read, paths))
        if len(classes) > 1 and all(classes) and not any(map(_has_digits, classes)):
            return read
    if 2 * len(set(map(name_part, paths))) > len(paths) > 4 * len(set(map(_last_part, paths))):
        return _last_part
    return name_part


def _last_part(path: str) -> str:
    return SEPARATOR.split(stem_of(path))[-1]


def _has_digits(text: str) -> bool:
    return any(map(str.isdigit, text))


def names_hold_classes(paths: Sequence[str]) -> bool:
    classes = set(map(class_reader(paths), paths))
    return 2 <= len(classes) <= len(paths) / 3 and not any(
        _has_digits(name) or set(plain_words(name)) <= CAMERA_WORDS | SPLIT_WORDS.keys() for name in classes
    )


def name_splits(paths: Sequence[str]) -> dict[str, int]:
    """The split of each path, if all names start with one, as train_7.png and test_7.png do."""
    starts = {}
    for path in paths:
        starts[path] = start = SEPARATOR.split(stem_of(path))[0].rstrip("0123456789")
        if start.casefold() not in SPLIT_WORDS:
            return {}
    split_of = splits_among(set(starts.values()))
    return {path: split_of[start] for path, start in starts.items()} if {*split_of.values()} > {TRAIN} else {}


def name_groups(paths: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The groups in paths such as person12_virus_3.jpg and patient7/a.png, unless they are the classes."""
    is_group = cache(names_group)
    shared = len(folder_of(os.path.commonprefix(list(paths))))  # noqa: RUF071, as folder_of cuts it

    def group(path: str) -> str:
        found = (each[0] for each in NUMBERED_WORD.finditer(path, shared) if is_group(each[1]))
        return next((name for name in found if name != stem_of(path)), "")  # case7.png only has a number

    groups = list(map(group, paths))
    are_classes = len(set(zip(groups, labels, strict=True))) == len(set(labels))
    return [""] * len(paths) if are_classes else groups
