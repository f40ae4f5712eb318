"""Chooses the size, channels and scaling from a sample of the images."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gecnn.config.experiment import MAX_SIDE, Data
from gecnn.data.array_images import ImageArrays
from gecnn.data.depth import BYTE, SIGNED_UNIT, UNIT, WORD, Range
from gecnn.data.preprocessing import Preprocessing, Scaling, conform, finite, is_eight_bit, scaled
from gecnn.data.table import Images, RawImage, ReadOptions, Shape, skip_invalid, some
from gecnn.errors import InputError
from gecnn.network.layers import shape_text

SAMPLE_IMAGES, SAMPLE_VALUES = 1000, 2048  # evenly spread, and from each
THUMBNAIL = 32
DEFAULT_SIDE, SHORTEST_SIDE = 64, 16  # a large image is shrunk until either side reaches its limit
MAX_CHANNELS = 4096
GREY_SPREAD = 3 / 255  # of the range: lossy formats let a grey pixel's channels differ by this much
QUANTILES, FENCE = (0.05, 0.95), 1.5  # a value is an outlier beyond so many times the span between them
ROUNDING = 0.07  # of an 8-bit level: the error of a float16 from 0 to 1


class Sample(NamedTuple):
    size: tuple[int, int]
    eight_bit: bool
    values: NDArray[Any]  # some pixels, by channels
    highest: float
    spread: float  # the largest difference between the first three channels of a pixel


def sample_images(
    images: Images, rows: Sequence[int], array_shape: Shape | None, settings: Data
) -> list[Sample]:
    count = min(len(rows), SAMPLE_IMAGES)
    chosen = images.select([rows[place * len(rows) // count] for place in range(count)])
    results = list(chosen.read(_sample, ReadOptions(THUMBNAIL, array_shape, stacks=not settings.legacy)))
    errors = [str(result) for result in results if isinstance(result, InputError)]
    skip_invalid(errors, settings)
    if len(errors) == count:
        raise InputError(f"no image of {settings.name} can be read: {some(errors, 3, '; ')}")
    return [result for result in results if isinstance(result, Sample)]


def _sample(raw: RawImage) -> Sample:
    is_picture = isinstance(raw.pixels, Image.Image)
    image = conform(raw.pixels, (THUMBNAIL, THUMBNAIL, 3)) if is_picture else finite(np.asarray(raw.pixels))
    if (channels := image.shape[2]) > MAX_CHANNELS:
        raise ValueError(f"it has {channels:,} channels, more than the limit of {MAX_CHANNELS:,}")
    pixels = image.reshape(-1, channels)
    colours = pixels.T[:3]
    spread = np.subtract(
        np.maximum.reduce(list(colours)), np.minimum.reduce(list(colours)), dtype=float
    ).max()
    highest = float((colours if channels == 4 else pixels).max())
    if len(pixels) > (count := max(8, SAMPLE_VALUES // channels)):
        pixels = pixels[np.random.default_rng(0).integers(len(pixels), size=count)]
    return Sample(raw.size, is_eight_bit(raw), pixels.copy(), highest, float(spread))


def array_shape(images: Images, settings: Data) -> Shape | None:
    if not isinstance(images, ImageArrays):
        return None
    return settings.array_shape or images.infer_shape()


def typical_size(samples: Sequence[Sample]) -> tuple[int, int]:
    height, width = (statistics.median_low(each.size[axis] for each in samples) for axis in (0, 1))
    return height, width


def fit_preprocessing(samples: Sequence[Sample], shape: Shape | None) -> Preprocessing:
    """At the default size. A scaling to floats is provisional until the training split is known."""
    size, channels = typical_size(samples), count_channels(samples)
    side = min(max(size), MAX_SIDE, max(DEFAULT_SIDE, math.ceil(SHORTEST_SIDE * max(size) / min(size))))
    height, width = scaled(size, side)
    usual = Preprocessing(height=height, width=width, channels=channels, array_shape=shape)
    return fit_scaling(usual, samples, has_eight_bit=True)


def count_channels(samples: Sequence[Sample]) -> int:
    """Grey pictures have one however they were saved, and a fourth that is always opaque does not count."""
    counts = [int(each.values.shape[1]) for each in samples]
    if (usual := statistics.mode(counts)) not in (1, 3, 4):
        return usual
    fourths = {
        value for each in samples if each.values.shape[1] == 4 for value in np.unique(each.values[:, 3])[:2]
    }
    if usual == 4 and (len(fourths) > 1 or min(fourths) < max(each.highest for each in samples)):
        return 4
    return 3 if has_colour(samples) else 1


def has_colour(samples: Sequence[Sample]) -> bool:
    deep = [each.values[:, :3].ravel() for each in samples if not each.eight_bit]
    low, high = robust_range(np.concatenate(deep)) if deep else (0, 0)
    return any(each.spread > GREY_SPREAD * (255 if each.eight_bit else high - low) for each in samples)


def fit_scaling(
    preprocessing: Preprocessing, samples: Sequence[Sample], has_eight_bit: bool
) -> Preprocessing:
    """8-bit values stay as they are, also where they were saved as floats. Others become floats."""

    def result(scaling: Scaling | None, dtype: str = "uint8") -> Preprocessing:
        return preprocessing.model_copy(update={"scaling": scaling, "dtype": dtype})

    channels = preprocessing.channels
    deep = [each.values for each in samples if not each.eight_bit]
    deep = [each for each in deep if each.shape[1] == channels or {each.shape[1], channels} <= {1, 3, 4}]
    if not deep:
        is_binary = max(each.highest for each in samples) == 1
        return result(Scaling(low=(0,), high=(1,), eight_bit="scaled") if is_binary else None)
    values = np.concatenate(
        [each[:, :channels].repeat(max(1, channels // each.shape[1]), 1) for each in deep]
    )
    ranges = [robust_range(channel) for channel in values.T]
    for usual in UNIT, SIGNED_UNIT, BYTE, WORD:
        if usual.holds(values.min(), values.max()):
            scaling = Scaling(low=(usual.low,), high=(usual.high,))
            if _is_eight_bit(values, usual):
                return result(scaling)
            if all(2 * (high - low) > usual.high - usual.low for low, high in ranges):
                return result(scaling, "float32")
    low, high = zip(*ranges, strict=True)
    return result(
        Scaling(low=low, high=high, eight_bit="unchanged" if has_eight_bit else "refused"), "float32"
    )


def _is_eight_bit(values: NDArray[Any], usual: Range) -> bool:
    """Whether the values are among 256 even levels of the range, and not only the darkest of them."""
    levels = (values.astype(np.float64) - usual.low) * (255 / (usual.high - usual.low))
    return bool(np.ptp(levels) >= 16 and np.abs(levels - np.rint(levels).clip(0, 255)).max() <= ROUNDING)


def robust_range(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest value that is no outlier, as the whiskers of a box plot are."""
    values = values.astype(np.float64)
    # The extremes may be a sensor's saturation or a code for missing data, however many pixels have them.
    inner = values[(values > values.min()) & (values < values.max())]
    for bulk in inner, values:
        low, high = np.quantile(bulk, QUANTILES) if bulk.size else (0, 0)
        if low < high:
            values = values[(values >= low - FENCE * (high - low)) & (values <= high + FENCE * (high - low))]
            break
    low, high = float(values.min()), float(values.max())
    return low, high if low < high else low + max(1, abs(low))


def resized(preprocessing: Preprocessing, samples: Sequence[Sample], side: int | None) -> Preprocessing:
    height, width = scaled(typical_size(samples), side) if side else preprocessing.shape[:2]
    return preprocessing.model_copy(update={"height": height, "width": width})


def describe_fit(preprocessing: Preprocessing, samples: Sequence[Sample]) -> list[str]:
    notes, sizes = [], {each.size for each in samples}
    if shape := preprocessing.array_shape:
        kind = "a signal" if shape[0] == 1 and len(shape) == 2 else "an image"
        notes.append(f"each row is read as {kind} of {shape_text(shape)} (data.shape sets another shape)")
    if (scaling := preprocessing.scaling) and (*scaling.low, *scaling.high) != BYTE:
        ranges = some(f"{low:.6g} to {high:.6g}" for low, high in zip(scaling.low, scaling.high, strict=True))
        each = "each channel is" if scaling.low[1:] else "the values are"
        notes.append(f"{each} scaled to 0 to 255 from the range of the training images: {ranges}")
    if len(sizes) > 1:
        least, most = (shape_text(pick(sorted(sizes), key=sum)) for pick in (min, max))
        notes.append(f"the images differ in size, from {least} to {most}, and are stretched to one")
    before, after = shape_text(typical_size(samples)), shape_text(preprocessing.shape[:2])
    change = "kept at that size" if before == after else f"resized to {after}"
    kinds = {1: "grey (1 channel)", 3: "in colour (3 channels)"}
    kind = kinds.get(preprocessing.channels, f"has {preprocessing.channels} channels")
    return [*notes, f"the typical image is {before} and {kind}; {change} (--image-size sets the longer side)"]
