"""Reads the TIFF files that are not ordinary pictures: those with deep values, or with bands."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from gecnn.data.axes import channels_last

DESCRIBED = ("shaped", "imagej", "ome")  # kinds of file whose metadata says that the pages form one array

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs odd tags, and raises on real damage


class Tiff(NamedTuple):
    values: int
    orientation: int
    load: Callable[[], NDArray[Any]]  # height by width by channels


@contextmanager
def scientific_tiff(stream: BinaryIO, stacks: bool) -> Iterator[Tiff | None]:
    """None for an 8-bit picture, which is left to Pillow."""
    with tifffile.TiffFile(stream) as file:
        page, series = file.pages.first, file.series[0]
        is_stack = stacks and series.kind in DESCRIBED and series.size > page.size
        source: Any = series if is_stack else page
        has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        has_alpha &= not (stacks and series.kind == "shaped")  # tifffile calls any fourth band alpha
        is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        has_bands = not has_alpha and (
            (is_grey and page.samplesperpixel > 1) or (stacks and page.extrasamples)
        )
        is_deep = page.bitspersample > 8 or page.dtype == np.int8
        orientation = int(page.tags.valueof("Orientation", 1))
        # Grey pages of one size are bands, unless they are the black and white ones of a scanned document.
        may_be_band = stacks and not is_stack and is_grey and page.ndim == 2 and page.bitspersample > 1
        bands = [each for each in file.pages if each.shape == page.shape] if may_be_band else []
        if bands[1:]:
            yield Tiff(
                len(bands) * page.size, orientation, lambda: np.dstack([each.asarray() for each in bands])
            )
        elif is_stack or has_bands or is_deep:
            yield Tiff(source.size, orientation, lambda: channels_last(source.asarray(), source.axes))
        else:
            yield None
