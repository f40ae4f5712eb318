"""Brings deep pixels down to 8 bits. Pillow itself would clip grey ones, and drop the low byte of colours."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile
from PIL.ExifTags import Base

DEEP_COLOUR = re.compile(r"RGBA?;16[BLN]")  # a decoder's raw mode, which ends in the order of the bytes


def bits_for(brightest: float) -> int:
    """Cameras and scanners often fill only 10, 12 or 14 bits of 16."""
    return next((bits for bits in (8, 10, 12, 14) if brightest < 2**bits), 16)


def upper_byte(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    upper: NDArray[np.uint16] = np.minimum(values.astype(np.uint16) >> (bits - 8), 255)
    return upper.astype(np.uint8)


def eight_bits(file: ImageFile.ImageFile, path: Path, bits: int) -> tuple[Image.Image, int]:
    """Loads a file just opened. Without `bits` it finds those in use, and gives 0 unless the file has 16."""
    tags = getattr(file, "tag_v2", {})
    if tags.get(Base.PlanarConfiguration) == 2 and tags.get(Base.BitsPerSample, ())[:2] == (16, 16):
        raise ValueError("its 16-bit colours lie in separate planes; save it with them interleaved")
    deep_colour = bits < 16 and any(DEEP_COLOUR.search(str(tile.args)) for tile in file.tile)
    file.load()
    if deep_colour:
        pixels = np.array(file)
        colours = pixels[..., :3].astype(np.uint16) << 8 | _low_bytes(path)[..., :3]
        pixels[..., :3] = upper_byte(colours, bits := bits or bits_for(colours.max()))
        return Image.fromarray(pixels), bits
    if not file.mode.startswith(("I", "F")):
        return file, 0
    values, top = np.asarray(file), 1 if file.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise ValueError(f"its values run from {values.min():g} to {values.max():g}, not within 0 to {top}")
    if top == 1:
        return Image.fromarray(np.rint(values * 255).astype(np.uint8)), 0
    return Image.fromarray(upper_byte(values, bits := bits or bits_for(values.max()))), bits


def _low_bytes(path: Path) -> NDArray[np.uint8]:
    """They are what the decoder keeps when it is told the opposite order of bytes."""

    def swapped(arguments: Any) -> Any:
        if isinstance(arguments, str):
            return arguments[:-1] + ("L" if arguments.endswith("B") else "B")
        return swapped(arguments[0]), *arguments[1:]

    with Image.open(path, formats=("PNG", "TIFF")) as file:
        file.tile = [tile._replace(args=swapped(tile.args)) for tile in file.tile]
        return np.asarray(file)
