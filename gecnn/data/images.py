"""Decodes one image file."""

import re
import stat
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gecnn.data.axes import channels_last
from gecnn.data.depth import file_to_eight_bits
from gecnn.data.table import RawImage, ReadOptions, T
from gecnn.errors import InputError, Interrupted

MAX_PIXELS = 120_000_000
LARGE_PIXELS = 25_000_000  # above this, threads take turns, so that memory does not grow with the cores
# Not all that Pillow opens: for some formats it would start another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DEEP_COLOUR = re.compile(r"RGBA?;16")  # a raw mode from which Pillow keeps only the upper bytes

_large = threading.Lock()
# Pillow warns of odd metadata, which does no harm here, and of sizes, which MAX_PIXELS judges.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_image(path: str, convert: Callable[[RawImage], T], options: ReadOptions) -> T:
    """What `convert` makes of the upright image."""

    def finish(pixels: Image.Image | NDArray[Any], size: tuple[int, int], orientation: int) -> T:
        reduced = False
        if options.bits and not isinstance(pixels, Image.Image) and pixels.dtype != np.uint8:
            pixels, reduced = file_to_eight_bits(pixels, options.bits), True
        return convert(
            RawImage(_upright(pixels, orientation), size[::-1] if orientation > 4 else size, reduced)
        )

    try:
        if not stat.S_ISREG((file := Path(path)).stat().st_mode):  # a pipe would never answer
            raise ValueError("it is not a file")
        # Given a path, Pillow before 13.1 maps a rotated TIFF into memory with its sides swapped.
        with file.open("rb") as stream:
            if stream.peek(4).startswith(np.lib.format.MAGIC_PREFIX):
                array = np.load(file, mmap_mode="r", allow_pickle=False)
                _check_size(array.size // 3)
                return finish(values := channels_last(np.array(array), "Q" * array.ndim), values.shape[:2], 1)
            if stream.peek(4)[:4] in TIFF_STARTS:
                from gecnn.data.tiff import scientific_tiff  # tifffile is slow to import

                with scientific_tiff(stream, options.stacks) as tiff:
                    if tiff:
                        _check_size(tiff.values // 3)
                        with _turn_for(tiff.values):
                            return finish(values := tiff.load(), values.shape[:2], tiff.orientation)
            with Image.open(stream, formats=FORMATS) as image:
                size = image.height, image.width
                _check_size(image.height * image.width)
                image.draft(None, (options.least_side, options.least_side))
                with _turn_for(image.height * image.width):
                    return finish(*_load(image, stream, size))
    except Image.DecompressionBombError as error:
        raise InputError(f"the image {path} has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"cannot read the image {path}: it is damaged, or not one of {', '.join(FORMATS)}"
        ) from error
    except Interrupted:
        raise
    except Exception as error:  # the decoders raise many kinds on a damaged file
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}: {cause}") from error


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError


def _turn_for(pixels: int) -> AbstractContextManager[Any]:
    """The lock to hold while an image of this size is in memory."""
    return _large if pixels > LARGE_PIXELS else nullcontext()


def _load(
    image: Any, stream: BinaryIO, size: tuple[int, int]
) -> tuple[Image.Image | NDArray[Any], tuple[int, int], int]:
    """The pixels, their size, and the EXIF orientation that is still to be undone."""
    deep_colour = image.format == "PNG" and any(DEEP_COLOUR.match(str(tile.args)) for tile in image.tile)
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    pixels = image
    if deep_colour:
        from imagecodecs import png_decode

        stream.seek(0)
        pixels = png_decode(stream.read())
    elif image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)[..., None]
    return pixels, size, orientation if orientation in range(1, 9) else 1


def _upright(pixels: Image.Image | NDArray[Any], orientation: int) -> Image.Image | NDArray[Any]:
    if orientation == 1:
        return pixels
    if isinstance(pixels, Image.Image):
        pixels.getexif().clear()  # Pillow would fail to rewrite a camera's malformed tags
        pixels.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(pixels, in_place=True)
        return pixels
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return turned[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
