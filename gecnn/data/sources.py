"""The standard data sets: finds or downloads their files, and prepares them once."""

import hashlib
import os
import socket
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from gecnn.data.formats import CIFAR_BATCHES, read_cifar, read_mnist
from gecnn.data.prepared import Labelled, write_prepared
from gecnn.errors import InputError, suggest
from gecnn.experiment import Data
from gecnn.storage import is_writable

VALIDATION = 10_000  # the first training images, as in the paper; a quarter of them in a smaller set
NETWORK_SECONDS = 5  # a compute node's firewall often drops packets without an answer
SAMPLE = Path(__file__).with_name("fashion-sample.npz")


@dataclass(frozen=True)
class Source:
    class_names: Sequence[str]
    folders: Sequence[str]  # where, below the data folder, its files may lie
    forms: Sequence[Sequence[Sequence[str]]]  # each form's files, each with the names that it may have
    read: Callable[[Sequence[Path]], tuple[Labelled, Labelled]]
    torchvision: str = ""
    advice: str = ""


def _read_sample(files: Sequence[Path]) -> tuple[Labelled, Labelled]:
    with np.load(files[0]) as arrays:
        return Labelled(arrays["x_train"], arrays["y_train"]), Labelled(arrays["x_test"], arrays["y_test"])


_IDX = [
    [f"{split}-{kind}{mark}idx{axes}-ubyte{packed}" for packed in ("", ".gz") for mark in "-."]
    for split in ("train", "t10k")
    for kind, axes in (("images", 3), ("labels", 1))
]
_CLOTHES = "T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot"

SOURCES = {
    "fashion-sample": Source(_CLOTHES.split(", "), [str(SAMPLE.parent)], [[[SAMPLE.name]]], _read_sample),
    "mnist": Source(
        "0123456789",
        ["MNIST/raw", "MNIST", "mnist", "raw", ""],
        [_IDX],
        read_mnist,
        "MNIST",
        f"{', '.join(names[0] for names in _IDX)} (gzipped or not)",
    ),
    "cifar10": Source(
        ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
        [
            f"{top}{form}"
            for top in ("", "cifar10/")
            for form in ("cifar-10-batches-bin", "cifar-10-batches-py", "")
        ],
        [
            [[f"{batch}.bin"] for batch in CIFAR_BATCHES],
            [[batch] for batch in CIFAR_BATCHES],
            [["cifar-10-binary.tar.gz", "cifar-10-python.tar.gz"]],
        ],
        read_cifar,
        "CIFAR10",
        "cifar-10-binary.tar.gz or cifar-10-python.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html "
        "(unpacked or not)",
    ),
}


def data_folder(setting: str | None) -> Path:
    return Path(setting or os.environ.get("GECNN_DATA") or "data").expanduser().absolute()


def prepare(settings: Data, data_dir: Path, spare_dir: Path, say: Callable[[str], None]) -> Path:
    """The prepared file of a data set. It is kept in `data_dir` or, if that is read-only, in `spare_dir`."""
    name = settings.name
    if not (source := SOURCES.get(name)):
        raise InputError(f"the data set {name!r} is not one of {', '.join(SOURCES)}{suggest(name, SOURCES)}")
    files = find_files(source, data_dir) or _download(name, source, data_dir, say)
    stamp = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    filename = f"{name}-{hashlib.sha256(repr(stamp).encode()).hexdigest()[:16]}.safetensors"
    # The sample needs no data folder, so it makes none.
    folders = [data_dir / "prepared"] * (bool(source.torchvision) or data_dir.is_dir()) + [
        spare_dir.absolute()
    ]
    folder = next((place for place in folders if (place / filename).exists() or is_writable(place)), None)
    if folder is None:
        raise InputError(f"neither {data_dir} nor {spare_dir} can be written; choose another --data-dir")
    if not (folder / filename).exists():
        with FileLock(folder / f"{name}.lock", fallback_to_soft=False):
            if not (folder / filename).exists():
                say(f"preparing {name} from {files[0].parent}")
                write_prepared(folder / filename, _read_splits(name, source, files), source.class_names)
    return folder / filename


def find_files(source: Source, data_dir: Path) -> list[Path]:
    for form in source.forms:
        for folder in (data_dir / folder for folder in source.folders):
            found = [
                next((folder / name for name in names if (folder / name).is_file()), None) for names in form
            ]
            if all(found):
                return [path for path in found if path]
    return []


def _download(name: str, source: Source, data_dir: Path, say: Callable[[str], None]) -> list[Path]:
    cause = "that folder cannot be written"
    if is_writable(data_dir):
        say(f"downloading {name} to {data_dir}")
        from torchvision import datasets

        usual = socket.getdefaulttimeout()
        socket.setdefaulttimeout(NETWORK_SECONDS)
        try:
            with FileLock(data_dir / f"{name}.lock", fallback_to_soft=False):
                getattr(datasets, source.torchvision)(data_dir, download=True)
            return find_files(source, data_dir)
        except (OSError, RuntimeError) as error:
            cause = str(error).strip().splitlines()[-1]
        finally:
            socket.setdefaulttimeout(usual)
    raise InputError(
        f"{name} is not in {data_dir}, and it could not be downloaded ({cause}). Put {source.advice} there, "
        f"name another folder with --data-dir, or run `gecnn data {name}` on a node with a network"
    )


def _read_splits(name: str, source: Source, files: Sequence[Path]) -> list[Labelled]:
    try:
        train, test = source.read(files)
        for images, labels in train, test:
            if len(images) != len(labels) or len(images) < 4:
                raise ValueError(f"{len(images):,} images come with {len(labels):,} labels")
            if images.shape[1:] != train.images.shape[1:]:
                raise ValueError("the training and test images differ in size")
            if not 0 <= labels.min() <= labels.max() < len(source.class_names):
                raise ValueError(f"its labels are not all from 0 to {len(source.class_names) - 1}")
    except (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{name} in {files[0].parent} is damaged: {error}. Delete it and fetch it again"
        ) from error
    cut = min(VALIDATION, len(train.labels) // 4)
    return [train.part(cut), train.part(0, cut), test]
