"""Turns arrays of images, in any order of axes and any usual range, into 8-bit pixels."""

import math
import statistics
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.data.archives import Array
from gecnn.data.collection import GREY_SPREAD, TEST, Survey
from gecnn.data.depth import bits_for, upper_byte
from gecnn.data.images import LARGE_PIXELS, conform_arrays
from gecnn.errors import InputError
from gecnn.network.layers import shape_text

CHANNELS = (1, 3, 4)
SLACK = 0.02  # of a range: interpolated floats overshoot it a little


@dataclass(frozen=True)
class Scale:
    low: int
    high: int

    def apply(self, block: NDArray[Any], bits: int) -> NDArray[np.uint8]:
        if self.high > 255:
            return upper_byte(block, bits)
        if self.high != 255 or block.dtype.kind == "f":
            block = np.rint((block.astype(np.float32) - self.low) * (255 / (self.high - self.low))).clip(
                0, 255
            )
        return block.astype(np.uint8)


class ImageArrays:
    folder = None

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.arrays, self.files = arrays, [str(arrays[0].path)]

    @cached_property
    def scales(self) -> list[Scale]:
        """Other splits follow the first, training, where they merely lack its negative or deep values."""
        scales = [_scale(array) for array in self.arrays]
        leads = scales[0].low < 0 or scales[0].high > 255
        return [
            scales[0] if leads and array.dtype == self.arrays[0].dtype and own.high <= scales[0].high else own
            for array, own in zip(self.arrays, scales, strict=True)
        ]

    def survey(self, splits: Sequence[int]) -> Survey:
        seen = list(zip(self.arrays, self.scales, strict=True))[: -1 if splits[-1] == TEST else None]
        height, width = (statistics.median_low(image_shape(array)[at] for array, _ in seen) for at in (0, 1))
        bits = max((bits_for(scale.high) for _, scale in seen if scale.high > 255), default=16)
        colour = any(
            np.ptp(scale.apply(block[..., :3], bits), axis=-1).max() > GREY_SPREAD
            for array, scale in seen
            if image_shape(array)[2] > 1
            for block in _blocks(array)
        )
        notes = [
            f"{array.key} is {array.dtype} of {array.shape}, read as "
            f"{shape_text(image_shape(array))} with values from {scale.low} "
            f"to {scale.high if scale.high <= 255 else 2**bits - 1:,}"
            for array, scale in zip(self.arrays, self.scales, strict=True)
        ]
        if any(image_shape(array)[2] == 4 for array in self.arrays):
            notes.append("the fourth channel is read as opacity; if it is anything else, leave it out")
        return Survey((height, width), colour, notes, bits)

    def load(self, shape: tuple[int, int, int], bits: int) -> Generator[NDArray[np.uint8], None, None]:
        for array, scale in zip(self.arrays, self.scales, strict=True):
            for block in _blocks(array):
                yield from conform_arrays(scale.apply(block, bits), shape)

    def name(self, index: int) -> str:
        for array in self.arrays:
            if index < array.shape[0]:
                break
            index -= array.shape[0]
        return f"{array.key}[{index}]"


def image_shape(array: Array) -> tuple[int, int, int]:
    """The height, width and channels, wherever the array has them."""
    match array.shape[1:]:
        case (values,) if values > 1 and math.isqrt(values) ** 2 == values:
            shape = math.isqrt(values), math.isqrt(values), 1
        case (height, width):
            shape = height, width, 1
        case (height, width, channels) if channels in CHANNELS and (
            height not in CHANNELS or height == width
        ):
            shape = height, width, channels
        case (channels, height, width) if channels in CHANNELS and (width not in CHANNELS or height == width):
            shape = height, width, channels
        case _:
            raise InputError(
                f"{array} has the shape {array.shape}, which is ambiguous or not that of images: it must be "
                "(N, height, width), with or without an axis of 1, 3 or 4 channels second or last"
            )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{array} holds {array.dtype}, not the numbers of pixels")
    if not 0 < shape[0] * shape[1] <= LARGE_PIXELS:
        raise InputError(f"{array} has the shape {array.shape}; an image has 1 to {LARGE_PIXELS:,} pixels")
    return shape


def _blocks(array: Array) -> Iterator[NDArray[Any]]:
    """As NHWC."""
    shape = image_shape(array)
    for block in array.blocks():
        channels_first = block.ndim == 4 and block.shape[1:] != shape
        yield block.transpose(0, 2, 3, 1) if channels_first else block.reshape(-1, *shape)


def _scale(array: Array) -> Scale:
    """The narrowest of the usual ranges that holds the values."""
    low, high = math.inf, -math.inf
    for block in array.blocks():
        if not np.isfinite(block).all():
            raise InputError(f"{array} holds NaN or infinite values")
        low, high = min(low, float(block.min())), max(high, float(block.max()))
        if array.dtype == np.uint8 and high > 1:
            break
    if array.dtype.kind == "f":
        slack, scales = SLACK, (Scale(0, 1), Scale(-1, 1), Scale(0, 255))
    else:
        slack, scales = 0, (Scale(0, 1), Scale(0, 255), Scale(0, 2 ** bits_for(high) - 1))
    for scale in scales:
        margin = slack * (scale.high - scale.low)
        # Standardised floats lie within a few units of 0. Taken for 0 to 255, they would all be black.
        standardised = slack and scale.high == 255 and high < 16
        if scale.low - margin <= low <= high <= scale.high + margin and not standardised:
            return scale
    raise InputError(
        f"the values of {array} run from {low:g} to {high:g}. Save them without normalisation: as floats "
        "from 0 to 1, -1 to 1 or 0 to 255, or as unsigned integers of 8 or 16 bits"
    )
