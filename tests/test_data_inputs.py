"""What `predict` and `evaluate` read, and what `gecnn data` prints for programs."""

import csv
import io
import json

import numpy as np
import pytest

from gecnn.commands import data as command
from gecnn.config.experiment import Data
from gecnn.data.inputs import read_inputs
from gecnn.data.preprocessing import Preprocessing
from gecnn.data.sources import SAMPLE
from tests.pictures import COLOUR, GIVEN, LABELS, NAMES, NUMBERS, Prepared, pairs, save, smooth, write_folder

PLAIN = Preprocessing(height=8, width=6, channels=3)
DEEP = 29_000 + smooth(60)[..., 0].astype("u2")


def read(paths, preprocessing=PLAIN, labelled=False, **settings):
    """All items, images, labels and errors."""
    batches = list(read_inputs(paths, preprocessing, Data(**settings), labelled))
    items, labels, errors = (
        [each for batch in batches for each in getattr(batch, name) or ()]
        for name in ("items", "labels", "errors")
    )
    return items, np.concatenate([batch.images for batch in batches]), labels, errors


@pytest.mark.parametrize("images", [smooth(60), DEEP], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("held_out", ["test", "val"])
def test_the_given_test_split_is_read_bit_for_bit_as_training_prepared_it(images, held_out, tmp_path):
    root, splits = tmp_path / "set", ["train"] * 48 + [held_out] * 12
    write_folder(root, "{split}/{label}/{number}.png", images, splits=splits)
    data = Prepared(root, image_size=10)
    preprocessing = Preprocessing.model_validate_json(data.header.preprocessing.model_dump_json())
    _, found, labels, _ = read([root], preprocessing, labelled=True)
    assert pairs(found, labels) == data.pairs("test") and len(found) == 12


def test_without_a_test_split_all_is_evaluated_even_one_class(tmp_path):
    write_folder(tmp_path / "all")
    write_folder(tmp_path / "one", images=COLOUR[:5], labels=["cat"] * 5)
    assert pairs(*read([tmp_path / "all"], labelled=True)[1:3]) == pairs()
    assert read([tmp_path / "one"], labelled=True)[2] == ["cat"] * 5


def test_a_standard_set_gives_its_test_split():
    _, images, labels, _ = read(["fashion-sample"], Preprocessing(height=28, width=28, channels=1), True)
    with np.load(SAMPLE) as arrays:
        assert np.array_equal(images, arrays["x_test"])
        assert [label == "Bag" for label in labels] == (arrays["y_test"] == 8).tolist()


def test_every_form_is_predicted_in_its_own_order_and_needs_no_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = write_folder(tmp_path / "set", "img/{number:02}.png")
    (tmp_path / "set/list.csv").write_text("\n".join(["path", *names[::-1]]))
    (tmp_path / "set/ids.csv").write_text(
        "id,a,b\n" + "".join(f"{n:02},x{n % 2},y{n % 5}\n" for n in range(60))
    )
    np.save("floats.npy", COLOUR / 255)
    np.savez("set.npz", x_test=COLOUR[:9], x_train=COLOUR[9:], y_train=NUMBERS[9:])
    np.savetxt("pixels.csv", COLOUR.reshape(60, -1), "%d", ",")
    files = [f"set/{name}" for name in names]
    for paths, first, order in (
        (files, "set/img/00.png", 1),
        (["set"], "set/img/00.png", 1),
        (["set/list.csv"], "set/img/59.png", -1),
        (["set/ids.csv"], "set/img/00.png", 1),
        (["floats.npy"], "floats.npy:floats[0]", 1),
        (["set.npz"], "set.npz:x_test[0]", 1),
        (["pixels.csv"], "pixels.csv:1", 1),
    ):
        items, images, labels, errors = read(paths, shape="8x6x3")
        assert items[0] == first and np.array_equal(images, COLOUR[::order]) and not labels + errors, paths


def test_unreadable_inputs_are_errors_and_the_others_are_read(tmp_path):
    good = save(tmp_path / "good.png", COLOUR[0])
    (tmp_path / "torn.png").write_bytes(good.read_bytes()[:50])
    (tmp_path / "list.txt").write_text("good.png\ngone.png\n")
    items, _, _, errors = read(
        [tmp_path / name for name in ("torn.png", "good.png", "absent.jpg", "list.txt")]
    )
    assert items == [str(good)] * 2 and len(errors) == 3
    assert all(
        name in error for name, error in zip(("torn.png", "absent.jpg", "gone.png"), errors, strict=True)
    )


def test_an_image_of_another_kind_than_the_training_images_is_an_error(tmp_path):
    write_folder(tmp_path / "set", images=DEEP)
    photo = save(tmp_path / "photo.png", COLOUR[0])
    assert "it has 8 bits" in read([photo], Prepared(tmp_path / "set").header.preprocessing)[3][0]
    assert "training images have 13" in read([photo], Preprocessing(height=8, width=6, channels=13))[3][0]


def test_the_command_prints_only_json_or_csv(tmp_path, capsys):
    names = write_folder(
        tmp_path / "set", "{split}/{label}/{number}.png", labels=[f"={each}" for each in LABELS]
    )
    settings = {"data.name": str(tmp_path / "set"), "cluster.data_dir": str(tmp_path / "store")}
    command.run(settings | {"data.train_images": 30}, as_json=True, as_list=False)
    sizes = {"train": 30, "validation": 12, "test": 12}
    assert json.loads(capsys.readouterr().out) == {
        "image": [8, 6, 3],
        "classes": [f"={each}" for each in NAMES],
        "sizes": sizes,
    }
    command.run(settings, as_json=False, as_list=True)
    head, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    expected = [
        [name, f"'={label}", split.replace("val", "validation")]
        for name, label, split in zip(names, LABELS, GIVEN, strict=True)
    ]
    assert head == ["item", "label", "split"] and sorted(rows) == sorted(expected)
