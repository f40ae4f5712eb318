import gzip
import os
import pickle
import struct
import tarfile
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from gecnn.config.experiment import Data
from gecnn.data.formats import CIFAR_BATCHES
from gecnn.data.prepared import read_header
from gecnn.data.sources import prepare
from gecnn.data.standard import SOURCES, find_files
from gecnn.errors import InputError

RANDOM = np.random.default_rng(0)
PIXELS, LABELS = (
    RANDOM.integers(256, size=(6, 8, 3072), dtype="u1"),
    RANDOM.integers(10, size=(6, 8), dtype="u1"),
)
DIGITS = RANDOM.integers(256, size=(28, 9, 7), dtype="u1")


def prepared(name, folder, **settings):
    return prepare(Data(name=name, **settings), folder, folder / "spare", lambda text: None)


def write_mnist(folder, suffix="", mark="-", digits=DIGITS):
    folder.mkdir(parents=True, exist_ok=True)
    for split, images in ("train", digits[:20]), ("t10k", digits[20:]):
        for kind, array in ("images", images), ("labels", np.arange(len(images), dtype="u1") % 10):
            content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            name = f"{split}-{kind}{mark}idx{array.ndim}-ubyte{suffix}"
            (folder / name).write_bytes(gzip.compress(content) if suffix else content)


def python2_batch(pixels, labels):
    """A batch as the publisher's Python 2 and cPickle wrote it."""
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x08M\x00\x0c\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
    )
    listed = b"".join(b"K" + bytes([label]) for label in labels)
    body = array + struct.pack("<I", pixels.size) + pixels.tobytes() + b"tb"
    content = (
        b"\x80\x02}q\x01(U\x0bbatch_labelU\x01xU\x06labelsq\x02]q\x03("
        + listed
        + b"eU\x04data"
        + body
        + b"u."
    )
    assert (pickle.loads(content, encoding="latin1")["data"] == pixels).all()
    return content


CIFAR_FORMS = {
    "binary": lambda pixels, labels: np.column_stack([labels, pixels]).tobytes(),
    "python 2": python2_batch,
    "protocol 2": lambda pixels, labels: pickle.dumps({b"data": pixels, b"labels": labels.tolist()}, 2),
    "protocol 5": lambda pixels, labels: pickle.dumps({"labels": labels.tolist(), "data": pixels}, 5),
    "by columns": lambda pixels, labels: pickle.dumps(
        {"data": pixels.copy("F"), "labels": labels.tolist()}, 4
    ),
}


def write_cifar(folder, form):
    (batches := folder / f"cifar-10-batches-{'bin' if form == 'binary' else 'py'}").mkdir()
    for name, pixels, labels in zip(CIFAR_BATCHES, PIXELS, LABELS, strict=True):
        (batches / f"{name}{'.bin' * (form == 'binary')}").write_bytes(CIFAR_FORMS[form](pixels, labels))
    return batches


def test_the_real_data_sets_are_split_as_in_the_paper(real_data):
    cifar, mnist = (load_file(prepared(name, real_data)) for name in ("cifar10", "mnist"))
    for arrays, shape, size in (cifar, (32, 32, 3), 40_000), (mnist, (28, 28, 1), 50_000):
        assert arrays["train_images"].shape == (size, *shape)
        assert arrays["validation_images"].shape == arrays["test_images"].shape == (10_000, *shape)
    assert cifar["validation_labels"][:5].tolist() == [6, 9, 9, 4, 1]  # frog, truck, truck, deer, automobile
    assert cifar["validation_images"][0, 0, :2].tolist() == [[59, 62, 63], [43, 46, 45]]
    assert mnist["validation_labels"][:5].tolist() == [5, 0, 4, 1, 9]
    assert mnist["test_labels"][:5].tolist() == [7, 2, 1, 0, 4]


@pytest.mark.filterwarnings("ignore:.*numpy.core", "ignore:.*align")
@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("form", CIFAR_FORMS)
def test_each_form_of_cifar_gives_the_same_images(form, archived, tmp_path):
    batches, folder = write_cifar(tmp_path, form), tmp_path / "archived" if archived else tmp_path
    if archived:
        folder.mkdir()
        with tarfile.open(
            folder / f"cifar-10-{'binary' if form == 'binary' else 'python'}.tar.gz", "w:gz"
        ) as tar:
            tar.add(batches, batches.name)
    arrays = load_file(prepared("cifar10", folder))
    splits = "validation", "train", "test"
    images, labels = (
        np.concatenate([arrays[f"{s}_{kind}"] for s in splits]) for kind in ("images", "labels")
    )
    assert (images.transpose(0, 3, 1, 2).reshape(PIXELS.shape) == PIXELS).all()
    assert (labels == LABELS.flatten()).all()


@pytest.mark.parametrize(
    ("below", "suffix", "mark"), [("MNIST/raw", "", "-"), ("", ".gz", "-"), ("mnist", "", ".")]
)
def test_each_form_of_mnist_gives_the_same_images(below, suffix, mark, tmp_path):
    write_mnist(tmp_path / below, suffix, mark)
    arrays = load_file(prepared("mnist", tmp_path))
    images = np.concatenate([arrays[f"{split}_images"] for split in ("validation", "train", "test")])
    assert (images[..., 0] == DIGITS).all()


def test_mnist_and_fashion_mnist_are_never_taken_for_each_other(tmp_path):
    write_mnist(tmp_path)
    labels = tmp_path / "t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:8] + bytes([9, 2, 1, 1, 6, 1, 4, 6]))  # boot, pullover, trousers
    assert read_header(prepared("fashion-mnist", tmp_path)).class_names[9] == "Ankle boot"
    assert not find_files(SOURCES["mnist"], tmp_path)
    labels.write_bytes(labels.read_bytes()[:8] + bytes([7, 2, 1, 0, 4, 1, 4, 9]))
    assert find_files(SOURCES["mnist"], tmp_path) and not find_files(SOURCES["fashion-mnist"], tmp_path)


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("form", ["binary", "python"])
def test_cifar100_has_its_fine_labels(form, archived, tmp_path):
    (folder := tmp_path / "unpacked" / f"cifar-100-{form}").mkdir(parents=True)
    fine = LABELS[:2] * 11
    for name, pixels, coarse, labels in zip(("train", "test"), PIXELS, LABELS[2:], fine, strict=False):
        if form == "binary":
            (folder / f"{name}.bin").write_bytes(np.column_stack([coarse, labels, pixels]).tobytes())
        else:
            batch = {"coarse_labels": coarse.tolist(), "fine_labels": labels.tolist(), "data": pixels}
            (folder / name).write_bytes(pickle.dumps(batch, 2))
    with tarfile.open(tmp_path / f"{folder.name}.tar.gz", "w:gz") as tar:
        tar.add(folder, folder.name)
    arrays = load_file(path := prepared("cifar100", tmp_path if archived else folder.parent))
    assert (arrays["test_images"].transpose(0, 3, 1, 2).reshape(8, -1) == PIXELS[1]).all()
    assert (arrays["test_labels"] == fine[1]).all() and (arrays["train_labels"] == fine[0, 2:]).all()
    assert read_header(path).class_names[::99] == ("apple", "worm")


def test_a_standard_set_can_be_resized(tmp_path):
    write_mnist(tmp_path, digits=DIGITS.repeat(2, 1).repeat(2, 2))
    assert read_header(prepared("mnist", tmp_path)).image == (18, 14, 1)
    assert (load_file(prepared("mnist", tmp_path, image_size=9))["test_images"][..., 0] == DIGITS[20:]).all()


def test_the_fingerprint_is_the_one_that_released_checkpoints_hold(tmp_path):
    assert read_header(prepared("fashion-sample", tmp_path)).fingerprint.startswith("68fe8d3adefb8d71f1df")


def test_a_prepared_file_of_an_earlier_revision_is_never_read(tmp_path, monkeypatch):
    write_mnist(tmp_path)
    with monkeypatch.context() as earlier:
        earlier.setattr("gecnn.data.cache.REVISION", 0)
        prepared("mnist", tmp_path).write_bytes(b"another layout")
    assert read_header(prepared("mnist", tmp_path)).image == (9, 7, 1)


def test_a_pickle_is_never_run(tmp_path):
    batches = write_cifar(tmp_path, "protocol 2")
    (batches / "test_batch").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(InputError, match="test_batch is cut short, or is not a CIFAR batch"):
        prepared("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "pattern", "keep"),
    [("mnist", "train-images*", 100), ("mnist", "t10k-labels*", 3), ("cifar10", "*/*_2.bin", 3073 * 7)],
)
def test_a_truncated_file_is_named(name, pattern, keep, tmp_path):
    write_mnist(tmp_path)
    write_cifar(tmp_path, "binary")
    os.truncate(path := next(tmp_path.glob(pattern)), keep)
    with pytest.raises(InputError, match=f"damaged: {path.stem}"):
        prepared(name, tmp_path)


def test_data_is_prepared_again_only_when_its_files_change(tmp_path):
    write_mnist(tmp_path)
    written = (first := prepared("mnist", tmp_path)).stat().st_mtime_ns
    assert prepared("mnist", tmp_path).stat().st_mtime_ns == written
    time.sleep(0.01)
    write_mnist(tmp_path, digits=255 - DIGITS)
    assert read_header(prepared("mnist", tmp_path)).fingerprint != read_header(first).fingerprint


def test_a_data_folder_that_takes_no_prepared_file_leaves_it_to_the_spare_one(tmp_path):
    write_mnist(tmp_path)
    (tmp_path / "prepared").touch()
    assert prepared("mnist", tmp_path).parent == tmp_path / "spare"


def test_a_standard_set_has_no_columns_to_choose(tmp_path):
    with pytest.raises(InputError, match="fixed labels and splits; leave out --label"):
        prepared("fashion-sample", tmp_path, group="patient")
