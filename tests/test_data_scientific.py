"""Deep values, many channels, and shapes that are not those of photos."""

import imagecodecs
import numpy as np
import pytest
import tifffile

from gecnn.errors import InputError
from tests.pictures import LABELS, NUMBERS, Prepared, smooth, write_folder

PHOTOS = smooth(60)
FIELDS = PHOTOS[..., 0] + np.random.default_rng(0).random((60, 24, 24))
BANDS = (np.concatenate([smooth(60, seed=seed) for seed in range(5)], 3)[..., :13] * np.arange(1, 14)).astype(
    "u2"
)


@pytest.fixture
def arrays(tmp_path):
    def prepared(x, y=NUMBERS, settings=(), **others):
        np.savez(tmp_path / "set.npz", x=x, y=y, **others)
        return Prepared(tmp_path / "set.npz", **dict(settings))

    return prepared


def in_order(data):
    """All images, by the number in their names."""
    images = np.concatenate([data.arrays[f"{split}_images"] for split in ("train", "validation", "test")])
    return images[np.argsort([int("".join(filter(str.isdigit, item))) for item in data.where()])]


def stretched(values):
    """Each channel from 0 to 255."""
    low, high = values.min((0, 1, 2)), values.max((0, 1, 2))
    return (values - low) * (255 / (high - low).astype(float))


@pytest.mark.parametrize(
    "values",
    [
        FIELDS * 1e-12,
        FIELDS + 1e9,
        (FIELDS - 100) / 50,
        (FIELDS * 100 - 20_000).astype("i2"),
        (FIELDS * 1e6).astype("i8"),
    ],
    ids=["tiny", "offset", "standardised", "signed", "wide"],
)
def test_values_of_any_range_keep_their_precision(values, arrays):
    images = in_order(arrays(values))[..., 0]
    assert images.dtype == np.float32 and len(np.unique(images)) > 10_000
    assert np.abs(images - stretched(FIELDS)).max() < 12


@pytest.mark.parametrize(
    ("value", "where"),
    [(65_535, np.s_[0, 0, 0]), (1e30, np.s_[:, 3, 3]), (-9999, np.s_[:, 20:]), (-3e38, np.s_[::9])],
)
def test_outliers_and_codes_for_missing_data_do_not_flatten_the_rest(value, where, arrays):
    values, usual = FIELDS * 4, np.ones(FIELDS.shape, bool)
    values[where], usual[where] = value, False
    images = in_order(arrays(values))[..., 0]
    assert (
        np.abs(images - stretched(FIELDS))[usual].max() < 12 and -255 <= images.min() <= images.max() <= 510
    )


def test_rare_bright_values_stay_in_their_order(arrays):
    values = FIELDS.copy()
    values[:, 5, 5] = 1000 + 100 * np.arange(60)
    assert (np.diff(in_order(arrays(values))[:, 5, 5, 0]) > 0).all()


def test_the_scaling_is_that_of_the_training_split_alone(arrays):
    data = arrays(FIELDS * 4, x_test=FIELDS[:9] * 5, y_test=NUMBERS[:9])
    train = (FIELDS * 4)[[int(item[2:-1]) for item, split in data.where().items() if split == "train"]]
    scaling = data.header.preprocessing.scaling
    assert (
        train.min() <= scaling.low[0] < train.min() + 8 and train.max() - 8 < scaling.high[0] <= train.max()
    )
    assert data.arrays["test_images"].max() > 260


def test_deep_images_have_the_same_splits_in_any_order(arrays):
    many = np.random.default_rng(0).normal(size=(1500, 6, 6))
    labels = np.arange(1500) % 2
    first, second = arrays(many, labels).where(), arrays(many[::-1], labels[::-1]).where()
    assert all(first[f"x[{row}]"] == second[f"x[{1499 - row}]"] for row in range(1500))


@pytest.mark.parametrize("channels", [2, 4, 13])
@pytest.mark.parametrize("axis", [1, 3])
def test_any_number_of_channels_on_either_axis(channels, axis, arrays):
    images = in_order(arrays(np.moveaxis(BANDS[..., :channels] * 3, 3, axis)))
    assert np.abs(images - stretched(BANDS[..., :channels])).max() < 20


@pytest.mark.parametrize("axis", [1, 3])
def test_a_stated_shape_settles_more_channels_than_rows(axis, arrays):
    patches = BANDS[:, :5, :6].astype("u1")
    assert np.array_equal(
        in_order(arrays(np.moveaxis(patches, 3, axis), settings={"shape": "5x6x13"})), patches
    )


def test_8_bit_bands_stay_as_they_are(arrays):
    assert np.array_equal(in_order(arrays(four := BANDS[..., :4].astype("u1"))), four)


TIFFS = {
    "interleaved": (
        lambda image: image,
        {"photometric": "minisblack", "planarconfig": "contig", "metadata": None},
    ),
    "planes": (
        lambda image: image.transpose(2, 0, 1),
        {"photometric": "minisblack", "planarconfig": "separate", "compression": "lzw", "metadata": None},
    ),
    "array": (lambda image: image, {}),
    "imagej": (lambda image: image.transpose(2, 0, 1), {"imagej": True}),
}


@pytest.mark.parametrize("form", TIFFS)
def test_tiffs_of_13_bands_give_the_file_of_the_same_array(form, arrays, tmp_path):
    arrange, options = TIFFS[form]
    for number, (image, label) in enumerate(zip(BANDS, LABELS, strict=True)):
        (tmp_path / "tiles" / label).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(tmp_path / f"tiles/{label}/{number}.tif", arrange(image), **options)
    header = Prepared(tmp_path / "tiles").header
    assert (
        header.image == (24, 24, 13)
        and np.abs(in_order(Prepared(tmp_path / "tiles")) - in_order(arrays(BANDS))).max() < 5
    )


def test_16_bit_colour_pngs_keep_their_low_bits(tmp_path):
    for number, (image, label) in enumerate(zip(PHOTOS, LABELS, strict=True)):
        (tmp_path / "set" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / f"set/{label}/{number}.png").write_bytes(
            imagecodecs.png_encode(image.astype("u2") + 29_000)
        )
    assert np.abs(in_order(Prepared(tmp_path / "set")) - stretched(PHOTOS)).max() < 12


def test_a_few_12_bit_files_among_8_bit_ones_are_not_dark(tmp_path, monkeypatch):
    monkeypatch.setattr("gecnn.data.fitting.SAMPLE_IMAGES", 2)
    grey = PHOTOS[..., 0]
    write_folder(
        tmp_path / "set",
        images=[each.astype("u2") * 16 if n % 3 == 2 else each for n, each in enumerate(grey)],
    )
    assert np.abs(in_order(Prepared(tmp_path / "set"))[..., 0] - grey).max() < 25


def test_a_nan_is_named_with_its_image(arrays, tmp_path):
    values = FIELDS.astype("f4")
    values[41, 2, :3] = np.nan
    with pytest.raises(InputError, match=r"image 41 of x in .* NaN or infinite values \(3 of 576\)"):
        arrays(values)
    write_folder(tmp_path / "set", "{label}/{number}.tif", values)
    with pytest.raises(InputError, match=r"41\.tif: it holds NaN"):
        Prepared(tmp_path / "set")


@pytest.mark.parametrize(
    ("size", "shape"), [((48, 4096), (12, 1024)), ((60, 300), (16, 80)), ((12, 500), (12, 500))]
)
def test_a_very_wide_image_keeps_its_rows(size, shape, arrays):
    images = np.random.default_rng(0).integers(256, size=(9, *size), dtype="u1")
    assert arrays(images, NUMBERS[:9]).header.image == (*shape, 1)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_signals_are_not_folded_and_flattened_images_are(dtype, arrays):
    random, time = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 400)
    waves = np.sin(5 * (1 + NUMBERS[:, None]) * time + random.random((60, 1)) * 6)
    signals = (120 + 100 * waves + random.normal(size=(60, 400))).astype(dtype)
    assert arrays(signals).header.image == (1, 400, 1)
    tones = 120 + 100 * np.sin(10 * time) * random.random((60, 1))  # which peak in the middle of each row
    assert arrays(tones.astype(dtype)).header.image == (1, 400, 1)
    assert arrays(signals, settings={"shape": "20x20"}).header.image == (20, 20, 1)
    assert arrays(FIELDS.reshape(60, -1).astype(dtype)).header.image == (24, 24, 1)


def test_flattened_colour_images_take_the_stated_shape(arrays):
    planes = PHOTOS.transpose(0, 3, 1, 2).reshape(60, -1)
    assert np.array_equal(in_order(arrays(planes, settings={"shape": "3x24x24"})), PHOTOS)


def test_floats_count_four_bytes_against_the_gpu(tmp_path):
    np.savez(tmp_path / "set.npz", x=FIELDS, y=NUMBERS)
    with pytest.raises(InputError, match="--image-size 12 would fit"):
        Prepared(tmp_path / "set.npz", memory=61 * (24 * 24 + 8) / 0.6)
