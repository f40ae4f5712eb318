import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from gecnn.data.images import read_image
from gecnn.data.table import ReadOptions
from gecnn.data.walking import walk
from gecnn.errors import InputError
from tests.pictures import COLOUR, GREY, load_image, save

PICTURE = Image.fromarray(GREY[0])
FORMS = {
    "grey.png": PICTURE,
    "rgb.BMP": PICTURE.convert("RGB"),
    "rgba.png": PICTURE.convert("RGBA"),
    "grey-alpha.png": PICTURE.convert("LA"),
    "palette.png": PICTURE.convert("P"),
    "palette.gif": PICTURE.convert("P"),
    "cmyk.tif": PICTURE.convert("CMYK"),
    "16-bit.png": GREY[0].astype("u2") * 257,
    "16-bit.pgm": GREY[0].astype("u2") * 257,
    "16-bit-shifted.tiff": (GREY[0].astype("u2") << 8).astype(">u2"),
    "float.tif": GREY[0].astype("f4") / 255,
    "doubled.png": GREY[0].repeat(2, 0).repeat(2, 1),
    "stretched.png": GREY[0].repeat(3, 0),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_a_grey_picture_gives_its_pixels(name, channels, tmp_path):
    pixels = load_image(save(tmp_path / name, FORMS[name]), (8, 6, channels))
    assert pixels.dtype == np.uint8 and pixels.shape == (8, 6, channels)
    assert (pixels == GREY[0][..., None]).all()


# How a camera stores the upright picture under each orientation, by the EXIF standard.
STORED = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_undone(orientation, suffix, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    path = save(tmp_path / f"turned.{suffix}", STORED[orientation](COLOUR[0]), exif=exif)
    assert (load_image(path, (8, 6, 3)) == COLOUR[0]).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [GREY[0], GREY[0].astype("u2") * 257], ids=["8 bits", "16 bits"])
def test_a_turned_grey_image_is_upright_in_its_pixels_and_its_size(pixels, suffix, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    path = save(tmp_path / f"turned.{suffix}", np.rot90(pixels), exif=exif)
    assert (load_image(path, (8, 6, 1))[..., 0] == GREY[0]).all()
    assert read_image(str(path), lambda raw: raw.size, ReadOptions(4)) == (8, 6)


def test_a_malformed_exif_tag_does_not_keep_an_image_from_being_turned(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    path = save(tmp_path / "turned.png", np.rot90(COLOUR[0]), exif=exif)
    assert (load_image(path, (8, 6, 3)) == COLOUR[0]).all()


def test_avif_is_read(tmp_path):
    pixels = load_image(save(tmp_path / "grey.avif", PICTURE, quality=100), (8, 6, 1))
    assert np.abs(pixels[..., 0].astype(int) - GREY[0]).max() < 4


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_large_turned_jpeg_keeps_its_colours(mode, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    photo = Image.fromarray(np.rot90(COLOUR[0].repeat(128, 0).repeat(128, 1))).convert(mode)
    pixels = load_image(save(tmp_path / "photo.JPG", photo, exif=exif, quality=95), (8, 6, 3))
    assert np.abs(pixels.astype(int) - COLOUR[0]).max() < 8


def test_transparency_lies_over_white(tmp_path):
    path = save(tmp_path / "logo.png", np.array([[[9, 9, 9, 0], [0, 0, 0, 255], [0, 0, 0, 51]]], "u1"))
    assert load_image(path, (1, 3, 1)).ravel().tolist() == [255, 0, 204]


@pytest.mark.parametrize("keep", [0, 20, 100])
def test_a_damaged_image_is_named(keep, tmp_path):
    os.truncate(path := save(tmp_path / "cut.png", COLOUR[0]), keep)
    with pytest.raises(InputError, match=r"cannot read the image .*cut\.png"):
        load_image(path, (8, 6, 3))


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [12_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    content = bytearray((path := save(tmp_path / "huge.png", GREY[0])).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"huge\.png has more than the limit of 120,000,000 pixels"):
        load_image(path, (8, 6, 1))


def test_images_are_found_in_order_without_strays_or_circles(tmp_path):
    for name in "b/2.PNG", "a/deep/1.jpg", "a/._1.jpg", "__MACOSX/a/1.jpg", "a/.ipynb_checkpoints/1.png":
        save(tmp_path / name, GREY[0], format="png")
    (tmp_path / "a/Thumbs.db").touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert walk(tmp_path).images == ["a/deep/1.jpg", "b/2.PNG"]
