"""Reads the images in arrays, whatever the order of their axes."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.data.archives import Array
from gecnn.data.depth import BYTE, array_ranges
from gecnn.data.images import LARGE_PIXELS
from gecnn.data.table import RawImage, ReadOptions, Shape, T
from gecnn.errors import InputError
from gecnn.network.layers import shape_text

SEAM = 1.5  # how much the steps between an image's rows differ from those within a row, at least


@dataclass(frozen=True)
class ImageArrays:
    arrays: Sequence[Array]
    rows: Sequence[int] | None = None  # counted through all arrays; None for all
    named_pixels: bool = False  # whether a table's header says that the values are pixels
    folder = None

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(str(array.path) for array in self.arrays))

    def select(self, rows: Sequence[int]) -> "ImageArrays":
        rows = rows if self.rows is None else [self.rows[row] for row in rows]
        return ImageArrays(self.arrays, rows, self.named_pixels)

    def read(
        self, convert: Callable[[RawImage], T], options: ReadOptions
    ) -> Generator[T | InputError, None, None]:
        ends = np.cumsum([array.shape[0] for array in self.arrays])
        wanted = np.zeros(ends[-1], bool)
        wanted[slice(None) if self.rows is None else np.array(self.rows, int)] = True
        shapes = [image_shape(array, options.array_shape) for array in self.arrays]
        # Only gecnn 0.2 stretched each uint8 array of zeros and ones by itself.
        reduces = options.bits and not (options.stacks and all(a.dtype == np.uint8 for a in self.arrays))
        ranges = array_ranges(self.arrays) if reduces else [BYTE] * len(self.arrays)
        for array, shape, usual, chosen in zip(
            self.arrays, shapes, ranges, np.split(wanted, ends), strict=False
        ):
            for row, pixels in _chosen_images(array, shape, chosen, options.array_shape):
                if reduces and options.bits:
                    pixels = usual.to_eight_bits(pixels, options.bits)
                elif pixels.dtype == bool:
                    pixels = pixels * np.uint8(255)
                try:
                    yield convert(RawImage(pixels, pixels.shape[:2], usual.high != 255))
                except ValueError as error:
                    yield InputError(f"cannot read image {row} of {array}: {error}")

    def infer_shape(self) -> Shape | None:
        """The shape of the image or signal in a flat row, judged by the first array. None without any."""
        if len((array := self.arrays[0]).shape) != 2:
            return None
        length = array.shape[1]
        if (side := math.isqrt(length // 3)) > 7 and 3 * side * side == length:
            raise InputError(
                f"{array} has rows of {length:,} values, which could be colour images or signals; add --set "
                f"data.shape={side}x{side}x3, data.shape=3x{side}x{side} or data.shape=1x{length}"
            )
        side = math.isqrt(length)
        if side * side == length and (self.named_pixels or _is_folded(next(array.blocks()), side)):
            return side, side
        if self.named_pixels:
            raise InputError(
                f"{array} has rows of {length:,} pixels, which is not a square; add --set "
                "data.shape=HEIGHTxWIDTH"
            )
        return 1, length


def _is_folded(rows: NDArray[Any], side: int) -> bool:
    """Whether flat rows hold square images. Their rows end in a seam, and resemble the next one."""
    if side < 3 or rows.dtype.kind not in "biuf":
        return False
    values = np.nan_to_num(rows.astype(np.float64))
    steps = np.abs(np.diff(values)).mean(0)
    seams, within = np.median(steps[side - 1 :: side]), np.median(steps[side // 2 :: side])
    below, aside = (np.abs(values[:, lag:] - values[:, :-lag]).mean() for lag in (side, side // 2))
    if max(seams, within) > SEAM * min(seams, within) and below < aside:
        return True
    is_smooth = SEAM * steps.mean() < aside
    return rows.dtype in (np.uint8, bool) and not is_smooth  # bytes without the course of a signal


def image_shape(array: Array, stated: Shape | None) -> Shape:
    """Three axes for one image, of which the shorter of the first and the last has the channels."""
    shape = array.shape[1:]
    if len(shape) == 1:
        shape = stated or (1, *shape)
        if math.prod(shape) != array.shape[1]:
            raise InputError(
                f"{array} has rows of {array.shape[1]:,} values, which are not of {shape_text(shape)}; "
                "add --set data.shape=HEIGHTxWIDTH or data.shape=HEIGHTxWIDTHxCHANNELS"
            )
    if len(shape) == 2:
        shape = (*shape, 1)
    if len(shape) != 3:
        raise InputError(
            f"{array} has the shape {array.shape}, which is not that of images: it must be (N, height, "
            "width), with or without an axis of channels second or last"
        )
    if shape[0] == shape[2] > 1 and shape != stated and shape not in ((3, 3, 3), (4, 4, 4)):
        raise InputError(
            f"{array} has the shape {array.shape}, which is ambiguous: the channels could be second or last. "
            f"To take the last, add --set data.shape={'x'.join(map(str, shape))}"
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{array} holds {array.dtype}, not the numbers of pixels")
    if not 0 < math.prod(shape) <= 4 * LARGE_PIXELS:
        raise InputError(
            f"{array} has the shape {array.shape}; an image has 1 to {4 * LARGE_PIXELS:,} values"
        )
    return shape


def _chosen_images(
    array: Array, shape: Shape, chosen: NDArray[np.bool_], stated: Shape | None
) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each with its row, as height by width by channels."""
    # A stated height, width and channels settle an array with more bands than rows.
    is_stated = len(array.shape) == 4 and stated and stated[0] not in (1, 3)
    is_first = shape != stated if is_stated and sorted(shape) == sorted(stated or ()) else shape[0] < shape[2]
    start = 0
    for block in array.blocks() if chosen.any() else ():
        images = block.reshape(-1, *shape)
        if is_first:
            images = images.transpose(0, 2, 3, 1)
        for row in np.flatnonzero(chosen[start : start + len(block)]).tolist():
            yield start + row, images[row]
        start += len(block)
