"""Reduces deeper values to 8 bits by their usual ranges, where no scaling was fitted to such values.

That is so for a model that was trained on 8-bit images, and for searches and exports of gecnn 0.2.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gecnn.data.archives import Array
from gecnn.errors import InputError

SLACK = 0.02  # of a range: interpolated floats overshoot it a little


class Range(NamedTuple):
    low: int
    high: int

    def holds(self, low: float, high: float, slack: float = SLACK) -> bool:
        margin = slack * (self.high - self.low)
        return self.low - margin <= float(low) <= float(high) <= self.high + margin

    def to_eight_bits(self, values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
        if self.high > 255:
            values = np.minimum(values.astype(np.uint16) >> (bits - 8), 255)
        elif self.high != 255 or values.dtype.kind == "f":
            values = np.rint((values.astype(np.float32) - self.low) * (255 / (self.high - self.low)))
            values = values.clip(0, 255)
        return values.astype(np.uint8, copy=False)


UNIT, SIGNED_UNIT, BYTE, WORD = Range(0, 1), Range(-1, 1), Range(0, 255), Range(0, 65_535)


def bits_for(brightest: float) -> int:
    """Cameras and scanners often fill only 10, 12 or 14 bits of 16."""
    return next((bits for bits in (8, 10, 12, 14) if brightest < 2**bits), 16)


def file_to_eight_bits(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    usual = UNIT if values.dtype.kind == "f" else WORD
    if not usual.holds(values.min(), values.max(), slack=0):
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, and beside 8-bit training images "
            f"they must be within 0 to {usual.high}"
        )
    return usual.to_eight_bits(values, bits)


def array_ranges(arrays: Sequence[Array]) -> list[Range]:
    """Later arrays follow the first where they merely lack its negative or deep values."""
    first, *others = map(_array_range, arrays)
    leads = first.low < 0 or first.high > 255
    return [first] + [
        first if leads and array.dtype == arrays[0].dtype and own.high <= first.high else own
        for array, own in zip(arrays[1:], others, strict=True)
    ]


def _array_range(array: Array) -> Range:
    """The narrowest of the usual ranges that holds the values."""
    low, high = math.inf, -math.inf
    for block in array.blocks():
        if not np.isfinite(block).all():
            raise InputError(f"{array} holds NaN or infinite values")
        low, high = min(low, float(block.min())), max(high, float(block.max()))
        if array.dtype == np.uint8 and high > 1:
            break
    if array.dtype.kind == "f":
        # Standardised floats lie within a few units of 0. Taken for 0 to 255, they would all be black.
        slack, ranges = SLACK, [UNIT, SIGNED_UNIT] + [BYTE] * (high >= 16)
    else:
        slack, ranges = 0, [UNIT, BYTE, Range(0, 2 ** bits_for(high) - 1)]
    if usual := next((each for each in ranges if each.holds(low, high, slack)), None):
        return usual
    raise InputError(
        f"the values of {array} run from {low:g} to {high:g}, so their scale is unknown. Beside 8-bit "
        "training images, they must be floats from 0 to 1, -1 to 1 or 0 to 255, or unsigned integers of 8 "
        "or 16 bits"
    )
