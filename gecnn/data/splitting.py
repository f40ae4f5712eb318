"""Makes the splits that are missing, and keeps identical images on one side.

All follows from the images' seeded digests, and nothing from their names or order, so every form of a data
set gives the same splits.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.data.classes import Classes
from gecnn.data.table import TEST, TRAIN, VALIDATION, some
from gecnn.data.prepared import SPLITS
from gecnn.errors import InputError

Numbers = NDArray[np.int64]

SHARE = 0.15  # of each class's training images, for each missing split
MOST = 10_000  # images in such a split, give or take the rounding
DROPPED = -1


def expected_sizes(given: Sequence[int]) -> dict[str, int]:
    """Before the images are known."""
    counts = np.bincount(given, minlength=len(SPLITS))
    made = np.where(counts == 0, int(min(SHARE * counts[TRAIN], MOST)), 0)
    counts[TRAIN] -= made.sum()
    return dict(zip(SPLITS, (counts + made).tolist(), strict=True))


def arrange(
    settings: Data, digests: NDArray[Any], classes: Classes, given: Sequence[int], name: Callable[[int], str]
) -> tuple[list[Numbers], list[str]]:
    """The images of each split, in their stored order, and what a user should know of it."""
    pictures = np.unique(digests, return_inverse=True)[1]  # copies share a number, in a seeded order
    labels, splits = classes.labels, np.array(given)
    mixed = _highest(pictures, labels) != -_highest(pictures, -labels)
    leaks = splits < _highest(pictures, splits)
    notes = list(_copies(pictures, mixed, leaks, splits, name))
    splits[leaks] = DROPPED
    missing = [split for split in (VALIDATION, TEST) if split not in splits]
    _hold_out(missing, splits, pictures, labels, mixed)
    notes.append(_origin(missing, settings.seed))
    for split, title in enumerate(SPLITS):
        absent = [repr(classes.names[at]) for at in np.setdiff1d(labels, labels[splits == split])]
        if absent and split == TRAIN:
            raise InputError(
                f"{settings.name} has no training images of the class {some(absent)} but copies of "
                "validation or test images"
            )
        if len(absent) == len(classes.names):
            raise InputError(
                f"{settings.name} has too few images for a {title} split: {pictures.max() + 1:,} "
                f"distinct ones in the classes {some(absent)}. A class needs three to be in every split"
            )
        if absent:
            notes.append(f"the {title} split has no images of the class {some(absent)}")
    members = (np.flatnonzero(splits == split) for split in range(len(SPLITS)))
    return [_mix(indices, pictures, labels) for indices in members], notes


def _highest(pictures: Numbers, values: Numbers) -> Numbers:
    """For each image, the highest value among its copies."""
    highest = np.full(len(pictures), values.min())
    np.maximum.at(highest, pictures, values)
    return highest[pictures]


def _by_class(indices: Numbers, labels: Numbers, *keys: NDArray[Any]) -> list[Numbers]:
    """Each class's part of the indices, sorted by the keys, of which the last counts most."""
    ordered = indices[np.lexsort([key[indices] for key in (*keys, labels)])]
    return np.split(ordered, np.flatnonzero(np.diff(labels[ordered])) + 1)


def _hold_out(
    missing: Sequence[int], splits: Numbers, pictures: Numbers, labels: Numbers, mixed: NDArray[np.bool_]
) -> None:
    """Move distinct pictures, each with all its copies, from training to the missing splits."""
    pool = np.flatnonzero(splits == TRAIN)
    pool = pool[np.argsort(labels[pool])]
    firsts = pool[np.unique(pictures[pool], return_index=True)[1]]
    share, copies = min(SHARE, MOST / max(1, len(firsts))), np.bincount(pictures)[pictures]
    # A picture with two labels cannot judge a network, and one with many copies would outweigh its class.
    class_sizes = np.bincount(labels[pool], minlength=labels.max() + 1)[labels]
    unfit = mixed | (copies > np.maximum(1, share * class_sizes / 2))
    destination = np.full(len(pictures), TRAIN)
    for members in _by_class(firsts, labels, pictures, unfit):
        count = max(1, round(share * len(members)))
        for turn, split in enumerate(missing):
            destination[pictures[members[:-1][turn * count : (turn + 1) * count]]] = split
    splits[pool] = destination[pictures[pool]]


def _mix(indices: Numbers, pictures: Numbers, labels: Numbers) -> Numbers:
    """A seeded order in which every beginning has the classes in proportion."""
    groups = _by_class(indices, labels, pictures)
    ordered = np.concatenate(groups)
    places = np.concatenate([np.arange(len(group)) / len(group) for group in groups])
    return ordered[np.lexsort((pictures[ordered], places))]


def _origin(missing: Sequence[int], seed: int) -> str:
    if not missing:
        return "all three splits are as given"
    made = " and ".join(SPLITS[split] for split in missing)
    kept = "".join(f"; {SPLITS[split]} is as given" for split in (VALIDATION, TEST) if split not in missing)
    return f"made by a stratified draw from the training images, with data.seed {seed}: {made}{kept}"


def _copies(
    pictures: Numbers,
    mixed: NDArray[np.bool_],
    leaks: NDArray[np.bool_],
    splits: Numbers,
    name: Callable[[int], str],
) -> Iterator[str]:
    def example(chosen: NDArray[np.bool_]) -> str:
        return some(map(name, np.flatnonzero(pictures == pictures[chosen.argmax()]).tolist()))

    if repeats := len(pictures) - pictures.max() - 1:
        copied = np.bincount(pictures)[pictures] > 1
        yield f"duplicates: {repeats:,}, each kept in one split only; these are identical: {example(copied)}"
    for split, later in (TRAIN, "validation or test"), (VALIDATION, "test"):
        if (dropped := leaks & (splits == split)).any():
            count = f"{dropped.sum():,} ({example(dropped)})"
            yield f"dropped from {SPLITS[split]} as identical to {later} images: {count}"
    if mixed.any():
        yield f"identical images with different labels: {mixed.sum():,}, such as {example(mixed)}"
