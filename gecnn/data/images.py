"""Finds image files, and turns each into the pixels that a network sees."""

import os
import stat
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gecnn.data.depth import eight_bits
from gecnn.errors import InputError, Interrupted

PREPROCESSING = (
    "An image is turned upright by its EXIF orientation, 16-bit values keep the upper 8 of the input's bits, "
    "transparency is laid over white, and Pillow converts it to RGB, or to L for one channel. "
    "It is then stretched to the input's height and width, without cropping or padding, by Pillow's "
    "resize(size, BICUBIC, reducing_gap=1); a JPEG is first given draft(None, (s, s)), where s is twice the "
    "input's longer side."
)
MAX_PIXELS = 120_000_000
LARGE_PIXELS = 25_000_000  # above this, threads take turns, so that memory does not grow with the cores

# Not all that Pillow opens: for some formats it would start another program.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF", "TGA")
READABLE = ".png .jpg .jpeg .jpe .jfif .mpo .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .pnm .jp2 .avif .tga"
UNREADABLE = ".heic .heif .jxl .dcm"  # refused by name, since skipping them would shrink a class unnoticed
SUFFIXES = tuple(f"{READABLE} {UNREADABLE}".split())
SYSTEM_FOLDERS = (
    "__macosx",
    "__pycache__",
    "lost+found",
    "@eadir",
    "$recycle.bin",
    "system volume information",
)

_large = threading.Lock()
# Pillow warns of odd metadata, which does no harm here, and of sizes, which MAX_PIXELS judges.
warnings.filterwarnings("ignore", module=r"PIL\.")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Each entry's names below the folder, in order, and whether it is an image or a stray."""
    if (real := folder.resolve()) in above:  # a link back up
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
    for name, is_folder in entries:
        if name.startswith(".") or name.lower() in SYSTEM_FOLDERS:
            yield (name,), False
        elif is_folder:
            yield from (((name, *names), image) for names, image in walk(folder / name, (*above, real)))
        else:
            yield (name,), is_image_name(name)


def find_images(folder: Path) -> list[Path]:
    return [folder.joinpath(*names) for names, image in walk(folder) if image]


def load_image(path: Path, shape: tuple[int, int, int], bits: int = 16) -> NDArray[np.uint8]:
    """Height by width by 1 or 3 channels, as PREPROCESSING says."""
    with _opened(path, 2 * max(shape[:2]), bits) as (image, _, _):
        return conform(image, shape)


def inspect_image(path: Path, side: int) -> tuple[tuple[int, int], NDArray[np.uint8], int]:
    """The upright height and width, a square RGB thumbnail, and the bits in use of 16, or else 0."""
    with _opened(path, side, 0) as (image, size, bits):
        return size, conform(image, (side, side, 3)), bits


def conform(image: Image.Image, shape: tuple[int, int, int]) -> NDArray[np.uint8]:
    """An 8-bit image of any mode and size, in the given shape."""
    height, width, channels = shape
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if image.mode != (mode := "L" if channels == 1 else "RGB"):
        image = image.convert(mode)
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=1)
    return np.array(image).reshape(shape)


def conform_arrays(images: NDArray[np.uint8], shape: tuple[int, int, int]) -> Iterator[NDArray[np.uint8]]:
    """Each of some NHWC images, as if it had come from a file."""
    for image in images:
        if image.shape == shape:
            yield image
        else:
            yield conform(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image), shape)


def scaled(size: tuple[int, int], side: int) -> tuple[int, int]:
    """A height and width in the same proportion, the longer of which is `side`."""
    height, width = (max(1, round(length * side / max(size))) for length in size)
    return height, width


@contextmanager
def _opened(path: Path, least_side: int, bits: int) -> Iterator[tuple[Image.Image, tuple[int, int], int]]:
    """The upright 8-bit image, which a JPEG gives at a fraction of its size, its full size and its bits."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe would never answer
            raise ValueError("it is not a file")
        # Given a path, Pillow before 13.1 maps a rotated TIFF into memory with its sides swapped.
        with path.open("rb") as stream, Image.open(stream, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            full = file.height, file.width
            file.draft(None, (least_side, least_side))
            with _large if file.width * file.height > LARGE_PIXELS else nullcontext():
                image, bits = eight_bits(file, path, bits)
                orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
                # The 8-bit copy has no EXIF, and Pillow would fail to rewrite a camera's malformed tags.
                image.getexif().clear()
                image.getexif()[ExifTags.Base.Orientation] = orientation
                ImageOps.exif_transpose(image, in_place=True)
                yield image, (full[1], full[0]) if orientation in (5, 6, 7, 8) else full, bits
    except Image.DecompressionBombError as error:
        raise InputError(f"the image {path} has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"cannot read the image {path}: it is damaged, or not one of {', '.join(FORMATS)}"
        ) from error
    except Interrupted:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the image {path}: {cause}") from error
