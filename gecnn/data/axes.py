"""Puts the axes of one image in the order of height, width and channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def channels_last(values: NDArray[Any], axes: str) -> NDArray[Any]:
    """`axes` has a letter for each, as tifffile names them."""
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
