"""Refuses data that a GPU or a disk has no room for."""

import math
import shutil
from collections.abc import Mapping
from pathlib import Path

from gecnn.config.experiment import Data
from gecnn.data.prepared import used_sizes
from gecnn.data.preprocessing import Preprocessing, scaled
from gecnn.errors import InputError
from gecnn.network.layers import shape_text

GPU_SHARE = 0.6  # of a GPU's memory, for the data; the rest is for CUDA itself and the networks
LABEL_BYTES = 8


def check_gpu(settings: Data, sizes: Mapping[str, int], image: Preprocessing, memory: int | None) -> None:
    """A trainer holds what is used of all three splits. `memory` is in bytes, and None on a CPU."""
    count, (height, width, channels) = sum(used_sizes(sizes, settings).values()), image.shape
    pixel_bytes = image.image_bytes // (height * width)

    def need(side: int) -> int:
        return count * (math.prod(scaled((height, width), side)) * pixel_bytes + LABEL_BYTES)

    if memory is None or need(side := max(height, width)) <= GPU_SHARE * memory:
        return
    # Sides are rounded anew from the originals' proportion, so one pixel is left to spare.
    fitting = [less for less in range(1, side) if need(less + (height != width)) <= GPU_SHARE * memory]
    remedy = f"--image-size {fitting[-1]} would fit" if fitting else "No image size would fit"
    raise InputError(
        f"{settings.name} does not fit the GPU's memory: {count:,} images of {height}x{width}x{channels} "
        f"take {_amount(need(side))}, and the data may have {GPU_SHARE:.0%} of its {_amount(memory)}. "
        f"{remedy}; data.train_images uses fewer images"
    )


def check_disk(folder: Path, count: int, image: Preprocessing) -> None:
    if (need := count * image.image_bytes) > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"preparing images of {shape_text(image.shape)} needs {_amount(need)} in {folder}, which has "
            f"{_amount(free)} free; lower --image-size, or choose another --data-dir"
        )


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
