"""Small labelled pictures, written out as users have them."""

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from gecnn.config.experiment import Data
from gecnn.data.images import read_image
from gecnn.data.names import SPLITS
from gecnn.data.prepared import read_header, read_items
from gecnn.data.preprocessing import Preprocessing
from gecnn.data.sources import prepare

NAMES = ("bird", "cat", "dog")
COLOUR = np.random.default_rng(0).integers(256, size=(60, 8, 6, 3), dtype="u1")
GREY = COLOUR[..., 0]
NUMBERS = np.arange(60) % 3
LABELS = [NAMES[number] for number in NUMBERS]
GIVEN = ["train"] * 36 + ["val"] * 12 + ["test"] * 12


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def load_image(path, shape):
    preprocessing = Preprocessing(height=shape[0], width=shape[1], channels=shape[2])
    return read_image(str(path), preprocessing.apply, preprocessing.read_options)


def smooth(count, side=24, seed=0):
    """Photo-like colour pictures, with a bright band whose place is the class: the number modulo 3."""
    coarse = np.random.default_rng(seed).integers(130, size=(count, 6, 6, 3), dtype="u1")
    images = np.array(
        [Image.fromarray(each).resize((side, side), Image.Resampling.BILINEAR) for each in coarse]
    )
    for kind in range(3):
        images[kind::3, kind * side // 5 : (kind + 1) * side // 5] += 120
    return images


def write_folder(root, pattern="{label}/{number}.png", images=COLOUR, labels=LABELS, splits=GIVEN):
    """The paths below the root."""
    names = [
        pattern.format(label=label, number=number, split=splits[number % len(splits)])
        for number, label in enumerate(labels)
    ]
    for name, image in zip(names, images, strict=True):
        save(root / name, image)
    return names


class Prepared:
    """What `prepare` makes of a source, and what it says."""

    def __init__(self, source, memory=None, data_dir=None, **settings):
        lines, data_dir = [], data_dir or source.parent / "store"
        self.path = prepare(
            Data(name=str(source), **settings), data_dir, data_dir / "spare", lines.append, memory
        )
        self.said, self.header, self.arrays = "\n".join(lines), read_header(self.path), load_file(self.path)

    def pairs(self, *splits):
        names = self.header.class_names
        return sorted(
            (image.tobytes(), names[label])
            for split in splits or SPLITS
            for image, label in zip(
                self.arrays[f"{split}_images"], self.arrays[f"{split}_labels"], strict=True
            )
        )

    def where(self):
        """Each item's split."""
        return {item: split for split in SPLITS for item in read_items(self.path, split)}

    def counts(self, split):
        return np.bincount(self.arrays[f"{split}_labels"], minlength=self.header.classes).tolist()

    def has_the_given_splits(self, labels=LABELS):
        cuts = slice(36), slice(36, 48), slice(48, 60)
        return [self.pairs(split) for split in SPLITS] == [pairs(COLOUR[cut], labels[cut]) for cut in cuts]


def pairs(images=COLOUR, labels=LABELS):
    return sorted((image.tobytes(), str(label)) for image, label in zip(images, labels, strict=True))
