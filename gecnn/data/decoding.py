"""Decodes many image files in parallel, in their order and in bounded memory."""

import os
import statistics
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gecnn.data.collection import GREY_SPREAD, TEST, Survey
from gecnn.data.images import inspect_image, load_image
from gecnn.errors import InputError
from gecnn.network.layers import shape_text

T = TypeVar("T")

SURVEYED = 1000  # images, evenly spread, that settle the size and the channels
THUMBNAIL = 32
BATCH = 8  # files in a thread's task
MAX_THREADS = 16
SMALL_BYTES = 16_384  # a smaller file costs more in Python than in its decoder
MAX_FAULTS = 10  # unreadable files that one message names


@dataclass(frozen=True)
class ImageFiles:
    files: Sequence[str]
    folder: Path

    def survey(self, splits: Sequence[int]) -> Survey:
        files = [file for file, split in zip(self.files, splits, strict=True) if split != TEST]
        count = min(len(files), SURVEYED)
        sample = [files[place * len(files) // count] for place in range(count)]
        sizes, thumbnails, depths = zip(
            *_each(sample, lambda path: inspect_image(path, THUMBNAIL)), strict=True
        )
        height, width = (statistics.median_low(lengths) for lengths in zip(*sizes, strict=True))
        notes, bits = [], max(depths) or 16
        if not np.max(thumbnails):
            raise InputError(f"the images in {self.folder} are all black")
        if bits < 16:
            notes.append(f"the 16-bit files use {bits} bits, so {2**bits - 1:,} is white")
        if len(set(sizes)) > 1:
            least, most = (shape_text(pick(sizes, key=sum)) for pick in (min, max))
            notes.append(f"the images differ in size, from {least} to {most}, and are stretched to one")
        return Survey((height, width), bool(np.ptp(thumbnails, axis=-1).max() > GREY_SPREAD), notes, bits)

    def load(self, shape: tuple[int, int, int], bits: int) -> Generator[NDArray[np.uint8], None, None]:
        return _each(self.files, lambda path: load_image(path, shape, bits))

    def name(self, index: int) -> str:
        return os.path.relpath(self.files[index], self.folder)


def suited_threads(files: Sequence[str] | Sequence[Path]) -> int:
    """Threads, since an MPI rank may not fork. Pillow releases the GIL while it decodes and resizes.

    On small files they would mostly wait for the GIL, and two take longer than one.
    """
    sizes = [path.stat().st_size for file in files[:: 1 + len(files) // 32] if (path := Path(file)).is_file()]
    return min(len(os.sched_getaffinity(0)), MAX_THREADS if sum(sizes) > SMALL_BYTES * len(sizes) else 1)


def _each(files: Sequence[str], read: Callable[[Path], T]) -> Generator[T, None, None]:
    """Reading goes on after a fault, so that a user need not find the bad files one run at a time."""

    def attempt(file: str) -> T | InputError:
        try:
            return read(Path(file))
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds the image

    threads, faults = suited_threads(files), []
    pool = ThreadPoolExecutor(threads)

    def results() -> Iterator[T | InputError]:
        pending: deque[Future[list[T | InputError]]] = deque()
        for start in range(0, len(files), BATCH):
            pending.append(pool.submit(list, map(attempt, files[start : start + BATCH])))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()

    try:
        for result in results():
            if isinstance(result, InputError):
                faults.append(str(result))
                if len(faults) == MAX_FAULTS:
                    break
            elif not faults:
                yield result
    finally:
        pool.shutdown(cancel_futures=True)
    if faults:
        raise InputError(f"{'; '.join(faults)}. Mend or remove {'them' if faults[1:] else 'it'}")
