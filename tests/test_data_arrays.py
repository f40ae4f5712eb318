import os
import tracemalloc

import h5py
import numpy as np
import pytest

from gecnn.config.experiment import Data
from gecnn.data import archives
from gecnn.data.sources import prepare
from gecnn.errors import InputError
from tests.pictures import COLOUR, GREY, LABELS, NAMES, NUMBERS, Prepared, pairs, write_folder


@pytest.fixture(params=["npz", "h5"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "BLOCK_BYTES", 1000)

    def write(**arrays):
        path = tmp_path / f"set.{request.param}"
        if request.param == "npz":
            np.savez_compressed(path, **arrays)
            return path
        with h5py.File(path, "w") as file:
            for key, array in arrays.items():
                file[key] = array.astype(object) if array.dtype.kind == "U" else array
        return path

    return write


@pytest.mark.parametrize(
    "keys",
    ["x_{} y_{}", "{}_images {}_labels", "{0}/data {0}/label", "X{} Y{}", "{}_set_x {}_set_y", "{}X {}Y"],
)
def test_the_usual_names_give_the_splits(keys, store):
    arrays = {}
    for split, cut in ("train", slice(36)), ("val", slice(36, 48)), ("test", slice(48, 60)):
        x, y = (key.format(split) for key in keys.split())
        arrays |= {x: COLOUR[cut], y: NUMBERS[cut, None]}
    assert Prepared(store(**arrays)).has_the_given_splits(NUMBERS)


@pytest.mark.parametrize("keys", ["x y", "foo bar", "images labels", "data target", "arr_0 arr_1"])
def test_arrays_without_splits_give_the_file_of_the_same_folder(keys, store, tmp_path):
    write_folder(tmp_path / "photos")
    path = store(**dict(zip(keys.split(), (COLOUR, np.array(LABELS)), strict=True)))
    assert Prepared(path).header.fingerprint == Prepared(tmp_path / "photos").header.fingerprint


SQUARE = GREY[:, :6]
PIXELS = {
    "channels first": (COLOUR.transpose(0, 3, 1, 2), COLOUR),
    "by columns": (COLOUR.copy("F"), COLOUR),
    "0 to 1": (COLOUR.astype("f4") / 255, COLOUR),
    "half floats": ((COLOUR / 255).astype("f2"), COLOUR),
    "-1 to 1": (COLOUR / 127.5 - 1, COLOUR),
    "0.0 to 255.0": (COLOUR.astype("f8"), COLOUR),
    "wide integers": (COLOUR.astype(">i8"), COLOUR),
    "16 bits": (COLOUR.astype("u2") * 257, COLOUR),
    "alpha": (np.insert(COLOUR, 3, 255, axis=3), COLOUR),
    "grey": (GREY, GREY),
    "one channel first": (GREY[:, None], GREY),
    "grey in three channels": (GREY[..., None].repeat(3, 3), GREY),
    "booleans": (GREY > 127, (GREY > 127).astype("u1") * 255),
    "flattened": (SQUARE.reshape(60, 36), SQUARE),
}


@pytest.mark.parametrize("form", PIXELS)
def test_each_form_of_pixels_gives_the_clean_ones(form, store):
    images, clean = PIXELS[form]
    data = Prepared(store(x=images, y=NUMBERS))
    assert data.pairs() == pairs(clean, NUMBERS) and data.header.image[:2] == clean.shape[1:3]


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"y": NUMBERS + 1}, ("1", "2", "3")),
        ({"y": NUMBERS[None] * 5.0}, ("0", "5", "10")),
        ({"y": np.eye(3, dtype="f4")[NUMBERS]}, ("0", "1", "2")),
        ({"y": np.array(LABELS, "S")[:, None]}, NAMES),
        ({"y": NUMBERS, "class_names": np.array(NAMES)}, NAMES),
        ({"y": NUMBERS + 1, "classes": np.array(NAMES, "S")}, NAMES),
    ],
)
def test_each_form_of_labels_gives_the_same_classes(arrays, names, store):
    data = Prepared(store(x=COLOUR, **arrays))
    assert data.header.class_names == names and data.pairs() == pairs(labels=np.array(names)[NUMBERS])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"foo": COLOUR, "bar": COLOUR, "y": NUMBERS}, r"no images under a usual name.*foo \(60, 8, 6, 3\)"),
        ({"x": COLOUR, "age": NUMBERS, "sex": NUMBERS}, "name one with --label.*age"),
        ({"x": COLOUR, "images": COLOUR, "y": NUMBERS}, "ambiguous: both"),
        ({"x": COLOUR, "y": NUMBERS[1:]}, "not one label for each of the 60 images"),
        ({"x": COLOUR, "y": np.ones((60, 14), "u1")}, "multi-label"),
        ({"x": COLOUR, "y": NUMBERS + 0.5}, "holds 0.5, and a label must be"),
        ({"x": COLOUR[:0], "y": NUMBERS[:0]}, "is empty"),
        ({"x": COLOUR[:, :3], "y": NUMBERS}, r"\(60, 3, 6, 3\), which is ambiguous"),
        ({"x": np.zeros((60, 5, 5, 5, 5)), "y": NUMBERS}, "not that of images"),
        ({"x": np.ones((60, 3072)), "y": NUMBERS}, "colour images or signals; add --set data.shape=32x32x3"),
        ({"x": np.where(COLOUR, COLOUR, np.nan), "y": NUMBERS}, "NaN"),
        ({"x": COLOUR, "y": NUMBERS, "x_test": COLOUR, "y_test": NUMBERS + 1}, r"class '3' \(in test\)"),
    ],
)
def test_arrays_that_cannot_be_used_are_named(arrays, message, store):
    with pytest.raises(InputError, match=message):
        Prepared(store(**arrays))


def test_a_damaged_file_is_named(store):
    os.truncate(path := store(x=COLOUR, y=NUMBERS), 3000)
    with pytest.raises(InputError, match=f"cannot read {path}, which is damaged"):
        Prepared(path)


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "set.npz", x=COLOUR, y=np.array(LABELS, object))
    with pytest.raises(InputError, match=r"y in .* holds Python objects"):
        Prepared(tmp_path / "set.npz")


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**9, 8, 8), "limit of 2,000,000 images"), ((10**5, 4000, 4000), "limit of 256 GiB")],
)
def test_a_small_file_that_claims_a_huge_array_is_refused(shape, message, tmp_path):
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.create_dataset("x", shape, "u1", chunks=True)
        file.create_dataset("y", shape[:1], "u1", chunks=True)[:2] = 1
    with pytest.raises(InputError, match=message):
        Prepared(tmp_path / "set.h5")


def test_the_images_are_never_all_in_memory(store, tmp_path):
    images = np.zeros((6000, 64, 64, 3), "u1")
    images[:, 0] = np.random.default_rng(0).integers(256, size=(6000, 64, 3))
    path = store(x=images, y=np.arange(6000) % 2)
    tracemalloc.start()
    prepare(Data(name=str(path)), tmp_path, tmp_path, lambda text: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 4
