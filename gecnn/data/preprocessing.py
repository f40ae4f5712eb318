"""Turns a raw image into the network's input, in the same way for training and for prediction."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from gecnn.data.table import RawImage, ReadOptions

Length = Annotated[int, Field(ge=1)]
TAIL_SLOPE = 4  # values outside the range are compressed, and reach the limit about 54 ranges away


class Scaling(BaseModel):
    """The raw values that become 0 and 255: one pair for each channel, or one for all."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    low: tuple[FiniteFloat, ...]
    high: tuple[FiniteFloat, ...]
    # What is done with an 8-bit image. It is refused if nothing relates its levels to the training values.
    eight_bit: Literal["unchanged", "scaled", "refused"] = "unchanged"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.low or not all(low < high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError("each low value must be below its high value")
        return self


class Preprocessing(BaseModel):
    """All that is needed to prepare a new image as the training images were.

    For an export of gecnn 0.2, this is `Preprocessing(height=..., width=..., channels=..., bits=...)`.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    height: Length
    width: Length
    channels: Length
    dtype: Literal["uint8", "float32"] = "uint8"  # of the prepared images, which are on the 0..255 scale
    scaling: Scaling | None = None  # None if the training images had 8 bits
    bits: Annotated[int, Field(ge=8, le=16)] | None = None  # only from gecnn 0.2: the source's bit depth
    array_shape: tuple[Length, ...] | None = None  # of one image, for arrays whose axes do not tell

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def image_bytes(self) -> int:
        return self.height * self.width * self.channels * np.dtype(self.dtype).itemsize

    @property
    def read_options(self) -> ReadOptions:
        bits = None if self.scaling else self.bits or 16
        return ReadOptions(2 * max(self.height, self.width), self.array_shape, bits, stacks=not self.bits)

    def describe(self) -> str:
        """The steps in words, for someone who repeats them without gecnn."""
        if not self.scaling:
            values = f"16-bit values keep the upper 8 of {self.bits or 16} bits."
        elif self.dtype == "uint8":
            values = (
                f"{'Values' if self.scaling.eight_bit == 'scaled' else 'Values of more than 8 bits'} become "
                "255 * (value - low) / (high - low), rounded and clipped to 0..255."
            )
        else:
            return (
                "An image is turned upright by its EXIF orientation. In each channel, x = (value - low) / "
                "(high - low), c = clip(x, 0, 1), and the pixel is 255 * clip(c + sign(x - c) * "
                f"log(1 + abs(x - c)) / {TAIL_SLOPE}, -1, 2). Each channel is then stretched to the input's "
                "height and width as float32, without cropping or padding, by Pillow's resize(size, BICUBIC, "
                "reducing_gap=1)."
            )
        colours = "Transparency is laid over white, and Pillow converts it to RGB, or to L for one channel. "
        return (
            f"An image is turned upright by its EXIF orientation. {values} "
            f"{colours * (self.channels in (1, 3))}It is then stretched to the input's height and width, "
            "without cropping or padding, by Pillow's resize(size, BICUBIC, reducing_gap=1); a JPEG is "
            "first given draft(None, (s, s)), where s is twice the input's longer side."
        )

    def apply(self, raw: RawImage) -> NDArray[Any]:
        """Height by width by channels. Raises ValueError for an image that cannot be converted."""
        pixels, scaling = raw.pixels, self.scaling
        if scaling and is_eight_bit(raw) and scaling.eight_bit == "refused":
            raise ValueError(
                f"it has 8 bits, and the training images have values from {min(scaling.low):g} to "
                f"{max(scaling.high):g}, so its scale is unknown"
            )
        if scaling and (scaling.eight_bit == "scaled" or not is_eight_bit(raw)):
            if isinstance(pixels, Image.Image):
                pixels = conform(pixels, (pixels.height, pixels.width, self.channels))
            pixels = self._scale(finite(pixels), scaling)
        return conform(pixels, self.shape).astype(self.dtype, copy=False)

    def _scale(self, values: NDArray[Any], scaling: Scaling) -> NDArray[Any]:
        if self.dtype == "uint8":  # with one range for all channels
            levels = values.astype(np.float64).clip(scaling.low[0], scaling.high[0]) - scaling.low[0]
            levels *= 255 / (scaling.high[0] - scaling.low[0])
            return np.asarray(np.rint(levels), np.uint8)
        low, high = np.array(scaling.low), np.array(scaling.high)
        shares = (_match_channels(values, self.channels) - low) / (high - low)
        excess = shares - (inside := shares.clip(0, 1))
        shares = (inside + np.copysign(np.log1p(np.abs(excess)), excess) / TAIL_SLOPE).clip(-1, 2)
        return np.asarray(255 * shares, np.float32)


def is_eight_bit(raw: RawImage) -> bool:
    return isinstance(raw.pixels, Image.Image) or raw.pixels.dtype == np.uint8


def finite(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(
            f"it holds NaN or infinite values ({(~np.isfinite(values)).sum():,} of {values.size:,})"
        )
    return values


def conform(pixels: Image.Image | NDArray[Any], shape: tuple[int, int, int]) -> NDArray[Any]:
    """An 8-bit picture, or an array of uint8 or float32, in the given height, width and channels."""
    height, width, channels = shape
    if not isinstance(pixels, Image.Image):
        if pixels.shape == shape:
            return pixels
        if pixels.dtype != np.uint8 or channels not in (1, 3) or pixels.shape[2] not in (1, 3, 4):
            planes = _match_channels(pixels, channels).transpose(2, 0, 1)
            return np.dstack([_resize(Image.fromarray(plane), height, width) for plane in planes])
        pixels = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if channels not in (1, 3):
        return conform(np.array(pixels.convert("RGBA" if channels == 4 else "RGB")), shape)
    if pixels.has_transparency_data:
        pixels = Image.alpha_composite(Image.new("RGBA", pixels.size, "white"), pixels.convert("RGBA"))
    if pixels.mode not in ("L", "RGB"):
        pixels = pixels.convert("RGB")
    if pixels.mode != (mode := "L" if channels == 1 else "RGB"):
        pixels = pixels.convert(mode)
    return _resize(pixels, height, width).reshape(shape)


def _resize(image: Image.Image, height: int, width: int) -> NDArray[Any]:
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1)
    return np.asarray(image)


def _match_channels(values: NDArray[Any], channels: int) -> NDArray[Any]:
    """Grey, RGB and opaque RGBA convert into each other, and no other numbers of channels do."""
    if (found := values.shape[2]) == channels:
        return values
    if channels not in (1, 3) or found not in (1, 3, 4):
        raise ValueError(
            f"it has {found} channel{'s' * (found > 1)}, and the training images have {channels}"
        )
    return values.repeat(3, 2) if found == 1 else values[..., :3] if channels == 3 else _grey(values)


def _grey(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(values[..., :3].mean(2, np.float64, keepdims=True))


def scaled(size: tuple[int, int], side: int) -> tuple[int, int]:
    """A height and width in the same proportion, the longer of which is `side`."""
    height, width = (max(1, round(length * side / max(size))) for length in size)
    return height, width
