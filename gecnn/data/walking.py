"""Lists the files below a folder."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from gecnn.data.table import check_count
from gecnn.errors import InputError

Folder = tuple[str, ...]  # its names below the root

READABLE = ".png .jpg .jpeg .jpe .jfif .mpo .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .jp2 .avif .tga"
UNREADABLE = ".heic .heif .jxl .dcm"  # refused by name, since skipping them would shrink a class unnoticed
SUFFIXES = (*READABLE.split(), *UNREADABLE.split(), ".npy")
FEW_IMAGES = 10  # so many beside a data file only illustrate it
MOST_ARRAYS = 30  # more .npy files than these, or numbered ones, each hold one image
SYSTEM = ("__macosx", "__pycache__", "lost+found", "@eadir", "$recycle.bin", "system volume information")


@dataclass
class Tree:
    """Paths start at the root, and are in the order of their names."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # folders


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def walk(root: Path, depth: int = 100) -> Tree:
    """Links are followed, down to `depth` levels of folders."""
    tree = Tree(root)

    def visit(prefix: str, above: tuple[Path, ...]) -> None:
        if (real := (root / prefix).resolve()) in above or len(above) > depth:
            return
        try:
            with os.scandir(root / prefix) as listing:
                entries = sorted((entry.name, entry.is_dir()) for entry in listing)
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        if prefix and not entries:
            tree.empty.append(prefix)
        for name, is_folder in entries:
            if name.startswith(".") or name.lower() in SYSTEM:
                tree.hidden.append(prefix + name)
            elif is_folder:
                visit(f"{prefix}{name}/", (*above, real))
            else:
                (tree.images if is_image_name(name) else tree.others).append(prefix + name)
        check_count(root, len(tree.images))

    visit("", ())
    arrays = {path for path in tree.images if path.lower().endswith(".npy")}
    are_images = len(arrays) > MOST_ARRAYS or all(stem_of(path)[-1:].isdigit() for path in arrays)
    if arrays and (not are_images or len(tree.images) - len(arrays) > FEW_IMAGES):
        tree.images = [path for path in tree.images if path not in arrays]
        tree.others = sorted([*tree.others, *arrays])
    return tree


def folder_of(path: str) -> str:
    """These three take a tenth of pathlib's time, which counts with a million files."""
    return path.rpartition("/")[0]


def stem_of(path: str) -> str:
    return without_suffix(path.rpartition("/")[2])


def without_suffix(path: str) -> str:
    return path.rpartition(".")[0] if is_image_name(path) else path
