import numpy as np
import pytest

from gecnn.errors import InputError
from tests.pictures import COLOUR, NUMBERS, Prepared, pairs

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
