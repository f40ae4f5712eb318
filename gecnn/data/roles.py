"""Decides which of a table's columns give the labels, the splits and the groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gecnn.config.experiment import Data
from gecnn.data.columns import Column, column_named, describe_columns, find_column, same_classes
from gecnn.data.names import (
    ID_WORDS,
    NONE,
    TEST,
    TRAIN,
    names_group,
    split_mentioned,
    split_named,
    splits_among,
    words,
)
from gecnn.data.table import some
from gecnn.errors import InputError

LABEL_WORDS = {"label", "labels", "class", "classname", "classid", "category", "target", "targets"}
LEGACY_LABEL_WORDS = {"label", "labels", "class", "classname", "category", "target", "y"}
SPLIT_HEADS = {"split", "splits", "set", "subset", "partition"}
MOST_SPLIT_VALUES = 1000
FEW_ROWS = 10  # among so few, even the labels may all differ
FEWEST_GROUPS = 8  # an id with fewer values is more likely a site or a kind than a patient


@dataclass
class Roles:
    """What the columns say of each row. A role without a column is None."""

    labels: Sequence[str] | None = None
    splits: Sequence[int] | None = None
    groups: Sequence[str] | None = None
    label_columns: Sequence[Column] = ()
    origins: dict[int, str] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)  # in words
    unused: Sequence[Column] = ()
    errors: dict[int, str] = field(default_factory=dict)  # by row


def assign_roles(
    source: object, columns: Sequence[Column], settings: Data, *, needs_label: bool = True
) -> Roles:
    """`columns` are all but those of the images. Without `needs_label`, the labels come from elsewhere."""
    roles = Roles()
    label = _stated_label(source, settings.label, columns) if settings.label and needs_label else []
    group = (
        [find_column(source, "--group", settings.group, columns)]
        if settings.group not in (None, NONE) and settings.group
        else []
    )
    rest = [column for column in columns if column not in label + group]
    split, value = _split_column(source, rest, settings, is_alone=needs_label and len(columns) == 1)
    rest = [column for column in rest if column is not split]
    if needs_label and not label:
        label = _infer_label(source, rest, settings)
    if label:
        roles.label_columns = label
        roles.labels = _one_hot(label, roles.errors) if label[1:] else label[0].plain()
        roles.used.append(f"labels in {'the one-hot columns' if label[1:] else 'column'} {some(label)}")
    if split:
        roles.splits = _splits(source, split, value, roles.errors)
        roles.origins = {each: f"column {split}" if each else "the training rows" for each in {*roles.splits}}
        roles.used.append(f"splits in column {split}")
    rest = [column for column in rest if column not in label]
    if settings.group is None and not settings.legacy:
        group = _infer_group(source, rest, roles.labels)
    if group:
        roles.groups = group[0].plain()
        roles.used.append(f"groups in column {group[0]}")
    roles.unused = [column for column in rest if column not in group]
    return roles


def _stated_label(source: object, name: str, columns: Sequence[Column]) -> list[Column]:
    names = [name] if column_named(name, columns) else name.split(",")
    found = [find_column(source, "--label", each.strip(), columns) for each in names]
    if found[1:] and not all(column.binary for column in found):
        raise InputError(f"--label names several columns of {source}, so they must be one-hot: all 0 or 1")
    return found


def named_labels(columns: Sequence[Column]) -> list[Column]:
    """Those whose heading says that they are the labels, as `class_id` does and `age_category` does not."""
    exact = [column for column in columns if column.head.casefold() in LABEL_WORDS]
    named = [
        column
        for column in columns
        if set(words(column.head)) - ID_WORDS <= LABEL_WORDS & set(words(column.head)) > set()
    ]
    return named if _agree(named) else exact or named


def _agree(columns: Sequence[Column]) -> bool:
    return bool(columns) and all(same_classes(columns[0].cells, other.cells) for other in columns[1:])


def _infer_label(source: object, columns: Sequence[Column], settings: Data) -> list[Column]:
    """One column, several one-hot columns, or none."""
    repeating = [column for column in columns if column.repeats]
    if not repeating and columns and len(columns[0].cells) <= FEW_ROWS:
        repeating = list(columns)
    repeating = [
        column for column in repeating if not names_group(column.head) or len(column.values) < FEWEST_GROUPS
    ] or repeating
    varied = [column for column in repeating if len(column.values) > 1] or repeating
    named = named_labels(columns)
    has_exact = any(column.head.casefold() in LABEL_WORDS for column in named)
    binary = [column for column in repeating if column.binary]
    if binary[1:] and not has_exact and set(varied) <= set(binary):
        return binary
    if settings.legacy:
        exact = [column for column in columns if column.head.casefold() in LEGACY_LABEL_WORDS]
        named = [column for column in columns if set(words(column.head)) & LEGACY_LABEL_WORDS]
        named = named if _agree(named) else exact
    elif not named and (y := column_named("y", varied)) and not y.numeric:  # a number may be a coordinate
        named = [y]
    if not (candidates := named or varied):
        return []
    if _agree(candidates):
        return [min(candidates, key=lambda column: column.numeric)]  # names say more than numbers
    several = ", or with the names of all one-hot columns, as in --label a,b,c" * bool(binary[1:])
    raise InputError(
        f"{source} is ambiguous: the labels could be in the columns {describe_columns(candidates)}; choose "
        f"one with --label{several}"
    )


def _one_hot(columns: Sequence[Column], errors: dict[int, str]) -> list[str]:
    labels = []
    for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True)):
        flags = [column.flags.get(cell) for column, cell in zip(columns, cells, strict=True)]
        marked = [column.head for column, flag in zip(columns, flags, strict=True) if flag]
        if None in flags:
            errors[row] = (
                f"{cells[flags.index(None)]!r} in the column {columns[flags.index(None)]} is not 0 or 1"
            )
        elif len(marked) > 1:
            errors[row] = f"it marks {len(marked)} classes, and an image has one (--label chooses a column)"
        labels.append(marked[0] if marked else "")
    return labels


def _flagged_split(column: Column) -> int | None:
    """The split of the rows that a column such as `is_valid` marks."""
    rest = [
        word for word in words(column.head) if word not in ("is", "in", "use", "for", "flag", "image", "img")
    ]
    split = split_named(" ".join(rest))
    return split if split is not None and column.flags else None


def _holds_splits(column: Column, is_alone: bool, legacy: bool) -> bool:
    if set(words(column.head)) & LABEL_WORDS or len(column.values) > MOST_SPLIT_VALUES:
        return False
    splits = {cell: split for cell in column.values if (split := split_named(cell)) is not None}
    # Most cells are enough: a misspelt one must not put the test images in training.
    if 2 * sum(cell in splits for cell in column.cells) > len(column.cells):
        return not is_alone or len(splits) > 1  # alone, `train` or `valid` is a class
    if legacy or (is_alone and words(column.head)[:1] != ["is"]):
        return False
    head = set(words(column.head))
    is_named = bool(head & SPLIT_HEADS or head >= {"train", "test"}) and len(column.values) > 1
    return is_named or len(set(splits.values())) > 1 or _flagged_split(column) is not None


def _split_column(
    source: object, columns: Sequence[Column], settings: Data, is_alone: bool
) -> tuple[Column | None, str | None]:
    """With it comes the value that marks the test rows, if the settings give COLUMN=VALUE."""
    if settings.split == NONE:
        return None, None
    if settings.split:
        name, mark, value = (
            (settings.split, "", "")
            if column_named(settings.split, columns)
            else settings.split.partition("=")
        )
        return find_column(source, "--split", name, columns), value if mark else None
    found = [column for column in columns if _holds_splits(column, is_alone, settings.legacy)]
    if found[1:] and not _agree(found) and not settings.legacy:
        raise InputError(
            f"{source} is ambiguous: the splits could be in the columns {describe_columns(found)}; choose "
            f"one with --split, or --split {NONE}"
        )
    if found and _flagged_split(found[0]) not in (None, TRAIN):
        marked = sum(found[0].flags.get(cell, False) for cell in found[0].cells)
        if 2 * marked > len(found[0].cells):  # `valid` may also mean that a row is correct
            raise InputError(
                f"{source} is ambiguous: the column {found[0]} marks most rows. With --split {found[0]} they "
                f"are held out, and with --split {NONE} it is ignored"
            )
    return found[0] if found else None, None


def _splits(source: object, column: Column, value: str | None, errors: dict[int, str]) -> list[int]:
    if value is not None:
        if value not in (cells := column.plain()):
            raise InputError(
                f"the column {column} of {source} has no {value!r}, only {some(sorted(set(cells)), 8)}"
            )
        return [TEST if cell == value else TRAIN for cell in cells]
    if (flagged := _flagged_split(column)) is not None:
        marks = {True: flagged, False: TEST if flagged == TRAIN else TRAIN}
        split_of = {cell: marks[flag] for cell, flag in column.flags.items()}
    else:
        split_of = splits_among(sorted(cell for cell in column.values if split_mentioned(cell) is not None))
    if not split_of:
        raise InputError(
            f"the column {column} of {source} holds {some(sorted(column.values), 5)}, and not train, val or "
            f"test. --split {column.name}=VALUE makes the rows with that value the test split, and --split "
            f"{NONE} ignores it"
        )
    for row, cell in enumerate(column.cells):
        if cell not in split_of:
            errors[row] = f"the split {cell!r} is not train, val or test"
    return [split_of.get(cell, TRAIN) for cell in column.cells]


def _infer_group(source: object, columns: Sequence[Column], labels: Sequence[str] | None) -> list[Column]:
    """A column named like `patient_id`. Of several, the coarsest, if it keeps the others together."""

    def follows(cells: Sequence[str], other: Sequence[str]) -> bool:
        return len(set(zip(cells, other, strict=True))) == len(set(other))

    possible = [
        column for column in columns if column.repeats and not (labels and follows(column.cells, labels))
    ]
    named = [column for column in possible if names_group(column.head)]

    def gives_away_labels(column: Column) -> bool:
        is_shared = bool(column.head) and 2 * len(column.values) <= len(column.cells)
        return is_shared and len(set(labels or ())) > 1 and follows(labels or (), column.cells)

    ids = [
        column
        for column in possible
        if len(column.values) >= FEWEST_GROUPS
        and (words(column.head)[-1:] == ["id"] or gives_away_labels(column))
    ]
    if named:
        coarsest = min(named, key=lambda column: len(column.values))
        if all(follows(coarsest.cells, other.cells) for other in named):
            return [coarsest]
    elif not ids:
        return []
    raise InputError(
        f"{source} is ambiguous: images that share a value of {describe_columns(named or ids)} may have to "
        f"stay in one split. Name such a column with --group, or add --group {NONE}"
    )
