"""Reads a folder with one subfolder per class, with or without folders for the splits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gecnn.data.table import TRAIN, Collection, check_count, some, split_named
from gecnn.data.decoding import ImageFiles
from gecnn.data.images import walk
from gecnn.errors import InputError

Names = tuple[str, ...]  # of an image's folders, then its own
Entry = tuple[Names, str, int]  # with its label and split

CLASS_WORDS = ("train", "valid")  # splits' names that are also the names of ordinary classes
DATA_FILES = (".csv", ".tsv", ".npz", ".h5", ".hdf5")


def read_folder(root: Path) -> Collection:
    images: list[Names] = []
    strays: list[Names] = []
    for names, is_image in walk(root):
        (images if is_image else strays).append(names)
        check_count(root, len(images))
    try:
        entries, layout = _understand(root, images)
    except InputError as error:
        others = [root.joinpath(*names) for names in strays if names[-1].lower().endswith(DATA_FILES)]
        hint = f". If the data set is a file, name that: {some(others)}" if others else ""
        raise InputError(f"{error}{hint}") from None
    notes = [f"{root}: {len(entries):,} images, laid out as {layout}"]
    if strays:
        notes.append(f"skipped as hidden or not images: {some(map('/'.join, strays), 5)}")
    if empty := _empty_folders(root, images, layout.count("/")):
        notes.append(f"skipped as folders without images: {some(empty, 5)}")
    files = ["/".join((str(root), *names)) for names, _, _ in entries]  # a Path each would be slow
    labels, splits = [entry[1] for entry in entries], [entry[2] for entry in entries]
    return Collection(ImageFiles(files, root), labels, splits, notes)


def _understand(root: Path, images: Sequence[Names]) -> tuple[list[Entry], str]:
    if not images:
        raise InputError(f"{root} holds no images")
    depth = 0  # below the folders that only wrap the rest, as an unpacked archive's does
    while len(tops := _folders(root, images, depth)) == 1 and split_named(*tops) is None:
        if all(len(names) == depth + 2 for names in images):
            raise InputError(
                f"all images are in {root.joinpath(*images[0][:-1])}, so there is only one class; "
                "put them in one subfolder per class, or list them with their labels in a CSV"
            )
        depth += 1
    top, wrapper = root.joinpath(*images[0][:depth]), "".join(f"{name}/" for name in images[0][:depth])
    splits = {name: split for name in tops if (split := split_named(name)) is not None}
    if len(splits) == len(tops):
        if twins := [name for name in splits if list(splits.values()).count(splits[name]) > 1]:
            raise InputError(f"the layout of {top} is ambiguous: {some(twins)} are names of one split")
        entries = [entry for name in tops for entry in _classes(root, tops[name], depth + 1, splits[name])]
        return entries, f"{wrapper}SPLIT/CLASS/IMAGE"
    has_folders = any(len(names) > depth + 2 for name in splits for names in tops[name])
    if len(splits) > 1 or has_folders or any(name.casefold() not in CLASS_WORDS for name in splits):
        raise InputError(
            f"the layout of {top} is ambiguous: it has folders named like splits ({some(splits)}) beside "
            f"others ({some(name for name in tops if name not in splits)}). Its folders must be all classes, "
            "or all of train, val and test"
        )
    inner = {name: split_named(name) for name in {names[depth + 1] for names in images if names[depth + 2 :]}}
    given = {name: split for name, split in inner.items() if split is not None}
    if not given:
        _check_nesting(top, tops, depth)
        return [(names, names[depth], TRAIN) for names in images], f"{wrapper}CLASS/IMAGE"
    if outside := [names for names in images if names[depth + 1] not in given]:
        raise InputError(
            f"the layout of {top} is ambiguous: some classes have folders named like splits "
            f"({some(sorted(given))}), but {'/'.join(outside[0])} is in none"
        )
    return [(names, names[depth], given[names[depth + 1]]) for names in images], f"{wrapper}CLASS/SPLIT/IMAGE"


def _check_nesting(top: Path, tops: Mapping[str, Sequence[Names]], depth: int) -> None:
    """If all folders have the same subfolders and nothing else, either level could be the classes."""
    shared, *others = {
        frozenset(names[depth + 1] if names[depth + 2 :] else "" for names in images)
        for images in tops.values()
    }

    def numbered(names: Iterable[str]) -> bool:
        return all(any(map(str.isdigit, name)) for name in names)

    batches = numbered(shared) and not numbered(tops)  # as in cats/2019 and cats/2020
    if not others and len(shared) > 1 and "" not in shared and not batches:
        raise InputError(
            f"the layout of {top} is ambiguous: the classes could be its folders ({some(tops)}) or the "
            f"subfolders that each has ({some(sorted(shared))}). Call splits train, val and test, "
            "or list the images with their labels in a CSV"
        )


def _classes(root: Path, images: Sequence[Names], depth: int, split: int) -> list[Entry]:
    folders = _folders(root, images, depth)
    if len(folders) == 1 and all(split_named(name) == split or name == "images" for name in folders):
        return _classes(root, images, depth + 1, split)  # as in seg_train/seg_train/forest
    return [(names, names[depth], split) for names in images]


def _folders(root: Path, images: Sequence[Names], depth: int) -> dict[str, list[Names]]:
    """The images by their folder at this depth, where none may lie loose."""
    folders, loose = defaultdict(list), []
    for names in images:
        if len(names) > depth + 1:
            folders[names[depth]].append(names)
        else:
            loose.append(names[-1])
    here = root.joinpath(*images[0][:depth])
    if loose and folders:
        raise InputError(
            f"the layout of {here} is ambiguous: it has images without a class ({some(loose)}) beside "
            f"folders of images ({some(folders)}). Move them into a class's folder, or away"
        )
    if loose:
        raise InputError(
            f"{here} has no subfolders, so its images ({some(loose)}) have no class; put them in one "
            "subfolder per class, list them with their labels in a CSV, or move them away"
        )
    return folders


def _empty_folders(root: Path, images: Sequence[Names], depth: int) -> list[Path]:
    """Those that would have been classes or splits."""
    full = {root.joinpath(*names) for names in {names[:cut] for names in images for cut in range(depth + 1)}}
    parents = [folder for folder in full if len(folder.relative_to(root).parts) < depth]
    return sorted(
        child.relative_to(root)
        for parent in parents
        for child in parent.iterdir()
        if child not in full and child.is_dir() and not child.name.startswith((".", "__"))
    )
