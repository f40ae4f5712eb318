"""Decodes many image files in parallel, in their order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gecnn.data.images import read_image
from gecnn.data.table import RawImage, ReadOptions, T
from gecnn.errors import InputError

BATCH = 8  # files in a thread's task
MAX_THREADS = 16
SMALL_BYTES = 16_384  # a smaller file costs more in Python than in its decoder


@dataclass(frozen=True)
class ImageFiles:
    files: Sequence[str]
    folder: Path | None = None

    def select(self, rows: Sequence[int]) -> "ImageFiles":
        return ImageFiles([self.files[row] for row in rows], self.folder)

    def read(
        self, convert: Callable[[RawImage], T], options: ReadOptions
    ) -> Generator[T | InputError, None, None]:
        def attempt(file: str) -> T | InputError:
            try:
                return read_image(file, convert, options)
            except InputError as error:
                return InputError(str(error))  # without the traceback, which holds the image

        if (threads := _thread_count(self.files)) == 1:
            yield from map(attempt, self.files)
            return
        pool, pending = ThreadPoolExecutor(threads), deque[Future[list[T | InputError]]]()
        try:
            for start in range(0, len(self.files), BATCH):
                pending.append(pool.submit(list, map(attempt, self.files[start : start + BATCH])))
                if len(pending) > 2 * threads:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _thread_count(files: Sequence[str]) -> int:
    """Threads, since an MPI rank may not fork. Pillow releases the GIL while it decodes and resizes.

    On small files they would mostly wait for the GIL, and two take longer than one.
    """
    sizes = [os.path.getsize(file) for file in files[:: 1 + len(files) // 32] if os.path.isfile(file)]  # noqa: PTH113, PTH202
    return min(len(os.sched_getaffinity(0)), MAX_THREADS if sum(sizes) > SMALL_BYTES * len(sizes) else 1)
