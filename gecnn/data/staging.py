"""Holds decoded images in a temporary file, since their splits are known only once all have been read."""

import hashlib
import math
import os
import time
from array import array
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Data
from gecnn.data.duplicates import thumbnails
from gecnn.data.loading import BATCH_VALUES, load_batches
from gecnn.data.preprocessing import Preprocessing, is_eight_bit
from gecnn.data.table import MAX_ERRORS, RawImage, Say, Table, skip_invalid
from gecnn.errors import InputError

PROGRESS_SECONDS = 3
DIGEST_BYTES = 16


class Staged:
    """The readable images of a table. Row i here is row `rows[i]` there."""

    def __init__(
        self, table: Table, preprocessing: Preprocessing, settings: Data, file: IO[bytes], say: Say
    ) -> None:
        self.preprocessing, self.file = preprocessing, file
        self.rows = array("q")
        self.eight_bit: list[bool] = []
        key, digests, small, errors = str(settings.seed).encode(), bytearray(), bytearray(), list[str]()

        def digest(values: NDArray[Any]) -> bytes:
            return hashlib.blake2b(values.tobytes(), digest_size=DIGEST_BYTES, key=key).digest()

        def inspect(raw: RawImage) -> tuple[bool, bytes]:
            """Floats are known by their raw values, since their scaling depends on the draw of the splits."""
            if is_eight_bit(raw) or preprocessing.dtype == "uint8":
                return is_eight_bit(raw) and not raw.reduced, b""
            return False, digest(np.asarray(raw.pixels, np.float64))

        file.truncate(file.seek(0))
        total, begun = len(table.items), (told := time.monotonic())
        for batch in load_batches(table.images, preprocessing, inspect):
            errors += batch.errors
            if len(errors) >= MAX_ERRORS and not settings.skip_invalid:
                break
            if batch.rows:
                file.write(batch.images.data)
                self.rows.extend(batch.rows)
                self.eight_bit += [eight_bit for eight_bit, _ in batch.details]
                digests += b"".join(
                    raw or digest(image) for image, (_, raw) in zip(batch.images, batch.details, strict=True)
                )
                small += thumbnails(batch.images).tobytes()
            if time.monotonic() - told > PROGRESS_SECONDS or len(self.rows) + len(errors) == total:
                told, done = time.monotonic(), len(self.rows) + len(errors)
                say(f"read {done:,}/{total:,} images ({done / total:.0%}) in {told - begun:.0f} s")
        self.notes = skip_invalid(errors, settings)
        if not self.rows:
            raise InputError(f"no image of {settings.name} can be read: {errors[0]}")
        file.flush()
        self.digests = np.frombuffer(digests, f"S{DIGEST_BYTES}")
        self._thumbnails = np.frombuffer(small, np.int16).reshape(len(self.rows), -1)

    def pop_thumbnails(self) -> NDArray[np.int16]:
        """They are needed once, and take more memory than all else."""
        found, self._thumbnails = self._thumbnails, self._thumbnails[:0].copy()
        return found

    def load(self, rows: NDArray[Any]) -> NDArray[Any]:
        shape, dtype = self.preprocessing.shape, np.dtype(self.preprocessing.dtype)
        size, descriptor = math.prod(shape) * dtype.itemsize, self.file.fileno()
        content = b"".join([os.pread(descriptor, size, row * size) for row in rows.tolist()])
        return np.frombuffer(content, dtype).reshape(-1, *shape)

    def blocks(self, rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
        step = max(1, BATCH_VALUES // math.prod(self.preprocessing.shape))
        return (self.load(rows[start : start + step]) for start in range(0, len(rows), step))
