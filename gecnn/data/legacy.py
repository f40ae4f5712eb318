"""The preprocessing of gecnn 0.2, with which its stored searches continue (`data.legacy`)."""

from collections.abc import Sequence

import numpy as np

from gecnn.config.experiment import Data
from gecnn.data.array_images import ImageArrays
from gecnn.data.depth import array_ranges, bits_for
from gecnn.data.fitting import DEFAULT_SIDE, Sample, has_colour, robust_range, typical_size
from gecnn.data.names import TEST
from gecnn.data.preprocessing import Preprocessing, scaled
from gecnn.data.table import Shape, Table
from gecnn.errors import InputError
from gecnn.network.layers import shape_text

FEWEST_LEVELS, SHORTEST_SIDE = 16, 4  # with less, the images were as good as lost


def legacy_preprocessing(
    table: Table, samples: Sequence[Sample], array_shape: Shape | None, settings: Data
) -> Preprocessing:
    """At the default size. Refuses the data whose pixels that version read wrongly."""

    def refuse(reason: str) -> InputError:
        return InputError(
            f"this search was started by gecnn 0.2, which read the pixels of {settings.name} wrongly: "
            f"{reason}. It cannot be continued; choose another --checkpoint for a new search"
        )

    size = typical_size(samples)
    if array_shape and array_shape[0] == 1:
        raise refuse(f"it folded each signal of {array_shape[1]:,} samples into a square")
    height, width = scaled(size, min(max(size), DEFAULT_SIDE))
    used = scaled(size, settings.image_size) if settings.image_size else (height, width)
    if not settings.image_size and min(used) < min(SHORTEST_SIDE, *size):
        raise refuse(f"it shrank images of {shape_text(size)} to {shape_text(used)}")
    deep = [each for each in samples if not each.eight_bit]
    integers = [each.highest for each in deep if each.values.dtype.kind != "f"]
    if isinstance(table.images, ImageArrays):
        ranges = array_ranges(table.images.arrays)
        white = ranges[0].high - ranges[0].low
        seen = ranges[: -1 if table.splits[-1] == TEST else None]
        bits = max((bits_for(each.high) for each in seen if each.high > 255), default=16)
    else:
        bits = bits_for(max(integers)) if integers else 16
        white = 2**bits - 1 if integers else 1
    if 2 * len(deep) > len(samples):
        values = np.concatenate([each.values[:, :3].ravel() for each in deep])
        low, high = robust_range(values)
        levels = 1 + int(255 * (high - low) / white)
        if levels < FEWEST_LEVELS < len(np.unique(values)):
            raise refuse(f"it reduced the values from {low:g} to {high:g} to about {levels} of 256 levels")
    channels = 3 if has_colour(samples) else 1
    return Preprocessing(height=height, width=width, channels=channels, bits=bits, array_shape=array_shape)
