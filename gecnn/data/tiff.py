"""Reads the TIFF files that are not ordinary pictures: those with deep values, or with bands."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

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
        if is_stack or has_bands or is_deep:
            orientation = int(page.tags.valueof("Orientation", 1))
            yield Tiff(source.size, orientation, lambda: _channels_last(source.asarray(), source.axes))
        else:
            yield None


def _channels_last(values: NDArray[Any], axes: str) -> NDArray[Any]:
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {values.dtype}, and not real numbers")
    if values.dtype.kind == "b":
        values = values * np.uint8(255)
    if values.ndim > 3:
        axes = "".join(axis for axis, length in zip(axes, values.shape, strict=True) if length > 1)
        values = values.squeeze()
    if values.ndim > 3:
        raise ValueError(f"it has the axes {axes} of {values.shape}, and an image has at most three")
    if values.ndim < 3:
        return np.atleast_3d(values)
    # Q is an axis without a stated meaning.
    is_last = values.shape[2] <= values.shape[0] if "Q" in axes else axes.startswith("YX")
    return values if is_last else np.moveaxis(values, 0, 2)
