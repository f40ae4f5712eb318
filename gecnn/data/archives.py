"""Lists the arrays of an .npz, .npy or HDF5 file, and reads them a block at a time. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gecnn.data.table import DAMAGE
from gecnn.errors import InputError

BLOCK_BYTES = 2**22
MAX_BYTES = 2**38  # of an array, unpacked
MAX_WHOLE_BYTES = 2**31  # of one that must be read at once


@dataclass(frozen=True)
class Array:
    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[["Array", int], Iterator[NDArray[Any]]]  # so many rows at a time
    prefix: str = ""  # the split that the name of its file gives

    def __str__(self) -> str:
        return f"{self.key} in {self.path}"

    def blocks(self) -> Iterator[NDArray[Any]]:
        self.check_bytes(MAX_BYTES)
        with _reading(self.path):
            row = math.prod(self.shape[1:]) * self.dtype.itemsize
            yield from self.read(self, max(1, BLOCK_BYTES // max(1, row)))

    def check_bytes(self, limit: int) -> None:
        if math.prod(self.shape) * self.dtype.itemsize > limit:
            raise InputError(f"{self} is larger, unpacked, than the limit of {limit >> 30} GiB")


def list_npz(path: Path) -> list[Array]:
    arrays = []
    with _reading(path), zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                shape, _, dtype = _npy_header(member)
            arrays.append(Array(path, name.removesuffix(".npy"), shape, dtype, _read_npy))
    return arrays


def list_npy(path: Path) -> list[Array]:
    with _reading(path), path.open("rb") as file:
        shape, _, dtype = _npy_header(file)
    return [Array(path, path.stem, shape, dtype, _read_npy)]


def in_memory(path: Path, key: str, values: NDArray[Any]) -> Array:
    return Array(
        path,
        key,
        values.shape,
        values.dtype,
        lambda _, rows: (values[at : at + rows] for at in range(0, len(values), rows)),
    )


def list_hdf5(path: Path) -> list[Array]:
    import h5py

    arrays = []

    def note(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            arrays.append(Array(path, key, item.shape or (), item.dtype, _read_hdf5))

    with _reading(path), _open_hdf5(path) as file:
        file.visititems(note)
    return arrays


def _open_hdf5(path: Path) -> Any:
    import h5py  # slow to import, and a trainer needs none of it

    return h5py.File(path, "r", locking=False)  # many cluster file systems have no locks


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, RuntimeError) as error:
        raise InputError(f"cannot read {path}, which is damaged or of another format: {error}") from error


def _npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
    return read(member)


@contextmanager
def _open_npy(array: Array) -> Iterator[IO[bytes]]:
    if array.path.suffix.lower() == ".npy":
        with array.path.open("rb") as file:
            yield file
    else:
        with zipfile.ZipFile(array.path) as archive, archive.open(f"{array.key}.npy") as member:
            yield member


def _read_npy(array: Array, rows: int) -> Iterator[NDArray[Any]]:
    if array.dtype.hasobject:
        raise InputError(
            f"{array} holds Python objects, which only unpickling could read; save it as a plain array, "
            "such as labels.astype(str), with images of one size"
        )
    with _open_npy(array) as member:
        _, by_columns, _ = _npy_header(member)

        def take(shape: tuple[int, ...]) -> NDArray[Any]:
            return np.frombuffer(member.read(math.prod(shape) * array.dtype.itemsize), array.dtype).reshape(
                shape
            )

        if by_columns:  # each image is spread over the whole file
            array.check_bytes(MAX_WHOLE_BYTES)
            whole = take(array.shape[::-1]).T
        for start in range(0, array.shape[0], rows):
            count = min(rows, array.shape[0] - start)
            yield whole[start : start + count] if by_columns else take((count, *array.shape[1:]))


def _read_hdf5(array: Array, rows: int) -> Iterator[NDArray[Any]]:
    with _open_hdf5(array.path) as file:
        dataset = file[array.key]
        if dataset.chunks:  # a block that ended inside chunks would have them unpacked again and again
            chunk = dataset.chunks[0]
            if chunk * math.prod(array.shape[1:]) * array.dtype.itemsize <= 64 * BLOCK_BYTES:
                rows = max(chunk, rows - rows % chunk)
        for start in range(0, array.shape[0], rows):
            yield dataset[start : start + rows]
