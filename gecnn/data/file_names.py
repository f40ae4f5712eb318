"""What an image's own name says: its class, its group, or that it is a mask."""

import re
from collections import Counter
from collections.abc import Sequence

from gecnn.data.names import SPLIT_WORDS, names_group, plain_words
from gecnn.data.walking import folder_of, stem_of

STORAGE_WORDS = {"images", "image", "imgs", "img", "jpg", "jpeg", "png", "part", "batch", "shard", "chunk"}
CAMERA_WORDS = {"img", "image", "dsc", "dscn", "dscf", "pxl", "photo", "pic", "screenshot", "frame", "scan"}
MASK_FOLDERS = {"mask", "masks", "trimaps", "segmentations", "annotations", "labels", "gt", "ground_truth"}
MASK_NAME = re.compile(r"(?i)(.+?)[-_. ](?:mask|seg|segmentation|gt|superpixels)(?:[-_]?\d+)?")
GROUPED_NAME = re.compile(r"([^\W\d]+[- ]?)\d+(?=[-_. ])")
NUMBERED_NAME = re.compile(r"(.+?)[-_. (]+\d+\)?|(\D+)\d+|\d+[-_. ]+(.+)")


def find_masks(paths: Sequence[str]) -> set[str]:
    """Files named as a neighbour with `_mask` added, and those in a folder of masks named as other images."""
    named = {path: match[1] for path in paths if (match := MASK_NAME.fullmatch(stem_of(path)))}
    neighbours = {(folder_of(path), stem_of(path)) for path in paths} if named else set()
    masks = {path for path, stem in named.items() if (folder_of(path), stem) in neighbours}
    folders = {folder: folder.casefold().split("/") for folder in set(map(folder_of, paths))}
    of_masks = {folder for folder, names in folders.items() if MASK_FOLDERS & set(names)}
    # Beside `no_mask`, a folder `mask` is a class.
    if not of_masks or any(
        "mask" in name for folder in folders.keys() - of_masks for name in folders[folder][-1:]
    ):
        return masks
    stems = {stem_of(path) for path in paths if folder_of(path) not in of_masks}
    inside = [path for path in paths if folder_of(path) in of_masks]
    matched = sum(stem_of(path) in stems or named.get(path) in stems for path in inside)
    return masks | set(inside) if 2 * matched > len(inside) else masks


def name_part(path: str) -> str:
    """The file's name without its number, as `cat` is of cat.12.jpg, cat (12).jpg and 12_cat.jpg."""
    match = NUMBERED_NAME.fullmatch(stem_of(path))
    return match[match.lastindex or 0] if match else ""


def names_hold_classes(paths: Sequence[str]) -> bool:
    counts = Counter(map(name_part, paths))
    return 2 <= len(counts) <= len(paths) / 3 and all(
        part
        and not any(map(str.isdigit, part))
        and not set(plain_words(part)) <= CAMERA_WORDS | SPLIT_WORDS.keys()
        for part in counts
    )


def name_groups(paths: Sequence[str]) -> list[str]:
    """The groups that files' names start with, as person12_virus_3.jpg does."""
    starts = [GROUPED_NAME.match(stem_of(path)) for path in paths]
    kinds = set(filter(names_group, {start[1] for start in starts if start}))
    return [start[0] if start and start[1] in kinds else "" for start in starts]
