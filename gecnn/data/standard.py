"""The standard data sets: finds or downloads their files, and prepares them once."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gecnn.config.experiment import Data
from gecnn.data.archives import in_memory
from gecnn.data.array_images import ImageArrays
from gecnn.data.cache import Places, cached, data_lock
from gecnn.data.download import DOWNLOAD_ERRORS, downloaded
from gecnn.data.formats import (
    CIFAR100_BATCHES,
    CIFAR_BATCHES,
    read_cifar,
    read_cifar100,
    read_idx,
    read_mnist,
)
from gecnn.data.names import SPLITS, TEST
from gecnn.data.origins import Origin
from gecnn.data.prepared import Labelled, Stream, write_streams
from gecnn.data.preprocessing import Preprocessing, conform, scaled
from gecnn.data.room import check_disk, check_gpu
from gecnn.data.table import DAMAGE, Say, Table
from gecnn.errors import InputError
from gecnn.storage import is_writable

VALIDATION = 10_000  # the first training images, as in the paper; a quarter of them in a smaller set
SAMPLE = Path(__file__).with_name("fashion-sample.npz")
# The two sets have files of the same names and sizes, so their first test labels tell them apart.
FIRST_LABELS = {"MNIST": [7, 2, 1, 0, 4, 1, 4, 9], "FashionMNIST": [9, 2, 1, 1, 6, 1, 4, 6]}
ORIGINS = {
    "train": Origin(True, "the official training set"),
    "validation": Origin(False, "the start of the official training set"),
    "test": Origin(True, "the official test set"),
}

Reader = Callable[[Sequence[Path]], tuple[Labelled, Labelled]]


@dataclass(frozen=True)
class Source:
    class_names: Sequence[str]
    folders: Sequence[str]  # where, below the data folder, its files may lie
    forms: Sequence[Sequence[Sequence[str]]]  # each form's files, each with the names that it may have
    read: Reader
    torchvision: str = ""
    advice: str = ""

    @property
    def download_folder(self) -> str:
        """Apart from the folders that users fill, so that a download replaces none of their files."""
        return f"{self.torchvision}-download"


def _read_sample(files: Sequence[Path]) -> tuple[Labelled, Labelled]:
    with np.load(files[0]) as arrays:
        return Labelled(arrays["x_train"], arrays["y_train"]), Labelled(arrays["x_test"], arrays["y_test"])


_IDX = [
    [f"{split}-{kind}{mark}idx{axes}-ubyte{packed}" for packed in ("", ".gz") for mark in "-."]
    for split in ("train", "t10k")
    for kind, axes in (("images", 3), ("labels", 1))
]
_CLOTHES = "T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot"
_IDX_ADVICE = f"{', '.join(names[0] for names in _IDX)} (gzipped or not)"
_CIFAR100 = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster
man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck
pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger
tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""


def _cifar(
    class_names: Sequence[str], unpacked: Sequence[str], batches: Sequence[str], read: Reader
) -> Source:
    count = len(class_names)
    archives = [f"cifar-{count}-{form}.tar.gz" for form in ("binary", "python")]
    return Source(
        class_names,
        [f"{top}{form}" for top in ("", f"cifar{count}/") for form in unpacked],
        [[[f"{batch}.bin"] for batch in batches], [[batch] for batch in batches], [archives]],
        read,
        f"CIFAR{count}",
        f"{' or '.join(archives)} from https://www.cs.toronto.edu/~kriz/cifar.html (unpacked or not)",
    )


SOURCES = {
    "fashion-sample": Source(_CLOTHES.split(", "), [str(SAMPLE.parent)], [[[SAMPLE.name]]], _read_sample),
    "mnist": Source(
        "0123456789", ["MNIST/raw", "MNIST", "mnist", "raw", ""], [_IDX], read_mnist, "MNIST", _IDX_ADVICE
    ),
    "fashion-mnist": Source(
        _CLOTHES.split(", "),
        ["FashionMNIST/raw", "FashionMNIST", "fashion-mnist", "fashion_mnist", "fashion", "raw", ""],
        [_IDX],
        read_mnist,
        "FashionMNIST",
        f"a folder fashion-mnist with {_IDX_ADVICE}",
    ),
    "cifar10": _cifar(
        ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
        ["cifar-10-batches-bin", "cifar-10-batches-py", ""],
        CIFAR_BATCHES,
        read_cifar,
    ),
    "cifar100": _cifar(
        _CIFAR100.split(), ["cifar-100-binary", "cifar-100-python", ""], CIFAR100_BATCHES, read_cifar100
    ),
}


def prepare_standard(settings: Data, places: Places, say: Say, memory: int | None) -> Path:
    name, source = settings.name, SOURCES[settings.name]
    files = find_files(source, places.data_dir) or _download(name, source, places.data_dir, say)
    stamp: list[object] = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    stamp += [settings.image_size] * bool(settings.image_size)

    def write(path: Path) -> None:
        say(f"preparing {name} from {files[0].parent}")
        splits = _read_splits(name, source, files)
        height, width, channels = splits[0].images.shape[1:]
        height, width = scaled((height, width), settings.image_size or max(height, width))
        preprocessing = Preprocessing(height=height, width=width, channels=channels)
        sizes = {key: len(split.labels) for key, split in zip(SPLITS, splits, strict=True)}
        check_gpu(settings, sizes, preprocessing, memory)
        check_disk(path.parent, sum(sizes.values()), preprocessing)
        starts = ("train", sizes["validation"]), ("train", 0), ("test", 0)
        streams = [
            Stream(
                (conform(image, preprocessing.shape) for image in images), labels, _items(*start, len(labels))
            )
            for (images, labels), start in zip(splits, starts, strict=True)
        ]
        write_streams(path, streams, preprocessing, source.class_names, ORIGINS)

    # The sample needs no data folder, so it makes none.
    folders = [places.prepared] * (bool(source.torchvision) or places.data_dir.is_dir()) + [places.spare_dir]
    return cached(name, stamp, folders, write)


def standard_test_table(name: str, data_dir: Path, say: Say) -> Table:
    source = SOURCES[name]
    files = find_files(source, data_dir) or _download(name, source, data_dir, say)
    images, labels = _read_splits(name, source, files)[TEST]
    names, count = [source.class_names[label] for label in labels], len(labels)
    arrays = ImageArrays([in_memory(files[0], "test", images)])
    return Table(arrays, _items("test", 0, count), names, [TEST] * count, [""] * count)


def _items(official: str, start: int, count: int) -> list[str]:
    """The images' places in the publisher's training or test set."""
    return [f"{official}[{index}]" for index in range(start, start + count)]


def find_files(source: Source, data_dir: Path) -> list[Path]:
    for form in source.forms:
        for folder in (data_dir / folder for folder in (*source.folders, source.download_folder)):
            found = [
                next((folder / name for name in names if (folder / name).is_file()), None) for names in form
            ]
            files = [path for path in found if path]
            if all(found) and not _is_twin(source, files[-1]):
                return files
    return []


def _is_twin(source: Source, test_labels: Path) -> bool:
    """Whether these are Fashion-MNIST's files where MNIST's are wanted, or the reverse."""
    if source.torchvision not in FIRST_LABELS:
        return False
    try:
        first = read_idx(test_labels, 1)[:8].tolist()
    except DAMAGE:  # reading the set will say so
        return False
    return first in FIRST_LABELS.values() and first != FIRST_LABELS[source.torchvision]


def _download(name: str, source: Source, data_dir: Path, say: Say) -> list[Path]:
    cause = "that folder cannot be written"
    if is_writable(data_dir):
        say(f"downloading {name} to {data_dir}")
        folder = data_dir / source.download_folder
        try:
            with data_lock(data_dir, name, re.escape(folder.name)):
                if not find_files(source, data_dir):  # another job may have held the lock
                    with downloaded(source.torchvision, folder) as temporary:
                        folder.mkdir(exist_ok=True)
                        for file in find_files(source, temporary):
                            file.replace(folder / file.name)
            if files := find_files(source, data_dir):
                return files
            cause = "the server sent other files"
        except DOWNLOAD_ERRORS as error:
            cause = str(error).strip().rpartition("\n")[2]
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
    except DAMAGE as error:
        names = ", ".join(file.name for file in files)
        remedy = (
            f"Delete {names} there, then run the command again" if source.torchvision else "Reinstall gecnn"
        )
        raise InputError(f"{name} in {files[0].parent} is damaged: {error}. {remedy}") from error
    cut = min(VALIDATION, len(train.labels) // 4)
    return [train.part(cut), train.part(0, cut), test]
