import os
import shutil

import numpy as np
import pytest
from PIL import Image

from gecnn.errors import InputError
from tests import jobs
from tests.pictures import COLOUR, GIVEN, GREY, LABELS, NAMES, Prepared, load_image, pairs, save, write_folder
from tests.support import gecnn, offline, refused

gpus = jobs.gpus  # a fixture


@pytest.fixture
def root(tmp_path):
    return tmp_path / "photos"


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/{number}.png",
        "unzipped/pets/{label}/{number}.PNG",
        "{label}/{number}/scan.bmp",
        "train/{label}/{number}.png",
    ],
)
def test_a_folder_for_each_class_gives_all_images_with_their_labels(pattern, root):
    write_folder(root, pattern)
    data = Prepared(root)
    assert data.pairs() == pairs() and data.header.class_names == NAMES and data.header.image == (8, 6, 3)
    assert [data.counts(split) for split in ("train", "validation", "test")] == [[14] * 3, [3] * 3, [3] * 3]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{split}/{label}/{number}.png", "train val test"),
        ("archive/{split}/{label}/{number}.png", "Train Valid Testing"),
        ("{split}/{split}/{label}/{number}.png", "seg_train validation_set Test-Data"),
        ("{label}/{split}/{number}.png", "training validation test"),
    ],
)
def test_given_splits_are_kept(pattern, names, root):
    renamed = dict(zip(("train", "val", "test"), names.split(), strict=True))
    write_folder(root, pattern, splits=[renamed[split] for split in GIVEN])
    assert Prepared(root).has_the_given_splits()


@pytest.mark.parametrize("folder", ["test", "val"])
def test_a_lone_held_out_split_is_the_test_split_and_validation_comes_from_training(folder, root):
    write_folder(root, "{split}/{label}/{number}.png", splits=["train"] * 48 + [folder] * 12)
    data = Prepared(root)
    assert data.pairs("test") == pairs(COLOUR[48:], LABELS[48:]) and data.counts("validation") == [2, 2, 2]
    assert f"validation is drawn from the folder train; test is given by the folder {folder}" in data.said


def test_an_untidy_folder_gives_the_file_of_a_clean_one(root, tmp_path):
    write_folder(tmp_path / "clean", images=GREY)
    modes = ["L", "RGB", "RGBA", "P"]
    images = [Image.fromarray(image).convert(modes[number % 4]) for number, image in enumerate(GREY)]
    images[5], images[6] = GREY[5].astype("u2") * 257, GREY[6].repeat(4, 0).repeat(2, 1)
    write_folder(root, "{label}/Bild ({number}).PNG", images[::-1], LABELS[::-1])
    for stray in ".DS_Store", "cat/Thumbs.db", "cat/._Bild (1).PNG", "notes.txt":
        (root / stray).write_text("stray")
    save(root / "__MACOSX/cat/1.png", COLOUR[0])
    (root / "fish").mkdir()
    (root / "dog").rename(tmp_path / "elsewhere")
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    data = Prepared(root)
    assert data.header.fingerprint == Prepared(tmp_path / "clean").header.fingerprint
    assert (
        data.header.image == (8, 6, 1) and "Thumbs.db" in data.said and "empty folders (1): fish" in data.said
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["train", "bus", "car"], ("bus", "car", "train")),
        (["10", "2", "1"], ("1", "2", "10")),
        (["cat.", "cat", "cat", "\uff43\uff41\uff54", "dog"], ("cat", "dog")),
        (["Cat", "cat", "cat", "A", "a"], ("A", "a", "cat")),
        (["<b>\"x'", os.fsdecode(b"caf\xe9"), "e\u0301"], ("<b>\"x'", "caf\\xe9", "é")),
    ],
)
def test_class_names_are_the_folders(labels, expected, root):
    write_folder(root, labels=labels * (60 // len(labels)))
    assert Prepared(root).header.class_names == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["1", "2"], r"have no class \(1.png, 2.png\).*--label name"),
        (["cat/1", "cat/2"], "only one class"),
        (["cat/1", "dog/1", "a", "b", "c"], r"have no class \(a.png, b.png, c.png\)"),
        (["train/a/1", "train/b/1", "bus/a/1"], r"ambiguous: .* splits \(train\) beside others \(bus/a\)"),
        (["cat/1", "dog/1", "test/1"], "With --split 1 the others are for training, .* --split none"),
        (["cat/train/1", "dog/test/1", "fox/1"], r"beside others \(fox\)"),
        (["a/cat/1", "a/dog/1", "b/cat/1", "b/dog/1"], r"a, b \(--label 1\) .* cat, dog \(--label 2\)"),
        (["val/cat/1", "test/dog/1"], "no training images, only"),
        (["train/cat/1", "train/dog/1", "test/dogs/1"], r"class 'dogs' \(in test\); did you mean dog\?"),
        (["cat/1", "cat/2", "dog/1"], "too few images for a test split"),
    ],
)
def test_a_layout_that_cannot_be_used_is_named(names, message, root):
    root.mkdir()
    for name, image in zip(names, COLOUR, strict=False):
        save(root / f"{name}.png", image)
    with pytest.raises(InputError, match=message):
        Prepared(root)


def test_one_message_names_all_unreadable_images_and_nothing_is_left_behind(root):
    write_folder(root)
    (root / "cat/empty.jpg").touch()
    (root / "dog/phone.HEIC").write_bytes(b"ftypheic")
    with pytest.raises(InputError, match=r"cat/empty\.jpg.*dog/phone\.HEIC"):
        Prepared(root)
    assert not list(root.parent.glob("store/prepared/*.safetensors*"))
    data = Prepared(root, skip_invalid=True)
    assert data.pairs() == pairs() and "left out as invalid (2)" in data.said


@pytest.mark.parametrize(("side", "shape"), [(None, (64, 48, 3)), (20, (20, 15, 3)), (200, (200, 150, 3))])
def test_large_photos_are_resized_as_predictions_will_be(side, shape, root):
    names = write_folder(root, "{label}/{number}.jpg", COLOUR[:9].repeat(20, 1).repeat(20, 2), LABELS[:9])
    data = Prepared(root, image_size=side)
    assert (
        data.header.image == shape
        and f"160x120 and in colour (3 channels); resized to {shape[0]}" in data.said
    )
    assert data.pairs() == pairs([load_image(root / name, shape) for name in names], LABELS[:9])


def test_another_image_size_has_the_same_splits(root):
    images = np.arange(len(LABELS), dtype="u1")[:, None, None] * np.ones((9, 9), "u1")
    write_folder(root, images=images)
    usual, small = Prepared(root).arrays, Prepared(root, image_size=5).arrays
    for split in "train", "validation", "test":
        assert usual[f"{split}_images"][:, 0, 0].tolist() == small[f"{split}_images"][:, 0, 0].tolist()


def test_given_test_images_have_no_say_in_the_shape(root):
    large = [np.resize(image, (30, 30, 3)) for image in COLOUR[9:]]
    write_folder(
        root, "{split}/{label}/{number}.png", [*GREY[:9], *large], splits=["train"] * 9 + ["test"] * 51
    )
    assert Prepared(root).header.image == (8, 6, 1)


def test_the_number_of_cores_does_not_matter(root, tmp_path, monkeypatch):
    write_folder(root)
    contents = []
    for cores in 1, 7:
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores))
        contents.append(Prepared(root, data_dir=tmp_path / str(cores)).path.read_bytes())
    assert contents[0] == contents[1]


def test_preparation_is_repeated_only_for_other_images_labels_or_settings(root):
    write_folder(root)
    first = Prepared(root)
    (root / "cat/.DS_Store").touch()
    again = Prepared(root, train_images=5)
    assert "read 60/60 images" in first.said and "read " not in again.said and again.path == first.path
    others = [Prepared(root, seed=1), Prepared(root, image_size=4)]
    save(root / "bird/0.png", 255 - COLOUR[0])
    others.append(Prepared(root))
    shutil.move(root / "bird/0.png", root / "cat")
    others.append(Prepared(root))
    assert len({data.header.fingerprint for data in (first, *others)}) == 5


@pytest.mark.parametrize(("cwd", "name"), [("data", "."), (".", "./data")])
def test_the_command_shows_what_was_understood_and_writes_nothing_among_the_images(cwd, name, tmp_path):
    write_folder(tmp_path / "data")
    before = sorted((tmp_path / "data").rglob("*"))
    out = gecnn("data", name, cwd=tmp_path / cwd, env={"XDG_CACHE_HOME": str(tmp_path / "cache")}).stdout
    assert sorted((tmp_path / "data").rglob("*")) == before and f"prepared as {tmp_path / 'cache'}" in out
    assert "CLASS/IMAGE" in out and "data.seed 0: validation and test" in out
    assert ["cat", "14", "3", "3"] in [line.split() for line in out.splitlines()]


def test_data_too_large_for_the_gpu_is_refused_before_it_is_read_with_a_size_that_fits(root):
    write_folder(root)
    memory = 60 * (20 * 15 * 3 + 8) / 0.6
    with pytest.raises(InputError, match=r"60 images of 40x30x3 .* --image-size 19 would fit"):
        Prepared(root, memory, image_size=40)
    assert not list(root.parent.glob("store/prepared/*.safetensors"))
    assert Prepared(root, memory, image_size=19).header.image == (19, 14, 3)
    assert Prepared(root, memory, image_size=24, train_images=10).header.image == (24, 18, 3)
    with pytest.raises(InputError, match="does not fit"):
        Prepared(root, memory, image_size=24)  # which is prepared by now


def test_a_search_holds_the_data_against_its_smallest_gpu(gpus, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    message = refused("evolve", cwd=tmp_path, env=gpus(2) | {"FAKE_MIB": "5"}, launcher=offline())
    assert "of its 4.0 MiB. --image-size 22 would fit" in message  # 5,000 x (22 x 22 + 8) bytes
    assert not (tmp_path / "checkpoint.h5").exists()


@pytest.mark.parametrize(
    ("name", "nearest"), [("cifar-100", "cifar100"), ("fashionmnist", "fashion-mnist"), ("fotos", "photos")]
)
def test_a_misspelt_name_gets_the_nearest(name, nearest, root, monkeypatch):
    root.mkdir()
    monkeypatch.chdir(root.parent)
    with pytest.raises(InputError, match=f"does not exist; did you mean {nearest}\\?"):
        Prepared(name, data_dir=root)
