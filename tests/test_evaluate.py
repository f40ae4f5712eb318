"""`train --output`, `evaluate` and `predict --probabilities`, and the intervals of test scores."""

import csv
import io
import json
import runpy

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics

from gecnn.data.sources import SAMPLE
from gecnn.records import Outcome, Result
from gecnn.results.intervals import accuracy_score, balanced_score, scores_of
from tests.support import gecnn, refused

NETWORK = "Conv2D 8 3 strides=2, BatchNormalization, Activation relu, Dense 3"
NAMES = np.array(["coat", "label", "shirt"])


def sample(split, count):
    with np.load(SAMPLE) as arrays:
        images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
    kept = np.flatnonzero(np.isin(labels, (2, 4, 8)))[:count]
    return images[kept], NAMES[labels[kept] // 4]


def train(folder, *options):
    return json.loads(
        gecnn("train", NETWORK, *options, "--epochs", 2, "--output", "model", "--json", cwd=folder).stdout
    )


def evaluate(folder, *arguments):
    return json.loads(gecnn("evaluate", "model", *arguments, "--json", cwd=folder).stdout)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """From a table with two columns of categories, and `train` and `val` as its only splits."""
    folder, rows = tmp_path_factory.mktemp("evaluate"), ["file,kind,shelf,split"]
    for split, source, count in ("train", "train", 240), ("val", "test", 120):
        for number, (image, name) in enumerate(zip(*sample(source, count), strict=True)):
            (place := folder / split / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[..., 0]).save(place / f"{number}.png")
            rows.append(f"{split}/{name}/{number}.png,{name},s{number % 2},{split}")
    (folder / "clothes.csv").write_text("\n".join(rows))
    return folder, train(folder, "--data", "clothes.csv", "--label", "kind")


def test_evaluate_gives_the_recorded_accuracy_and_scikit_learns_figures(trained):
    folder, result = trained
    found, manifest = evaluate(folder, "clothes.csv"), json.loads((folder / "model/model.json").read_text())
    assert 0.4 < found["accuracy"] == result["test"] == manifest["test_accuracy"] < 1
    assert found["interval"] == result["test_interval"] == manifest["test_interval"]
    assert found["images"] == result["test_images"] == manifest["test_images"] == 120
    assert manifest["data"]["trained_on"] == {"train": pytest.approx(0.85 * 240, abs=2)}
    assert manifest["data"]["splits"]["test"].startswith("given")
    rows = list(
        csv.DictReader(io.StringIO(gecnn("predict", "model", "val", "--probabilities", cwd=folder).stdout))
    )
    truth, labels = [row["path"].split("/")[1] for row in rows], [row["label"] for row in rows]
    probabilities = np.array([[float(row[f"p_{name}"]) for name in NAMES] for row in rows])
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, probabilities, multi_class="ovr"))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(truth, labels))
    for name, row in metrics.classification_report(truth, labels, output_dict=True).items():
        if name in NAMES:
            assert list(found["classes"][name].values()) == pytest.approx(list(row.values()))


def test_a_folder_and_arrays_of_the_same_images_score_alike_also_with_some_classes(trained):
    folder, (images, names) = trained[0], sample("test", 120)
    np.savez(folder / "all.npz", x=images, y=names)
    np.savez(folder / "coats.npz", x=images[names == "coat"], y=np.char.upper(names[names == "coat"]))
    whole, coats = evaluate(folder, "all.npz"), evaluate(folder, "coats.npz")
    assert whole["classes"] == evaluate(folder, "val")["classes"]
    assert coats["accuracy"] == whole["classes"]["coat"]["recall"] and coats["auc"] is None
    text = gecnn("evaluate", "model", "all.npz", cwd=folder).stdout
    assert (
        f"Accuracy: {whole['accuracy']:.2%} (120 images, 95% interval {whole['interval'][0]:.2%} to" in text
    )


def test_evaluate_names_an_unknown_class_and_an_unreadable_image(trained, tmp_path):
    model = trained[0] / "model"
    assert "the class 's0'" in refused("evaluate", model, "clothes.csv", "--label", "shelf", cwd=trained[0])
    for name in NAMES:
        (tmp_path / name).mkdir()
        Image.new("L", (9, 9)).save(tmp_path / name / "1.png")
    (tmp_path / "coat/torn.png").write_bytes(b"\x89PNG")
    assert "torn.png" in refused("evaluate", model, ".", cwd=tmp_path)
    assert (
        "(3 images" in gecnn("evaluate", model, ".", "--set", "data.skip_invalid=true", cwd=tmp_path).stdout
    )


def test_the_scaling_of_many_signed_channels_travels_with_the_model(tmp_path):
    def bands(split, count):
        images, names = sample(split, count)
        return (images * np.arange(1, 6) * 7 - 900).astype("i2"), names

    (x, y), (x_test, y_test) = bands("train", 240), bands("test", 90)
    x_test[0, 0, 0] = 30_000
    np.savez(tmp_path / "bands.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    np.save(tmp_path / "new.npy", x_test)
    recorded = train(tmp_path, "--data", "bands.npz")["test"]
    assert evaluate(tmp_path, "bands.npz")["accuracy"] == recorded > 0.4
    rows = list(csv.DictReader(io.StringIO(gecnn("predict", "model", "new.npy", cwd=tmp_path).stdout)))
    module = runpy.run_path(str(tmp_path / "model/model.py"))
    logits = module["load"]()(module["scale"](torch.from_numpy(x_test).permute(0, 3, 1, 2)))
    assert [row["label"] for row in rows] == NAMES[logits.argmax(1)].tolist()
    assert np.mean(NAMES[logits.argmax(1)] == y_test) == recorded


@pytest.mark.parametrize(("hits", "images"), [(0, 5), (131, 153), (36, 36), (9971, 10_000)])
def test_the_accuracys_interval_is_scipys(hits, images):
    expected = binomtest(hits, images).proportion_ci(method="wilson")
    assert accuracy_score(hits / images, images).interval == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize("sizes", [(990, 10), (30, 30, 5), (200, 200)])
def test_the_balanced_interval_covers_the_true_value_about_19_times_in_20(sizes):
    recalls = np.array([0.95, 0.7, 0.5][: len(sizes)])
    draws = np.random.default_rng(0).binomial(sizes, recalls, (2000, len(sizes))) / sizes
    low, high = np.array([balanced_score(draw, sizes).interval for draw in draws]).T
    assert 0.92 < np.mean((low <= recalls.mean()) & (recalls.mean() <= high)) < 0.985


def test_several_trainings_share_one_test_set():
    matrices = ((0, 0, 8), (1, 0, 1), (1, 1, 1)), ((0, 0, 6), (0, 1, 2), (1, 1, 2))
    accuracy, balanced = scores_of(
        [Result(Outcome.OK, test=t, confusion=m) for t, m in zip((0.9, 0.8), matrices, strict=True)]
    )
    assert (accuracy.value, accuracy.images, balanced.value) == pytest.approx(
        (0.85, 10, (14 / 16 + 3 / 4) / 2)
    )
