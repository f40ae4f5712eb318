"""Draws the splits that are missing, and keeps copies and groups in one split.

All follows from the images' seeded digests, and nothing from their names or order, so every form of a data
set gives the same splits.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.config.recipes import FEW_FOR_FOLDS
from gecnn.data.classes import Classes
from gecnn.data.folds import assign_folds
from gecnn.data.names import SPLITS, TEST, TRAIN, VALIDATION
from gecnn.data.origins import Origin
from gecnn.data.table import Table, printable, some
from gecnn.errors import InputError

Numbers = NDArray[np.int64]

SHARE = 0.15  # of each class's training images, for each missing split
MOST = 10_000  # images in such a split, give or take the rounding
DROPPED = -1


@dataclass(frozen=True)
class Assignment:
    rows: list[Numbers]  # of each split, in their stored order
    origins: dict[str, Origin]
    notes: list[str]
    folds: list[int]  # of the training and then the validation images, or none


def expected_sizes(given: Sequence[int]) -> dict[str, int]:
    """Before the images are known."""
    counts = np.bincount(given, minlength=len(SPLITS))
    made = np.where(counts == 0, int(min(SHARE * counts[TRAIN], MOST)), 0)
    counts[TRAIN] -= made.sum()
    return dict(zip(SPLITS, (counts + made).tolist(), strict=True))


def assign_splits(
    settings: Data, table: Table, classes: Classes, pictures: Numbers, near: Numbers
) -> Assignment:
    """`pictures` numbers the distinct images in a seeded order. `near` pairs those that are near copies."""
    labels, splits = classes.labels, np.array(table.splits)
    copies = _near_copies(pictures, near, labels)
    units = _with_groups(copies, table.groups)
    mixed = _highest(copies, labels) != -_highest(copies, -labels)
    notes = list(_describe_copies(pictures, copies, mixed, table.items))
    for numbers, cause in (
        (pictures, "identical to"),
        (copies, "near copies of"),
        (units, "in one group with"),
    ):
        notes += _drop_leaks(numbers, cause, splits, table.items, settings.keep_splits)
    if settings.keep_splits:
        splits = np.array(table.splits)
    missing = [split for split in (VALIDATION, TEST) if split not in splits]
    if has_groups := units is not copies:
        notes.append(f"each of the {len(set(table.groups) - {''}):,} groups stays in one split")
        _draw_groups(missing, splits, units, labels)
    else:
        _draw_images(missing, splits, copies, labels, mixed)
    notes += _check_classes(settings, splits, classes, len(np.unique(units)), has_groups)
    origins = {
        name: Origin(
            split not in missing, printable(table.origins.get(TRAIN if split in missing else split, ""))
        )
        for split, name in enumerate(SPLITS)
    }
    if missing:
        drawn = " and ".join(SPLITS[split] for split in missing)
        notes.append(
            f"drawn from every class of the training images, with data.seed {settings.seed}: {drawn}"
        )
    members = (np.flatnonzero(splits == split) for split in range(len(SPLITS)))
    rows = [_mix(each, pictures, labels) for each in members]
    pool = np.concatenate(rows[:TEST])
    has_folds = VALIDATION in missing and len(rows[VALIDATION]) < FEW_FOR_FOLDS
    return Assignment(rows, origins, notes, assign_folds(units[pool], labels[pool]) if has_folds else [])


def _merged(numbers: Numbers, pairs: Numbers) -> Numbers:
    """The numbers, with each set that the pairs connect replaced by its least."""
    from scipy.sparse import coo_array  # slow to import, and most data sets have no pairs
    from scipy.sparse.csgraph import connected_components

    size = numbers.max() + 1
    _, components = connected_components(
        coo_array((np.ones(len(pairs)), pairs.T), (size, size)), directed=False
    )
    return -_highest(components, -np.arange(size))[numbers]


def _near_copies(pictures: Numbers, pairs: Numbers, labels: Numbers) -> Numbers:
    """What most of a class looks like is no copy of one picture."""
    if not len(pairs):
        return pictures
    merged, distinct = _merged(pictures, pairs), np.unique(pictures, return_index=True)[1]
    kinds = merged * (labels.max() + 1) + labels
    _, kind_of, sizes = np.unique(kinds[distinct], return_inverse=True, return_counts=True)
    is_typical = 2 * sizes[kind_of] > np.maximum(np.bincount(labels[distinct])[labels[distinct]], 2)
    return np.where(np.isin(merged, merged[distinct[is_typical]]), pictures, merged)


def _with_groups(copies: Numbers, groups: Sequence[str]) -> Numbers:
    first: dict[str, int] = {}
    pairs = [
        (first[group], row)
        for row, group in enumerate(groups)
        if group and first.setdefault(group, row) != row
    ]
    return _merged(copies, copies[np.array(pairs)]) if pairs else copies


def _highest(numbers: Numbers, values: Numbers) -> Numbers:
    """For each row, the highest value among the rows with its number."""
    highest = np.full(numbers.max() + 1, values.min())
    np.maximum.at(highest, numbers, values)
    return highest[numbers]


def _drop_leaks(
    numbers: Numbers, cause: str, splits: Numbers, items: Sequence[str], keep: bool
) -> Iterator[str]:
    """An image leaves its given split if one with the same number is in a later split."""
    leaks = (splits != DROPPED) & (splits < _highest(numbers, splits))
    for split, later in (TRAIN, "validation or test"), (VALIDATION, "test"):
        if (chosen := leaks & (splits == split)).any():
            count = f"{chosen.sum():,} ({_example(numbers, chosen, items)})"
            action = (
                f"kept in {SPLITS[split]} by data.keep_splits, though"
                if keep
                else f"dropped from {SPLITS[split]} as"
            )
            yield f"{action} {cause} {later} images: {count}"
    splits[leaks] = DROPPED


def _by_class(rows: Numbers, labels: Numbers, *keys: NDArray[Any]) -> list[Numbers]:
    """Each class's part of the rows, sorted by the keys, of which the last counts most."""
    ordered = rows[np.lexsort([key[rows] for key in (*keys, labels)])]
    return np.split(ordered, np.flatnonzero(np.diff(labels[ordered])) + 1)


def _draw_images(
    missing: Sequence[int], splits: Numbers, copies: Numbers, labels: Numbers, mixed: NDArray[np.bool_]
) -> None:
    """Move distinct pictures, each with all its copies, from training to the missing splits."""
    pool = np.flatnonzero(splits == TRAIN)
    pool = pool[np.argsort(labels[pool])]
    firsts = pool[np.unique(copies[pool], return_index=True)[1]]
    share, counts = min(SHARE, MOST / max(1, len(firsts))), np.bincount(copies)[copies]
    # A picture with two labels cannot judge a network, and one with many copies would outweigh its class.
    class_sizes = np.bincount(labels[pool], minlength=labels.max() + 1)[labels]
    unfit = mixed | (counts > np.maximum(1, share * class_sizes / 2))
    destination = np.full(len(copies), TRAIN)
    for members in _by_class(firsts, labels, copies, unfit):
        count = max(1, round(share * len(members)))
        for turn, split in enumerate(missing):
            destination[copies[members[:-1][turn * count : (turn + 1) * count]]] = split
    splits[pool] = destination[copies[pool]]


def _draw_groups(missing: Sequence[int], splits: Numbers, units: Numbers, labels: Numbers) -> None:
    """Take each group, in the seeded order, that brings a split's classes nearer to their shares."""
    pool = np.flatnonzero(splits == TRAIN)
    groups: dict[int, Counter[int]] = {}
    for unit, label in sorted(zip(units[pool].tolist(), labels[pool].tolist(), strict=True)):
        groups.setdefault(unit, Counter())[label] += 1
    sizes, share = Counter(labels[pool].tolist()), min(SHARE, MOST / max(1, len(pool)))
    left, destination = sizes.copy(), np.full(len(units), TRAIN)

    def take(unit: int, split: int, taken: Counter[int]) -> None:
        if all(count < left[label] for label, count in groups[unit].items()):  # every class stays in training
            left.subtract(groups[unit])
            taken.update(groups.pop(unit))
            destination[unit] = split

    def fits(counts: Counter[int], taken: Counter[int]) -> bool:
        return all(taken[label] + count <= share * sizes[label] for label, count in counts.items())

    def lowers_error(counts: Counter[int], taken: Counter[int]) -> bool:
        """The sum, over the classes, of the squared shortfall over the class's size."""
        return (
            sum(
                n * (2 * (share - taken[label] / sizes[label]) - n / sizes[label])
                for label, n in counts.items()
            )
            > 0
        )

    for split in missing:
        taken = Counter[int]()
        for is_wanted in fits, lowers_error:
            for unit in list(groups):
                if is_wanted(groups[unit], taken):
                    take(unit, split, taken)
        for unit in sorted(groups, key=lambda unit: groups[unit].total()):  # for a class of only large groups
            if not all(taken[label] for label in groups[unit]):
                take(unit, split, taken)
    splits[pool] = destination[units[pool]]


def _mix(rows: Numbers, pictures: Numbers, labels: Numbers) -> Numbers:
    """A seeded order in which every beginning has the classes in proportion."""
    parts = _by_class(rows, labels, pictures)
    ordered = np.concatenate(parts)
    places = np.concatenate([np.arange(len(part)) / len(part) for part in parts])
    return ordered[np.lexsort((pictures[ordered], places))]


def _check_classes(
    settings: Data, splits: Numbers, classes: Classes, distinct: int, has_groups: bool
) -> Iterator[str]:
    for split, title in enumerate(SPLITS):
        absent = [
            repr(classes.names[at]) for at in np.setdiff1d(classes.labels, classes.labels[splits == split])
        ]
        if absent and split == TRAIN:
            raise InputError(
                f"{settings.name} has no training images of the class {some(absent)} but copies of "
                f"validation or test images{', or images in their groups' * has_groups}; --set "
                "data.keep_splits=true keeps them"
            )
        if len(absent) == len(classes.names):
            kind, remedy = (
                ("groups", ", and --group none ignores the groups") if has_groups else ("images", "")
            )
            raise InputError(
                f"{settings.name} has too few {kind} for a {title} split: {distinct:,} distinct ones in the "
                f"classes {some(absent)}. A class needs three to be in every split{remedy}"
            )
        if absent:
            yield f"the {title} split has no images of the class {some(absent)}"


def _example(numbers: Numbers, chosen: NDArray[np.bool_], items: Sequence[str]) -> str:
    return some(items[row] for row in np.flatnonzero(numbers == numbers[chosen.argmax()]).tolist())


def _describe_copies(
    pictures: Numbers, copies: Numbers, mixed: NDArray[np.bool_], items: Sequence[str]
) -> Iterator[str]:
    if repeats := len(pictures) - len(np.unique(pictures)):
        example = _example(pictures, np.bincount(pictures)[pictures] > 1, items)
        yield f"duplicates: {repeats:,}, each kept in one split only; these are identical: {example}"
    if (is_near := copies != pictures).any():
        example = _example(copies, is_near, items)
        yield f"near copies: {is_near.sum():,}, each kept in one split with its original, such as {example}"
    if mixed.any():
        yield f"copies with different labels: {mixed.sum():,}, such as {_example(copies, mixed, items)}"
