"""Finds each image's split, class and group in the names of its folders."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from gecnn.config.experiment import Data
from gecnn.data.columns import same_classes
from gecnn.data.file_names import (
    STORAGE_WORDS,
    class_reader,
    name_groups,
    name_part,
    name_splits,
    names_hold_classes,
)
from gecnn.data.names import (
    FOLDER,
    NAME,
    NONE,
    SPLIT_WORDS,
    TEST,
    TRAIN,
    VALIDATION,
    names_group,
    plain_words,
    split_mentioned,
    split_named,
    splits_among,
)
from gecnn.data.table import some
from gecnn.data.walking import folder_of, stem_of
from gecnn.errors import InputError

Levels = dict[int, str]  # the names of a folder and those above it, by their level from 1

CLASS_WORDS = ("train", "valid")  # splits' names that are also the names of ordinary classes
UNLABELLED = re.compile(r"(?i)unlabell?ed")
NO_CLASS = re.compile(rf"{UNLABELLED.pattern}|unknown")


@dataclass(frozen=True)
class Layout:
    labels: Sequence[str]
    splits: Sequence[int]
    groups: Sequence[str]
    origins: dict[int, str]
    pattern: str  # such as SPLIT/CLASS/IMAGE


def read_layout(source: str, paths: Sequence[str], settings: Data) -> Layout:
    """A label is "" where the path gives none. A number in the settings is a level of folders."""
    folders = list(map(folder_of, paths))
    levels = {
        folder: dict(enumerate(folder.split("/") * bool(folder), 1)) for folder in dict.fromkeys(folders)
    }
    split_level, split_of = _find_splits(source, levels, settings)
    given = {folder: split_of.get(names.get(split_level, "")) for folder, names in levels.items()}
    for folder, names in levels.items():
        if (
            given[folder] == TEST
            and names.get(split_level + 1, "").casefold() == "public"
            and _has_private(levels)
        ):
            given[folder] = VALIDATION
    # Beside a training folder, one that names no split holds something else, such as images to predict.
    takes_all = TRAIN not in given.values() or settings.split is not None
    rest = {
        folder: {level: name for level, name in names.items() if level != split_level}
        for folder, names in levels.items()
        if takes_all or given[folder] is not None
    }
    split = {folder: given[folder] or TRAIN for folder in levels}
    level_of, labels = _find_labels(source, paths, levels, rest, split, settings)
    groups, group_level = _find_groups(source, paths, labels, levels, level_of, settings)
    roles = {group_level: "GROUP", split_level: "SPLIT", next(iter(level_of.values()), 0): "CLASS"}
    pattern = [roles.get(level, "*") for level in range(1, max(roles) + 1)]
    origins = {split: f"the folder {name}" for name, split in split_of.items()}
    if VALIDATION in split.values() and VALIDATION not in origins:
        origins[VALIDATION] = f"{origins[TEST]}/public"
    splits = [split[folder] for folder in folders]
    if not split_level and not settings.split and not settings.legacy:
        splits, origins = _splits_in_names(paths, labels)
    last = "IMAGE" if level_of else "IMAGE, with the class in its name"
    return Layout(labels, splits, groups, origins, "/".join([*pattern, last]))


def _has_private(levels: dict[str, Levels]) -> bool:
    return any("private" in folder.casefold().split("/") for folder in levels)


def _splits_in_names(paths: Sequence[str], labels: Sequence[str]) -> tuple[list[int], dict[int, str]]:
    """Names such as train_7.png give no splits where they repeat the classes, as `valid` may."""
    split_of = name_splits(paths)
    splits = [split_of.get(path, TRAIN) for path in paths]
    if not split_of or same_classes(list(map(str, splits)), labels):
        return [TRAIN] * len(paths), {}
    return splits, {split: f"names such as {stem_of(path)}" for path, split in split_of.items()}


def _find_labels(
    source: str,
    paths: Sequence[str],
    levels: dict[str, Levels],
    rest: dict[str, Levels],
    split: dict[str, int],
    settings: Data,
) -> tuple[dict[str, int], list[str]]:
    """The level of the class for each folder that has one, and each image's label.

    `rest` has the folders that are in use, without the level of the splits.
    """
    inside: dict[str, list[str]] = {folder: [] for folder in levels}
    for path in paths:
        inside[folder_of(path)].append(path)
    level_of, in_names = dict[str, int](), set[str]()
    read_class: Callable[[str], str] = name_part
    if settings.label not in (None, FOLDER, NAME):
        level_of = dict.fromkeys(rest, _level(source, "--label", settings.label, levels))
    for first in (
        () if level_of else sorted({split[folder] for folder in rest})
    ):  # the first split with classes
        leading = {folder: names for folder, names in rest.items() if split[folder] == first}
        files = [path for folder in leading for path in inside[folder]]
        if settings.label != NAME and (level_of := _class_levels(source, rest, leading, settings)):
            break
        if settings.label == NAME or (not settings.label and names_hold_classes(files)):
            read_class = class_reader(files)
            in_names = {read_class(path).casefold() for path in files} - {""}
            level_of = {
                folder: at
                for folder in rest.keys() - leading
                for at, name in rest[folder].items()
                if name.casefold() in in_names
            }
            break
    else:  # one class is enough to evaluate on
        last = {folder: max(names) for folder, names in rest.items() if names}
        level_of = level_of or {
            folder: at for folder, at in last.items() if _may_be_class(levels[folder][at])
        }
    label_of = {folder: levels[folder].get(level, "") for folder, level in level_of.items()}
    if not settings.legacy:
        label_of = {folder: name for folder, name in label_of.items() if not UNLABELLED.fullmatch(name)}
    # A held-out split may have in its files' names the classes that another has in its folders.
    known, earliest = in_names or {label.casefold() for label in label_of.values()}, min(split.values())
    by_name = {
        folder
        for folder in rest.keys() - label_of
        if in_names
        or (split[folder] > earliest and all(name_part(path).casefold() in known for path in inside[folder]))
    }

    def label(path: str) -> str:
        if (folder := folder_of(path)) in by_name:
            return part if (part := read_class(path)).casefold() in known else ""
        return label_of.get(folder, "")

    return level_of, list(map(label, paths))


def path_splits(
    paths: Sequence[str], labels: Sequence[str], settings: Data
) -> tuple[list[int], dict[int, str]]:
    """The splits of the images that a table lists, if their folders or names give two splits or more."""
    folders = {folder: dict(enumerate(folder.split("/"), 1)) for folder in set(map(folder_of, paths))}
    try:
        level, split_of = _find_splits("", folders, settings)
    except InputError:  # folders named like splits among others are classes here, since the table has the say
        level, split_of = 0, {}
    given = {folder: split_of.get(names.get(level, ""), TRAIN) for folder, names in folders.items()}
    if len(set(given.values())) < 2:
        return _splits_in_names(paths, labels)
    return [given[folder_of(path)] for path in paths], {
        split: f"the folder {name}" for name, split in split_of.items()
    }


def _level(source: str, option: str, value: str | None, levels: dict[str, Levels]) -> int:
    deepest = max(levels.values(), key=len)
    if value and value.isdecimal() and int(value) in deepest:
        return int(value)
    choices = [f"{level} (the folders such as {name})" for level, name in deepest.items()]
    choices.append(NONE if option == "--split" else f"{NAME} (the files' names without their numbers)")
    raise InputError(f"{source} has no level {value!r} of folders; {option} can be {some(choices, 8)}")


def _find_splits(source: str, levels: dict[str, Levels], settings: Data) -> tuple[int, dict[str, int]]:
    """The level whose folders are splits, or 0, and the split of each."""

    def names_at(level: int) -> list[str]:
        return list(dict.fromkeys(names[level] for names in levels.values() if level in names))

    if settings.split == NONE:
        return 0, {}
    if settings.split:
        number, _, held_out = settings.split.partition("=")
        names = names_at(level := _level(source, "--split", number, levels))
        splits = (
            {name: TEST if name == held_out else TRAIN for name in names} if held_out else splits_among(names)
        )
        if not splits or (held_out and held_out not in names):
            raise InputError(
                f"none of the folders {some(names)} in {source} names {held_out or 'train, val or test'}; "
                f"--split {level}=FOLDER makes one of them the test split"
            )
        return level, splits
    for level in range(1, 1 + max(map(len, levels.values()))):
        splits = splits_among(_split_folders(names := names_at(level), settings))
        others = [name for name in names if name not in splits]
        has_subfolders = any(each.get(level) in splits and level + 1 in each for each in levels.values())
        is_class = (
            others and not has_subfolders and [*map(str.casefold, splits)] in [[w] for w in CLASS_WORDS]
        )
        if not splits or is_class:
            continue
        outside = [folder for folder, each in levels.items() if each.get(level) not in splits]
        # Under CLASS/SPLIT, a class without such folders must not be taken for something else.
        parents = {each.get(level - 1) for each in levels.values() if each.get(level) in splits}
        is_doubtful = TRAIN not in splits.values() or len(parents) > 1
        is_lone = len(splits) == 1 and has_subfolders and not all(map(NO_CLASS.fullmatch, others))
        if outside and (others or parents != {None}) and (is_doubtful or is_lone):
            raise InputError(
                f"the layout of {source} is ambiguous: it has folders named like splits ({some(splits)}) "
                f"beside others ({some(filter(None, outside))}). With --split {level} the others are for "
                f"training, --split {level}=FOLDER makes one folder the test split, and with --split {NONE} "
                "no folder is a split"
            )
        return level, splits
    return 0, {}


def _split_folders(names: Sequence[str], settings: Data) -> list[str]:
    """Those that name a split and little else, or that differ from another only in the split."""
    if settings.legacy:
        return [name for name in names if split_named(name) is not None]
    rests = {
        name: tuple(word for word in plain_words(name) if word not in SPLIT_WORDS)
        for name in names
        if split_mentioned(name) is not None
    }
    kinds = Counter(rest for rest, _ in {(rest, split_mentioned(name)) for name, rest in rests.items()})
    all_differ = len({split_mentioned(name) for name in rests}) == len(names) > 1
    plain = [name for name in rests if split_named(" ".join(plain_words(name))) is not None]
    return [
        name for name, rest in rests.items() if name in plain or kinds[rest] > 1 or (all_differ and plain)
    ]


def _is_storage(names: Collection[str]) -> bool:
    """Whether folders only hold files, as `images` does, or `part_1` and `part_2` do."""
    kinds = {tuple(plain_words(name)) for name in names}
    return len(kinds) == 1 and any(word in STORAGE_WORDS or word in SPLIT_WORDS for word in kinds.pop())


def _may_be_class(name: str) -> bool:
    return not _is_storage([name]) and not NO_CLASS.fullmatch(name)


def _class_levels(
    source: str, rest: dict[str, Levels], leading: dict[str, Levels], settings: Data
) -> dict[str, int]:
    """The level of each folder's class. The `leading` folders, of one split, show what the classes are."""
    for level in sorted({level for names in leading.values() for level in names}):
        classes = dict.fromkeys(names[level] for names in leading.values() if level in names)
        if len(classes) > 1 and (settings.legacy or not _is_storage(classes)):
            break
    else:
        return {}
    if not settings.legacy:
        _check_nesting(source, list(leading.values()), level)
    found, known = {}, {name.casefold() for name in classes}
    for folder, names in rest.items():
        matching = [at for at, name in names.items() if name.casefold() in known]
        if level in names and (folder in leading or level in matching):
            found[folder] = level
        elif matching:
            found[folder] = matching[0]
        elif level in names and _may_be_class(names[level]):
            found[folder] = level  # a class that training lacks, which is refused by name later
    return found


def _check_nesting(source: str, folders: Sequence[Levels], level: int) -> None:
    """If all folders have the same subfolders and nothing else, either level could be the classes."""
    below = min((at for names in folders for at in names if at > level), default=0)
    children: dict[str, set[str]] = {}
    for names in folders:
        if level in names:
            children.setdefault(names[level], set()).add(names.get(below, ""))
    shared, *others = {frozenset(names) for names in children.values()}

    def numbered(names: Iterable[str]) -> bool:
        return all(any(map(str.isdigit, name)) for name in names)

    batches = numbered(shared) and not numbered(children)  # as in cats/2019 and cats/2020
    if below and (
        all(map(names_group, children))
        or (not others and len(shared) > 1 and "" not in shared and not batches)
    ):
        raise InputError(
            f"the layout of {source} is ambiguous: the classes could be the folders {some(children)} "
            f"(--label {level}) or their subfolders {some(sorted(shared))} (--label {below}). If the former "
            f"are splits, --split {level}=FOLDER names the test split"
        )


def _find_groups(
    source: str,
    paths: Sequence[str],
    labels: Sequence[str],
    levels: dict[str, Levels],
    class_levels: dict[str, int],
    settings: Data,
) -> tuple[Sequence[str], int]:
    """Each image's group, and the level of the folders that are groups, or 0."""
    if settings.group == NONE or settings.legacy:
        return [""] * len(paths), 0
    if settings.group == NAME:
        return list(map(name_part, paths)), 0
    level = _level(source, "--group", settings.group, levels) if settings.group else 0
    for each in range(1, 1 + max(map(len, levels.values()))):
        names = {names[each] for names in levels.values() if each in names}
        if (
            not level
            and len(names) > 1
            and each not in class_levels.values()
            and all(map(names_group, names))
        ):
            level = each
    if level:
        group_of = {folder: names.get(level, "") for folder, names in levels.items()}
        return [group_of[folder_of(path)] for path in paths], level
    return name_groups(list(map(stem_of, paths)), labels), 0
