"""Reads the publishers' own formats: MNIST's idx files and CIFAR's batches."""

import gzip
import math
import pickletools
import struct
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gecnn.data.prepared import Labelled

CIFAR_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
CIFAR100_BATCHES = ("train", "test")
CIFAR_PIXELS = 3 * 32 * 32


def read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    start = 4 + 4 * axes
    if content[:4] != bytes([0, 0, 8, axes]) or len(content) < start:
        raise ValueError(f"{path.name} is not an idx file of {'images' if axes > 1 else 'labels'}")
    shape = struct.unpack(f">{axes}I", content[4:start])
    if len(content) - start != math.prod(shape):
        raise ValueError(f"{path.name} holds {len(content) - start:,} values, not {math.prod(shape):,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def read_mnist(files: Sequence[Path]) -> tuple[Labelled, Labelled]:
    """From the training images and labels, then the test's."""
    train, test = (Labelled(read_idx(files[at], 3)[..., None], read_idx(files[at + 1], 1)) for at in (0, 2))
    return train, test


def read_cifar(files: Sequence[Path]) -> tuple[Labelled, Labelled]:
    """From the six batches in order, or from the one archive that holds them."""
    batches = [_cifar_batch(*batch, 1, b"labels") for batch in _contents(files, CIFAR_BATCHES)]
    sizes = [len(batch.labels) for batch in batches]
    if min(sizes) < max(sizes):
        raise ValueError(f"{CIFAR_BATCHES[sizes.index(min(sizes))]} has fewer images than the other batches")
    images, labels = zip(*batches[:-1], strict=True)
    return Labelled(np.concatenate(images), np.concatenate(labels)), batches[-1]


def read_cifar100(files: Sequence[Path]) -> tuple[Labelled, Labelled]:
    """A binary record has its coarse label before the fine one."""
    train, test = (_cifar_batch(*batch, 2, b"fine_labels") for batch in _contents(files, CIFAR100_BATCHES))
    return train, test


def _contents(files: Sequence[Path], names: Sequence[str]) -> list[tuple[Path, bytes]]:
    if len(files) > 1:
        return [(path, path.read_bytes()) for path in files]
    with tarfile.open(files[0]) as archive:
        members = ((Path(member.name), archive.extractfile(member)) for member in archive)
        found = {path.stem: (path, file.read()) for path, file in members if file and path.stem in names}
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"{files[0].name} lacks {missing[0]}")
    return [found[name] for name in names]


def _cifar_batch(path: Path, content: bytes, label_bytes: int, label_key: bytes) -> Labelled:
    try:
        if path.suffix == ".bin":
            records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + CIFAR_PIXELS)
            pixels, labels = records[:, label_bytes:], records[:, label_bytes - 1]
        else:
            pixels, labels = _scan_pickle(content, label_key)
    except ValueError as error:
        raise ValueError(f"{path.name} is cut short, or is not a CIFAR batch") from error
    return Labelled(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels)


def _scan_pickle(content: bytes, label_key: bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Pick the pixels and labels from a pickle's constants. Unpickling could run any code in the file."""
    constants = [
        code.name == "NEWTRUE" if code.name in ("NEWTRUE", "NEWFALSE") else value
        for code, value, _ in pickletools.genops(content)
        if any(kind in code.name for kind in ("INT", "STRING", "UNICODE", "BYTE", "NEWTRUE", "NEWFALSE"))
    ]
    texts = {
        place: value.encode("latin-1") if isinstance(value, str) else bytes(value)
        for place, value in enumerate(constants)
        if isinstance(value, str | bytes | bytearray)
    }
    longest = max(texts, key=lambda place: len(texts[place]))
    fortran = next((value for value in constants[longest::-1] if isinstance(value, bool)), False)
    pixels = np.frombuffer(texts[longest], np.uint8).reshape(-1, CIFAR_PIXELS, order="F" if fortran else "C")
    key = list(texts)[list(texts.values()).index(label_key)]
    labels = [value for value in constants[key:] if type(value) is int][: len(pixels)]
    return pixels, np.array(labels).reshape(len(pixels))
