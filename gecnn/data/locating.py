"""Finds the image files that the cells of a table name, with or without folder and extension."""

import filecmp
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from gecnn.data.masks import names_masks
from gecnn.data.names import TRAIN, plain_words, split_mentioned
from gecnn.data.table import some
from gecnn.data.walking import Tree, folder_of, is_image_name, stem_of, walk, without_suffix
from gecnn.errors import InputError

SEARCH_DEPTH = 5  # levels of folders below a table
TABLE_FOLDERS = {"annotations", "meta", "metadata", "labels", "lists", "splits", "csv", "tables"}
SAMPLED = 50  # cells that show where the paths start


class Locator:
    """Looks at the place that a path states, and failing that, searches below a root folder."""

    def __init__(self, root: Path, tree: Tree | None = None) -> None:
        self.root, self._tree = root, tree

    @classmethod
    def around(cls, table: Path) -> "Locator":
        """A table in a folder such as `annotations` has its images beside that folder."""
        is_apart = TABLE_FOLDERS & set(plain_words(table.parent.name))
        return cls(table.parent.parent if is_apart else table.parent)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in (self._tree or walk(self.root, SEARCH_DEPTH)).images:
            found.setdefault(_key(stem_of(path)), []).append(path)
        return found

    def matches(self, cell: str) -> list[str]:
        """The paths below the root that end in the cell."""
        name = _normal(cell.replace("\\", "/").removeprefix("./"))
        found = self._by_stem.get(_key(stem_of(name)), [])
        if is_image_name(name):
            # A table that was written on Windows or macOS need not have the files' letter case.
            found = [path for path in found if f"/{_normal(path)}".casefold().endswith(f"/{name.casefold()}")]
            return [path for path in found if _normal(path).endswith(name)] or found
        found = [
            path
            for path in found
            if f"/{_normal(folder_of(path))}".endswith(f"/{folder_of(name)}".rstrip("/"))
        ]
        return [path for path in found if _normal(stem_of(path)) == stem_of(name)] or found

    def locate(
        self, table: Path, cells: Sequence[str], hints: Callable[[int], tuple[int, list[str]]], home: Path
    ) -> list[str]:
        """Each cell's file, or "". Paths start at `home`, unless none of them does.

        `hints` gives a row's split and other cells, which may name the folder of its image.
        """
        names = [os.path.expanduser(cell.replace("\\", "/")) for cell in cells]  # noqa: PTH111
        sample = names[:: 1 + len(names) // SAMPLED]
        if any(_existing(home, name) for name in sample):
            return [_existing(home, name) for name in names]
        if not any(map(self.matches, sample)):
            for base in Path.cwd(), home.parent:
                if any(_existing(base, name) for name in sample):
                    return [_existing(base, name) for name in names]
            # The paths may be those of another machine, so their starts are dropped.
            for cut in range(1, max(name.count("/") for name in sample) + 1):
                if any(self.matches(name.split("/", cut)[-1]) for name in sample):
                    names = [name.split("/", cut)[-1] for name in names]
                    break
        found = [self.matches(name) for name in names]
        hits = Counter(folder_of(path) for paths in found for path in paths)
        inside = os.path.relpath(table.parent, self.root) + "/"
        compared: set[tuple[str, ...]] = set()

        def rank(path: str, split: int, others: list[str]) -> tuple[bool, bool, bool, int]:
            folders = folder_of(path).split("/")
            splits = {split_mentioned(name) for name in folders} - {None} or {TRAIN}
            is_mask = any(map(names_masks, folders))
            return not is_mask, path.startswith(inside), split in splits, len({*folders} & {*others})

        def choose(row: int, paths: Sequence[str]) -> str:
            if paths[1:]:
                ranks = [rank(path, *hints(row)) for path in paths]
                paths = [path for path, each in zip(paths, ranks, strict=True) if each == max(ranks)]
                paths = [path for path in paths if hits[folder_of(path)] >= len(cells)] or paths
            if paths[1:] and (folders := tuple(map(folder_of, paths))) not in compared:
                if not all(
                    filecmp.cmp(self.root / paths[0], self.root / path, shallow=False) for path in paths[1:]
                ):
                    raise InputError(
                        f"{table} is ambiguous: {without_suffix(Path(paths[0]).name)} could be "
                        f"{some(paths)}; name the images' folder with --set data.image_dir=FOLDER"
                    )
                compared.add(folders)
            return f"{self.root}/{paths[0]}" if paths else ""

        return [choose(row, paths) for row, paths in enumerate(found)]


def _normal(name: str) -> str:
    """macOS spells accents in file names with other code points than people type."""
    return unicodedata.normalize("NFC", name)


def _key(stem: str) -> str:
    """The id 7 may be the file 0007.jpg."""
    return stem.lstrip("0") or "0" if stem.isdecimal() else _normal(stem).casefold()


def _existing(base: Path, name: str) -> str:
    for spelling in dict.fromkeys((name, _normal(name), unicodedata.normalize("NFD", name))):
        if os.path.isfile(file := os.path.join(base, spelling)):  # noqa: PTH113, PTH118
            return os.path.normpath(file if ".." not in spelling else os.path.realpath(file))
    return ""
