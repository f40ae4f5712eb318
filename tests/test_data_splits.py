import io

import numpy as np
import pytest
from PIL import Image

from gecnn.data.duplicates import near_copies, thumbnails
from gecnn.data.formats import read_idx
from gecnn.errors import InputError
from tests.pictures import COLOUR, NUMBERS, Prepared, pairs, smooth

MANY = np.random.default_rng(1).integers(256, size=(1000, 5, 5), dtype="u1")
SPLITS = "train", "validation", "test"


@pytest.fixture
def split(tmp_path):
    def prepared(seed=0, **arrays):
        np.savez(tmp_path / "set.npz", **arrays)
        return Prepared(tmp_path / "set.npz", seed=seed)

    return prepared


def overlap(data):
    pictures = [{image for image, _ in data.pairs(name)} for name in SPLITS]
    return sum(map(len, pictures)) - len(set.union(*pictures))


def test_made_splits_are_stratified_and_so_are_their_beginnings(split):
    data = split(x=MANY, y=np.repeat([0, 1, 2], [800, 160, 40]))
    assert [data.counts(name) for name in SPLITS] == [[560, 112, 28], [120, 24, 6], [120, 24, 6]]
    assert np.bincount(data.arrays["train_labels"][:50]).tolist() == [40, 8, 2]


def test_the_seed_and_not_the_order_decides_the_splits(split):
    first, turned = split(x=COLOUR, y=NUMBERS), split(x=COLOUR[::-1], y=NUMBERS[::-1])
    assert first.header.fingerprint == turned.header.fingerprint
    assert first.pairs("test") != split(1, x=COLOUR, y=NUMBERS).pairs("test")


@pytest.mark.parametrize("seed", range(5))
def test_copies_stay_together_whatever_their_labels(seed, split):
    rows = np.random.default_rng(seed).integers(300, size=1000)
    rows[:200] = 0
    labels = np.where(np.arange(1000) % 50, rows % 3, 1)
    data = split(seed, x=MANY[rows], y=labels)
    assert overlap(data) == 0 and data.pairs() == pairs(MANY[rows], labels)
    assert all(60 < data.header.sizes[name] < 180 for name in SPLITS[1:])
    assert f"duplicates: {1000 - len(set(rows))}" in data.said and "with different labels" in data.said


def test_copies_across_given_splits_leave_the_earlier_one(split):
    cuts = {"train": slice(40), "val": slice(36, 51), "test": slice(48, 60)}
    arrays = {
        f"{kind}_{name}": array[cut]
        for name, cut in cuts.items()
        for kind, array in (("x", COLOUR), ("y", NUMBERS))
    }
    data = split(**arrays)
    assert data.has_the_given_splits(NUMBERS)
    assert (
        "dropped from train as identical to validation or test images: 4 (x_train[36], x_val[0])" in data.said
    )
    assert "dropped from validation as identical to test images: 3" in data.said


def test_a_validation_split_that_copies_the_test_split_is_made_anew(split):
    test, labels = COLOUR[48:], NUMBERS[48:]
    data = split(x=COLOUR[:48], y=NUMBERS[:48], x_val=test, y_val=labels, x_test=test, y_test=labels)
    assert overlap(data) == 0 and data.counts("validation") == [2, 2, 2]


def test_training_that_only_copies_the_test_split_is_refused(split):
    with pytest.raises(InputError, match="no training images of the class '0', '1', '2' but copies"):
        split(x=COLOUR, y=NUMBERS, x_test=COLOUR, y_test=NUMBERS)


def test_a_tiny_class_goes_to_training_first(split):
    data = split(x=COLOUR[:26], y=np.repeat([0, 1, 2, 3], [20, 3, 2, 1]))
    assert [data.counts(name) for name in SPLITS] == [[14, 1, 1, 1], [3, 1, 1, 0], [3, 1, 0, 0]]
    assert "the test split has no images of the class '2', '3'" in data.said


@pytest.mark.parametrize(("rare", "uneven"), [(400, False), (100, True)])
def test_unevenness_is_judged_without_the_test_split(rare, uneven, split):
    labels = np.repeat([0, 1], [900 - rare, rare])
    data = split(x=MANY[:900], y=labels, x_test=MANY[900:], y_test=np.arange(100) < 2)
    assert data.header.uneven == uneven


def saved_again(image, quality, side):
    Image.fromarray(image).resize((side, side)).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.array(Image.open(buffer).resize(image.shape[:2]))


def test_recompressed_and_resized_copies_stay_with_their_originals(split):
    originals = smooth(300, 32)
    forms = (70, 32), (90, 16), (85, 24), (95, 80)
    images = np.array([*originals, *(saved_again(image, *form) for form in forms for image in originals)])
    data = split(x=images, y=np.tile(np.random.default_rng(0).integers(2, size=300), 5))
    where = data.where()
    assert {len({where[f"x[{row}]"] for row in range(first, 1500, 300)}) for first in range(300)} == {1}
    assert "near copies: 1,200," in data.said and data.header.sizes["test"] == 225


def test_a_near_copy_of_a_test_image_leaves_training_unless_the_splits_are_kept(tmp_path):
    images = smooth(60)
    images[0] = saved_again(images[57], 80, 24)
    path = tmp_path / "set.npz"
    np.savez(
        path,
        x_train=images[:36],
        x_val=images[36:48],
        x_test=images[48:],
        y_train=NUMBERS[:36],
        y_val=NUMBERS[:12],
        y_test=NUMBERS[:12],
    )
    data = Prepared(path)
    assert "x_train[0]" not in data.where() and list(data.header.sizes.values()) == [35, 12, 12]
    assert data.pairs("test") == pairs(images[48:], NUMBERS[:12])
    for settings in {"keep_splits": True}, {"duplicates": "exact"}:
        assert list(Prepared(path, **settings).header.sizes.values()) == [36, 12, 12]


def test_images_that_differ_only_in_noise_or_in_a_small_defect_are_distinct(split):
    noisy = smooth(3)[NUMBERS] // 2 + np.random.default_rng(0).integers(4, size=(60, 24, 24, 3), dtype="u1")
    assert "near copies" not in split(x=noisy, y=NUMBERS).said
    flawed = (clean := smooth(60, 48)).copy()
    flawed[:, 40:44, 8:12] = 255
    assert "near copies" not in split(x=np.concatenate([clean, flawed]), y=np.arange(120) // 60).said


def test_no_two_digits_of_mnist_are_taken_for_copies(real_data):
    digits = read_idx(real_data / "MNIST/raw/train-images-idx3-ubyte", 3)[..., None]
    assert not len(near_copies(thumbnails(digits), np.arange(len(digits)), digits.__getitem__))


def test_groups_stay_whole_and_every_split_gets_every_class(split):
    random = np.random.default_rng(0)
    patients = random.integers(150, size=1000)
    labels = np.where(random.random(1000) < 0.2, random.integers(3, size=1000), patients % 3)
    data = split(x=MANY, y=labels, patient_id=patients)
    where = data.where()
    assert len({(patient, where[f"x[{row}]"]) for row, patient in enumerate(patients)}) == len(set(patients))
    shares = np.array([data.counts(name) for name in SPLITS[1:]]) / np.bincount(labels)
    assert np.abs(shares - 0.15).max() < 0.02, shares


def test_a_group_that_is_in_the_given_test_split_leaves_training(split):
    data = split(
        x_train=COLOUR[:48],
        y_train=NUMBERS[:48],
        subject_train=np.arange(48) // 2,
        x_test=COLOUR[48:],
        y_test=NUMBERS[48:],
        subject_test=np.arange(12) // 2 + 23,
    )
    assert {f"x_train[{row}]" for row in range(48)} - set(data.where()) == {"x_train[46]", "x_train[47]"}
    assert data.pairs("test") == pairs(COLOUR[48:], NUMBERS[48:])


def test_too_few_groups_are_refused(split):
    with pytest.raises(InputError, match=r"too few groups for a test split.*--group none"):
        split(x=COLOUR, y=NUMBERS, patient=np.arange(60) // 30)
