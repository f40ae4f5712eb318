"""Small data sets, laid out as well-known ones are published."""

import itertools
import re
import runpy
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from gecnn.config.experiment import Data
from gecnn.data.inputs import read_inputs
from gecnn.data.names import SPLITS
from gecnn.data.reading import read_labelled
from gecnn.errors import InputError
from tests.pictures import COLOUR, GIVEN, LABELS, NUMBERS, Prepared, pairs, save, smooth, write_folder

FACES = smooth(60)[..., 0]
TRAIN, VAL, TEST, EVERY = range(36), range(36, 48), range(48, 60), range(60)
UNLABELLED = 255 - COLOUR


@pytest.fixture
def root(tmp_path):
    return tmp_path / "set"


def fields(n):
    hot = ",".join("01"[n % 3 == place] for place in range(3))
    return {
        "n": n,
        "label": LABELS[n],
        "number": NUMBERS[n],
        "hot": hot,
        "pair": n // 6 * 3 + n % 3,
        "few": n % 4,
        "half": n // 30,
        "late": int(n in TEST),
    }


def images(root, pattern, rows=EVERY, source=COLOUR):
    for n in rows:
        save(root / pattern.format(**fields(n)), source[n], format="png")


def table(path, head, row, rows=EVERY):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in [head, *(row.format(**fields(n)) for n in rows)]))


def has_test_split(data, rows=TEST, labels=LABELS):
    everything = data.pairs() == pairs(labels=labels)
    return everything and data.pairs("test") == pairs(COLOUR[rows], np.array(labels)[rows])


def has_whole_groups(data, group_of):
    where = data.where()
    return (
        len({(group_of(item), split) for item, split in where.items()}) == len(set(map(group_of, where))) < 60
    )


def pair_of(item):
    return fields(int("".join(filter(str.isdigit, item.rpartition("_")[2]))))["pair"]


@pytest.mark.parametrize("named", ["", "labels.csv"])
def test_kaggle_ids_with_an_unlabelled_test_folder_and_a_sample_submission(named, root):
    images(root, "train/{n}.jpg")
    images(root, "test/{n}.jpg", range(20), UNLABELLED)
    table(root / "labels.csv", "id,breed", "{n},{label}")
    table(root / "classes.csv", "id,label", "{number},not_{label}", range(3))
    table(root / "sample_submission.csv", "id,breed", "{n},cat", range(20))
    data = Prepared(root / named, data_dir=root.parent / "store")
    assert data.pairs() == pairs() and (named or "sample_submission.csv" in data.said)


def test_isic_whose_test_table_has_other_columns_but_no_labels(root):
    images(root, "jpeg/train/ISIC_{n}.jpg")
    images(root, "jpeg/test/ISIC_9{n}.jpg", range(20), UNLABELLED)
    table(root / "train.csv", "image_name,patient_id,sex,target", "ISIC_{n},IP_{pair},s{half},{number}")
    table(root / "test.csv", "image_name,patient_id,sex", "ISIC_9{n},IP_9{n},s{few}", range(20))
    data = Prepared(root)
    assert data.pairs() == pairs(labels=NUMBERS) and has_whole_groups(data, pair_of)


@pytest.mark.parametrize("named", ["", "HAM10000_metadata.csv"])
def test_ham10000_with_two_folders_and_lesions(named, root):
    images(root, "HAM10000_images_part_{half}/ISIC_{n}.jpg")
    table(
        root / "HAM10000_metadata.csv", "lesion_id,image_id,dx,dx_type", "HAM_{pair},ISIC_{n},{label},t{few}"
    )
    with pytest.raises(InputError, match=r"'dx' .*'dx_type' .*--label"):
        Prepared(root / named)
    data = Prepared(root / named, label="dx", data_dir=root.parent / "store")
    assert data.pairs() == pairs() and has_whole_groups(data, pair_of)


@pytest.mark.parametrize(
    "name", ["{label}.{n}.jpg", "{label} ({n}).jpg", "{n}_{label}.png", "{label}{n}.png"]
)
def test_dogs_vs_cats_with_the_class_in_the_name(name, root):
    images(root, f"train/train/{name}")
    images(root, "test1/test1/{n}.jpg", range(20), UNLABELLED)
    data = Prepared(root)
    assert data.pairs() == pairs() and "(20): test1/test1/0.jpg" in data.said


def test_the_prefixes_of_cameras_are_no_classes(root):
    images(root, "IMG_{n}.jpg", TRAIN)
    images(root, "DSC_{n}.jpg", TEST)
    with pytest.raises(InputError, match="have no class"):
        Prepared(root)


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("{split}/_classes.csv", "filename, bird, cat, dog", "{n}.jpg, {hot}"),  # Roboflow
        ("{split}/metadata.jsonl", "", '{{"file_name": "{n}.jpg", "label": "{label}"}}'),  # Hugging Face
        ("{split}.txt", "", "{n}.jpg {label}"),
        ("labels/pets_{split}.csv", "id,kind", "{n},{label}"),
    ],
)
def test_a_label_file_for_each_split(name, head, row, root):
    for split, rows in ("train", TRAIN), ("valid", VAL), ("test", TEST):
        images(root, split + "/{n}.jpg", rows)
        table(root / name.format(split=split), head, row, rows)
    assert Prepared(root).has_the_given_splits()


def test_imagenet_lists_with_class_folders_only_for_training(root):
    images(root, "train/{label}/{n}.JPEG", range(48))
    images(root, "val/{n}.JPEG", TEST)
    table(root / "train.txt", "", "{label}/{n}.JPEG {number}", range(48))
    table(root / "val.txt", "", "{n}.JPEG {number}", TEST)
    assert has_test_split(Prepared(root), labels=NUMBERS)


def test_tiny_imagenet_whose_splits_differ_in_layout(root):
    images(root, "train/{label}/images/{n}.JPEG", range(48))
    for number, label in enumerate(LABELS[:3]):
        table(root / f"train/{label}/{label}_boxes.txt", "", "{n}.JPEG\t{few}\t{half}", range(number, 48, 3))
    images(root, "val/images/val_{n}.JPEG", TEST)
    table(root / "val/val_annotations.txt", "", "val_{n}.JPEG\t{label}\t{few}\t{pair}", TEST)
    images(root, "test/images/test_{n}.JPEG", TEST, UNLABELLED)
    assert has_test_split(Prepared(root))


@pytest.mark.parametrize(
    ("train", "test"), list(itertools.permutations(["{label}/{n}", "{label}.{n}", "{n}"], 2))
)
def test_each_split_may_have_its_classes_in_folders_in_names_or_in_a_table(train, test, root):
    for split, pattern, rows in ("train", train, range(48)), ("test", test, TEST):
        images(root, f"{split}/{pattern}.jpg", rows)
        if pattern == "{n}":
            table(root / f"{split}_labels.csv", "id,kind", "{n},{label}", rows)
    assert has_test_split(Prepared(root))


def test_a_list_of_credits_leaves_the_classes_to_the_folders(root):
    images(root, "{label}/{n}.jpg")
    table(root / "credits.csv", "file,author", "{label}/{n}.jpg,name{few}", TRAIN)
    assert Prepared(root).pairs() == pairs()


def test_food101_lists_that_only_give_the_splits(root):
    images(root, "images/{label}/{n}.jpg")
    table(root / "meta/train.txt", "", "{label}/{n}", range(48))
    table(root / "meta/test.txt", "", "{label}/{n}", TEST)
    table(root / "meta/classes.txt", "", "{label}", range(3))
    assert has_test_split(Prepared(root))


def test_oxford_pets_with_trimaps_and_lists_without_a_header(root):
    images(root, "images/{label}_{n}.jpg")
    images(root, "annotations/trimaps/{label}_{n}.png", source=UNLABELLED)
    for name, rows in ("list", EVERY), ("trainval", range(48)), ("test", TEST):
        comment = "#Image CLASS-ID SPECIES BREED ID" * (name == "list")
        table(root / f"annotations/{name}.txt", comment, "{label}_{n} {number} {half} {few}", rows)
    assert has_test_split(Prepared(root))
    assert has_test_split(Prepared(root, label=2), labels=NUMBERS)
    assert Prepared(root / "images").pairs() == pairs()
    assert Prepared(root / "annotations/list.txt", label="name").pairs() == pairs()


@pytest.mark.parametrize(("head", "marks"), [("is_valid", "False True"), ("is_train", "1 0")])
def test_a_flag_holds_images_out(head, marks, root):
    names = write_folder(root)
    rows = [f"{name},{LABELS[n]},{marks.split()[n >= 48]}\n" for n, name in enumerate(names)]
    (root / "labels.csv").write_text("".join([f"name,label,{head}\n", *rows]))
    assert has_test_split(Prepared(root / "labels.csv")) and has_test_split(Prepared(root))


def test_the_folders_in_a_tables_paths_give_the_splits(root):
    names = write_folder(root, "{split}/{number}.png")
    (root / "labels.csv").write_text(
        "".join(f"{name},{label}\n" for name, label in zip(names, LABELS, strict=True))
    )
    assert Prepared(root / "labels.csv").has_the_given_splits() and Prepared(root).has_the_given_splits()


def test_a_table_that_contradicts_the_class_folders_is_a_choice(root):
    images(root, "site{half}/{n}.png")
    table(root / "labels.csv", "file,diagnosis", "{n}.png,{label}")
    with pytest.raises(InputError, match=r"\(--label folder\), or in the columns 'diagnosis'"):
        Prepared(root)
    assert Prepared(root, label="diagnosis").pairs() == pairs()
    assert Prepared(root, label="folder").header.class_names == ("site0", "site1")


def test_two_tables_with_other_labels_for_the_same_images_are_a_choice(root):
    images(root, "img/{n}.png")
    table(root / "first.csv", "file,label", "{n}.png,{label}")
    table(root / "second.csv", "file,label", "{n}.png,{few}")
    with pytest.raises(InputError, match=r"first\.csv and .*second\.csv list the same images"):
        Prepared(root)


def test_ids_that_are_in_two_folders_are_a_choice(root):
    images(root, "raw/{n}.png")
    images(root, "cropped/{n}.png", source=UNLABELLED)
    table(root / "labels.csv", "id,label", "{n},{label}")
    with pytest.raises(InputError, match=r"0 could be cropped/0\.png, raw/0\.png.*data\.image_dir"):
        Prepared(root / "labels.csv")
    assert Prepared(root / "labels.csv", image_dir="raw").pairs() == pairs()


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ("{label}/images/{n}", "{label}/masks/{n}"),
        ("images/{label}/{n}", "masks/{label}/{n}"),
        ("{label}/{n}", "masks/{n}_mask"),
    ],
)
def test_masks_are_no_images_of_a_class(pictures, masks, root):
    images(root, pictures + ".png")
    images(root, masks + ".png", source=UNLABELLED)
    assert Prepared(root).pairs() == pairs()


@pytest.mark.parametrize("classes", [("mask", "no_mask"), ("ground", "sky"), ("seg", "band")])
def test_a_class_may_be_called_as_masks_are(classes, root):
    for n in EVERY:
        save(root / classes[n % 2] / f"{n // 2}.png", COLOUR[n])
    assert Prepared(root).pairs() == pairs(labels=classes * 30)


@pytest.mark.parametrize("lists", [{"train": range(48), "test": TEST}, {"test": TEST}])
def test_one_table_gives_the_labels_and_lists_give_the_splits(lists, root):
    images(root, "img/{n}.png")
    table(root / "labels.csv", "file,kind", "{n}.png,{label}")
    for name, rows in lists.items():
        table(root / f"{name}.txt", "", "{n}.png", rows)
    assert has_test_split(Prepared(root))


def test_gtsrb_whose_third_table_lists_the_signs_drawings(root):
    for name, rows, source in (
        ("Train", range(48), COLOUR),
        ("Test", TEST, COLOUR),
        ("Meta", range(3), UNLABELLED),
    ):
        images(root, name + "/{n}.png", rows, source)
        table(root / f"{name}.csv", "Width,ClassId,Path", "{few},{number}," + name + "/{n}.png", rows)
    assert has_test_split(Prepared(root), labels=NUMBERS)


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("{label}/patient{pair}/a_{n}.png", {}),
        ("{label}/person{pair}_virus_{n}.png", {}),
        ("{label}/farm{pair}/a_{n}.png", {"group": 2}),
        ("{label}/farm{pair}_{n}.png", {"group": "name"}),
        ("patient{pair}/{label}/a_{n}.png", {"label": 2}),
        ("{label}/sub-{pair}_{n}.png", {}),
    ],
)
def test_folders_and_names_give_groups(pattern, settings, root):
    images(root, pattern)
    data = Prepared(root, **settings)
    assert data.pairs() == pairs() and has_whole_groups(data, pair_of)


@pytest.mark.parametrize(
    "names",
    [
        "mnist_train mnist_val mnist_test",
        "train2017 val2017 test2017",
        "train eval test",
        "train public_test private_test",
    ],
)
def test_split_folders_may_say_more_than_their_split(names, root):
    renamed = dict(zip(("train", "val", "test"), names.split(), strict=True))
    write_folder(root, "{split}/{label}/{number}.png", splits=[renamed[split] for split in GIVEN])
    assert Prepared(root).has_the_given_splits()


def test_classes_may_mention_a_split(root):
    labels = ["bullet_train", "test_tube", "train"] * 20
    write_folder(root, labels=labels)
    assert Prepared(root).pairs() == pairs(labels=labels)


def has_the_faces(data, **splits):
    return all(data.pairs(name) == pairs(FACES[rows], NUMBERS[rows]) for name, rows in splits.items())


def test_fer2013_whose_public_test_split_is_validation(root):
    usage = {"train": "Training", "val": "PublicTest", "test": "PrivateTest"}
    rows = [f"{NUMBERS[n]},{' '.join(map(str, FACES[n].ravel()))},{usage[GIVEN[n]]}\n" for n in EVERY]
    root.mkdir()
    (root / "fer2013.csv").write_text("".join(["emotion,pixels,Usage\n", *rows]))
    assert has_the_faces(Prepared(root / "fer2013.csv"), train=TRAIN, validation=VAL, test=TEST)


@pytest.mark.parametrize("head", ["pixel{n}", "{n}x1", "{n}", None])
def test_mnist_as_a_table_for_each_split(head, root):
    root.mkdir()
    header = ",".join(["label", *(head.format(n=n) for n in range(576))]) if head else ""
    for name, rows in ("train", range(48)), ("test", TEST):
        values = np.column_stack([NUMBERS[rows], FACES[rows].reshape(len(rows), -1)])
        np.savetxt(root / f"mnist_{name}.csv", values, "%d", ",", header=header, comments="")
    if not head:
        with pytest.raises(InputError, match="--label 1 for the first column or --label 577 for the last"):
            Prepared(root)
    data = Prepared(root, label=None if head else 1)
    assert has_the_faces(data, test=TEST) and data.pairs() == pairs(FACES, NUMBERS)


def test_a_broken_row_of_pixels_is_named(root):
    root.mkdir()
    rows = [f"{NUMBERS[n]},{' '.join(map(str, FACES[n].ravel()[n == 7 :]))}\n" for n in EVERY]
    (root / "faces.csv").write_text("".join(["label,pixels\n", *rows]))
    with pytest.raises(InputError, match="line 9: its pixels are not 576 numbers"):
        Prepared(root / "faces.csv")


def test_arrays_in_files_of_their_own(root, tmp_path):
    root.mkdir()
    (tmp_path / "archives").mkdir()
    for name, rows in ("train", range(48)), ("test", TEST):
        np.save(root / f"x_{name}.npy", COLOUR[rows])
        np.save(root / f"y_{name}.npy", NUMBERS[rows])
        np.savez(tmp_path / f"archives/pets-{name}.npz", images=COLOUR[rows], labels=NUMBERS[rows])
    assert all(has_test_split(Prepared(folder), labels=NUMBERS) for folder in (root, tmp_path / "archives"))


# The settings that a case needs, and its number of images in use. The others need none, and have 60.
REFERENCE = {
    "split_folders_with_a_prefix": ({}, 75),
    "split_folders_with_a_year": ({}, 74),
    "coordinate_called_y": ({"label": "species"}, 60),
    "two_columns_of_categories": ({"label": "diagnosis"}, 60),
    "no_header": ({"label": 2}, 60),
    "saved_again": ({}, 120),
    "patients": ({}, 120),
    "a_table_for_each_split": ({}, 90),
    "unlabelled_test_folder": ({}, 75),
}


def test_the_reference_layouts(shared, tmp_path):
    for write in runpy.run_path(shared / "cases/layouts.py")["CASES"]:
        (folder := tmp_path / (name := write.__name__)).mkdir()
        write(folder)
        path = next((each for each in (folder / "labels.csv", folder / "data.npz") if each.exists()), folder)
        settings, count = REFERENCE.get(name, ({}, 60))
        if settings:
            with pytest.raises(InputError, match="--label"):
                Prepared(path)
        data = Prepared(path, data_dir=tmp_path / "store", **settings)
        assert (data.header.classes, len(data.where())) == (2 if name == "saved_again" else 3, count), name
        assert len(np.unique(data.arrays["train_images"].round())) >= 200, name
        if name == "saved_again":
            assert len({(item.partition("_")[0], split) for item, split in data.where().items()}) == 40
        if name == "patients":
            assert len({(int(item[4:-4]) % 30, split) for item, split in data.where().items()}) == 30


@pytest.mark.parametrize(
    ("pictures", "masks"),
    [
        ("{label}/image_{n}.png", "{label}/mask_{n}.png"),
        ("{label}/{n}.png", "{label}_masks/{n}.png"),
        ("{label}/images/{n}.png", "{label}/lung masks/{n}.png"),
        ("{label}/{n}.png", "{label}/{n}_lesion.png"),
        ("{label}/{n}.jpg", "{label}/{n}.png"),
    ],
)
def test_masks_are_known_by_their_names_or_their_few_levels(pictures, masks, root):
    images(root, pictures)
    images(root, masks, source=COLOUR[..., 0] > 99)
    assert set(read(root).items) == {pictures.format(**fields(n)) for n in EVERY}


def read(source, **settings):
    return read_labelled(source, Data(name=str(source), **settings))


def held_out(source, **settings):
    """The classes of all images, and the numbers of the test images."""
    found = read(source, **settings)
    tests = [item for item, split in zip(found.items, found.splits, strict=True) if SPLITS[split] == "test"]
    return Counter(found.labels), sorted(int(re.findall(r"\d+", item)[-1]) for item in tests)


HELD_OUT = Counter(LABELS), list(TEST)


def test_a_table_of_images_and_masks_gives_the_labels_of_its_folder(root):
    images(root, "a/{n}.png")
    images(root, "b/{n}.png", source=UNLABELLED)
    table(root / "labels.csv", "mask_path,scan,label", "b/{n}.png,a/{n}.png,{label}")
    assert (read(root).items, read(root).labels) == ([f"a/{n}.png" for n in EVERY], LABELS)


@pytest.mark.parametrize(("head", "row"), [("id,grade", "{n},{number}"), ("", "{n}.png,{label}")])
def test_folders_do_not_overrule_a_table_of_numbers_or_without_a_header(head, row, root):
    images(root, "site{half}/{n}.png")
    table(root / "labels.csv", head, row)
    with pytest.raises(InputError, match="--label folder"):
        read(root)


def test_tables_with_other_columns_for_the_same_images_are_joined(root):
    images(root, "img/{n}.png")
    table(root / "labels.csv", "id,label", "{n},{label}")
    table(root / "extra.csv", "id,patient,held_out", "{n},{pair},{late}", EVERY[::-1])
    assert held_out(root) == HELD_OUT and read(root).groups == [str(fields(n)["pair"]) for n in EVERY]


@pytest.mark.parametrize("head", ["image,kind", ""])
def test_a_test_table_may_have_its_classes_under_another_heading(head, root):
    images(root, "img/{n}.png")
    table(root / "train.csv", "file,species", "{n}.png,{label}", range(48))
    table(root / "test.csv", head, "{n}.png,{label}", TEST)
    assert held_out(root) == HELD_OUT


@pytest.mark.parametrize(
    ("patterns", "settings"),
    [
        ("{label}/train_{n} {label}/val_{n} {label}/test_{n}", {}),
        ("train_{label}_{n} val_{label}_{n} test_{label}_{n}", {}),
        ("train/{label}/{n} test/public/{label}/{n} test/private/{label}/{n}", {}),
        ("train/{label}_0_{n} val/{label}_1_{n} test/{label}_2_{n}", {}),
        ("a/{label}/{n} b/{label}/{n} c/{label}/{n}", {"split": "1=c"}),
    ],
)
def test_other_paths_that_give_a_test_split(patterns, settings, root):
    for pattern, rows in zip(patterns.split(), (TRAIN, VAL, TEST), strict=True):
        images(root, pattern + ".png", rows)
    assert held_out(root, **settings) == HELD_OUT


def test_a_number_at_the_end_of_a_name_may_be_the_class(root):
    images(root, "{n}_{number}.png")
    assert Counter(read(root, label="name").labels) == {"0": 20, "1": 20, "2": 20}


def test_a_tables_paths_give_groups_and_an_unlabelled_folder_is_no_class(root):
    images(root / "a", "study1/patient{pair}/{n}.png")
    table(root / "a/labels.csv", "path,label", "study1/patient{pair}/{n}.png,{label}")
    assert read(root / "a").groups == [f"patient{fields(n)['pair']}" for n in EVERY]
    images(root / "b", "{label}/{n}.png")
    images(root / "b", "unlabeled/{n}.png", TEST)
    assert Counter(read(root / "b").labels) == Counter(LABELS)


@pytest.mark.parametrize(
    ("head", "row", "option"),
    [
        ("y,grade", "{few},{number}", "--label"),
        ("age_label,diagnosis", "{few},{label}", "--label"),
        ("lesion,side", "{label},{half}", "--label"),
        ("label,mouse", "{label},{pair}", "--group"),
        ("label,data_split", "{label},{late}", "--split"),
    ],
)
def test_columns_with_two_readings_are_a_choice(head, row, option, root):
    images(root, "{n}.png")
    table(root / "labels.csv", f"file,{head}", "{n}.png," + row)
    with pytest.raises(InputError, match=option):
        read(root / "labels.csv")


@pytest.mark.parametrize("rows", [{"test_idx": np.array(TEST)}, {"test_mask": np.array(EVERY) >= 48}])
def test_an_array_may_select_the_test_rows(rows, tmp_path):
    np.savez(tmp_path / "set.npz", x=COLOUR, y=LABELS, **rows)
    assert held_out(tmp_path / "set.npz") == HELD_OUT


def test_arrays_of_a_public_and_a_private_test_split(tmp_path):
    parts = {"train": TRAIN, "public_test": VAL, "private_test": TEST}
    arrays = {
        f"{key}_{name}": each[rows]
        for name, rows in parts.items()
        for key, each in [("x", COLOUR), ("y", np.array(LABELS))]
    }
    np.savez(tmp_path / "set.npz", **arrays)
    assert Prepared(tmp_path / "set.npz").has_the_given_splits()


@pytest.mark.parametrize("suffix", [".npy", ".tif"])
def test_a_file_for_each_image_with_its_bands_first(suffix, root):
    bands = np.concatenate([COLOUR, UNLABELLED[..., :2]], 3)
    for n, image in enumerate(bands):
        (path := root / LABELS[n] / f"{n}{suffix}").parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".npy":
            np.save(path, image.transpose(2, 0, 1))
        else:
            planes = [Image.fromarray(image[..., band]) for band in range(5)]
            planes[0].save(path, save_all=True, append_images=planes[1:])
    data = Prepared(root)
    assert data.pairs() == pairs(bands)
    (batch,) = read_inputs([path], data.header.preprocessing, Data(), labelled=False)
    assert np.array_equal(batch.images, bands[-1:])
