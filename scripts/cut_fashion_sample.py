"""Cuts gecnn/data/fashion-sample.npz from Debian's package dataset-fashion-mnist.

usage: python scripts/cut_fashion_sample.py [/usr/share/datasets/fashion-mnist]
"""

import sys
from pathlib import Path

import numpy as np

from gecnn.data.formats import read_mnist
from gecnn.data.sources import SAMPLE

TRAIN, TEST = 4000, 1000  # the first images of each official split


def main(folder: str = "/usr/share/datasets/fashion-mnist") -> None:
    names = [
        f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
    ]
    train, test = read_mnist([Path(folder, name) for name in names])
    (x_train, y_train), (x_test, y_test) = train.part(0, TRAIN), test.part(0, TEST)
    np.savez_compressed(SAMPLE, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)


if __name__ == "__main__":
    main(*sys.argv[1:])
