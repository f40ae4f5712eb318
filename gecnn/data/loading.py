"""The one loop that reads and preprocesses a table's images, for preparation, prediction and evaluation."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gecnn.data.preprocessing import Preprocessing
from gecnn.data.table import Images, RawImage
from gecnn.errors import InputError

BATCH_VALUES = 2**17


class Batch(NamedTuple):
    rows: list[int]  # of the images that could be read
    images: NDArray[Any]
    details: list[Any]  # what `inspect` returned for each
    errors: list[str]  # of the others


def load_batches(
    images: Images, preprocessing: Preprocessing, inspect: Callable[[RawImage], Any] = lambda _: None
) -> Iterator[Batch]:
    size = max(1, BATCH_VALUES // math.prod(preprocessing.shape))
    with closing(
        images.read(lambda raw: (preprocessing.apply(raw), inspect(raw)), preprocessing.read_options)
    ) as results:
        numbered = enumerate(results)
        while block := list(islice(numbered, size)):
            good = [(row, *result) for row, result in block if not isinstance(result, InputError)]
            yield Batch(
                [row for row, _, _ in good],
                np.array([image for _, image, _ in good], preprocessing.dtype).reshape(
                    -1, *preprocessing.shape
                ),
                [detail for _, _, detail in good],
                [str(result) for _, result in block if isinstance(result, InputError)],
            )
