"""From an untidy folder of pictures to a model that needs no gecnn, and its predictions."""

import csv
import io
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest

from gecnn.checkpoint.file import load, save
from gecnn.data.sources import SAMPLE
from gecnn.export.folder import onnx_files
from gecnn.export.source import model_source
from gecnn.network.assembly import assemble
from gecnn.records import Retraining, Stage
from gecnn.training.modules import build, restore
from tests.conftest import require
from tests.networks import ANY, draw
from tests.support import finish, gecnn, offline, private_tmpfs, refused, start
from tests.trainers import EVERYTHING

CLASSES = "=SUM(A1)", 'a"""b\\{0}, größe', "-1"
CHEAP = "--evaluations 2 --epochs 1 --set final.epochs=2 --set final.finalists=1 --set search.max_flops=8e6"
# Scores both forms of the model on the test images, in a process that cannot import gecnn.
JUDGE = """
import json, sys
sys.modules["gecnn"] = None
sys.path.insert(0, "model")
import numpy as np, onnxruntime, torch
import model
test = np.load("../test.npz")
images, truth = test["images"].transpose(0, 3, 1, 2) / np.float32(255), test["names"]
session = onnxruntime.InferenceSession("model/model.onnx")
outputs = (
    model.load()(torch.from_numpy(images)).detach().numpy(),
    np.concatenate([session.run(None, {"images": part})[0] for part in np.split(images, [1, 8])]),
)
print(json.dumps([np.mean(np.array(model.CLASSES)[logits.argmax(1)] == truth) for logits in outputs]))
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, arrays = tmp_path_factory.mktemp("export") / "My Photos", np.load(SAMPLE)
    for split, count in ("train", 240), ("test", 90):
        images, labels = arrays[f"x_{split}"], arrays[f"y_{split}"]
        images, labels = images[labels < 3][:count], labels[labels < 3][:count]
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (place := folder / split / CLASSES[label]).mkdir(parents=True, exist_ok=True)
            (place / ".DS_Store").write_bytes(b"\0")
            picture = Image.fromarray(image[..., 0]).convert(("L", "RGB", "RGBA", "P")[number % 4])
            if number % 5 == 0:
                picture = Image.fromarray(image[..., 0].astype("u2") << 4)  # as a 12-bit camera saves it
            picture.save(place / f"{number}.{'PNG' if number % 3 else 'png'}")
    np.savez(folder.parent / "test.npz", images=images, names=np.array(CLASSES)[labels])
    return folder


def searched(photos, name, *options):
    (folder := photos.parent / name).mkdir()
    gecnn("evolve", "--data", "../My Photos", *CHEAP.split(), *options, cwd=folder)
    gecnn("export", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def modern(photos):
    return searched(photos, "modern")


@pytest.fixture(scope="module")
def paper(photos):
    return searched(photos, "paper", "--grammar", "paper", "--set", "training.batch_size=16")


def rows(output):
    return list(csv.DictReader(io.StringIO(output)))


@pytest.mark.parametrize("name", ["modern", "paper"])
def test_the_source_onnx_and_predict_each_give_the_recorded_test_accuracy(name, request, photos):
    folder = request.getfixturevalue(name)
    record = load(folder / "checkpoint.h5")
    recorded = record.retrainings[-1].result.test
    assert record.experiment.training.recipe == name and recorded > 0.6
    assert (
        json.loads(finish(start(JUDGE, cwd=folder, program=[sys.executable, "-c"])).stdout) == [recorded] * 2
    )
    assert json.loads((folder / "model/model.json").read_text())["test_accuracy"] == recorded
    low, high = binomtest(round(90 * recorded), 90).proportion_ci(method="wilson")
    gecnn("report", cwd=folder)
    for shown in gecnn("status", cwd=folder).stdout, (folder / "report.html").read_text():
        assert f"90 images, 95% interval {low:.2%} to {high:.2%}" in shown
    predicted = rows(gecnn("predict", "model", photos / "test", cwd=folder).stdout)
    assert {row["label"] for row in predicted} == {"'=SUM(A1)", *CLASSES[1:]}
    assert (
        np.mean([row["label"].lstrip("'") == Path(row["path"]).parent.name for row in predicted]) == recorded
    )
    assert np.mean([float(row["confidence"]) for row in predicted]) == pytest.approx(recorded, abs=0.08)
    assert sys.prefix.encode() not in (folder / "model/model.onnx").read_bytes()


def test_lost_weights_are_trained_again_and_any_other_candidate_can_be(modern, photos, tmp_path):
    shutil.copy(modern / "checkpoint.h5", tmp_path)
    record = load(tmp_path / "checkpoint.h5")
    gecnn("export", cwd=tmp_path)
    weights = (tmp_path / "model/model.safetensors").read_bytes()
    assert weights == (modern / "model/model.safetensors").read_bytes()
    other, moved = record.candidates[1 - record.winner.index], shutil.copytree(photos, tmp_path / "moved")
    gecnn("export", "--candidate", f"0:{other.index}", "--epochs", "1", "--data", moved, cwd=tmp_path)
    manifest = json.loads((tmp_path / "model/model.json").read_text())
    assert (manifest["network"], manifest["epochs"]) == (other.network, 1)
    next(moved.rglob("*.png")).unlink()
    assert "other images" in refused("export", "--epochs", "1", "--data", moved, cwd=tmp_path)
    assert "other images" in refused("export", modern / "checkpoint.h5", "--data", moved, cwd=tmp_path)
    assert not list(tmp_path.glob("gecnn-training-*"))


def test_an_export_onto_a_full_disk_leaves_the_earlier_one_whole(modern, paper, tmp_path):
    require(offline(), "namespaces")
    (tmp_path / "disk").mkdir()
    script = f"""
    cp -r {paper}/model disk/ && head -c 12000 /dev/zero > disk/spare
    cat /dev/zero > disk/ballast 2> /dev/null; rm disk/spare
    "$@"; status=$?; diff -r {paper}/model disk/model && exit $status
    """
    launcher = *private_tmpfs("disk", "8m"), "sh", "-c", script, "sh"
    command = "export", modern / "checkpoint.h5", "--output", "disk/model"
    done = gecnn(*command, launcher=launcher, cwd=tmp_path, status=1)
    assert "No space left" in done.stderr and "Traceback" not in done.stderr and not done.stdout


def test_an_extended_search_exports_the_earlier_winner_until_it_has_a_new_model(modern, tmp_path):
    record = load(modern / "checkpoint.h5")
    other = record.candidates[1 - record.winner.index]
    pending = Retraining(run=0, index=other.index, stage=Stage.FINAL, repeat=0)
    save(
        tmp_path / "checkpoint.h5",
        replace(record, winner=other, stage=Stage.FINAL, retrainings=[pending, *record.retrainings]),
    )
    shutil.copytree(modern / "checkpoint.h5.files", tmp_path / "checkpoint.h5.files")
    assert "the winner from before" in gecnn("export", cwd=tmp_path).stdout
    assert (tmp_path / "model/model.json").read_text() == (modern / "model/model.json").read_text()


def test_predict_refuses_a_mixture_of_two_exports(modern, paper, photos, tmp_path):
    shutil.copytree(paper / "model", tmp_path / "model")
    shutil.copy(modern / "model/model.json", tmp_path / "model")
    assert "different exports" in refused("predict", "model", photos / "test", cwd=tmp_path)


def test_a_search_that_stored_no_temperature_gets_it_from_a_training_without_the_validation_images(
    modern, tmp_path
):
    record = load(modern / "checkpoint.h5")
    for candidate in record.candidates:
        candidate.result = replace(candidate.result, temperature=None)
    save(tmp_path / "checkpoint.h5", record)
    shutil.copytree(modern / "checkpoint.h5.files", tmp_path / "checkpoint.h5.files")
    assert "calibrates its confidence" in gecnn("export", cwd=tmp_path).stdout
    assert (tmp_path / "model/model.json").read_text() == (modern / "model/model.json").read_text()
    assert json.loads((tmp_path / "model/model.json").read_text())["temperature"] < 0.9
    record.winner.flops *= 10**6  # as if it had been found on GPUs
    save(tmp_path / "checkpoint.h5", record)
    assert "stays uncalibrated: that training would take" in gecnn("export", cwd=tmp_path).stdout
    assert json.loads((tmp_path / "model/model.json").read_text())["temperature"] is None


def test_what_cannot_be_exported_or_predicted_is_named_and_nothing_is_lost(modern, photos, tmp_path):
    checkpoint, good = modern / "checkpoint.h5", next(photos.rglob("*.png"))
    (tmp_path / "model.py").write_text("mine")
    assert "would be lost" in refused("export", checkpoint, "--output", ".", cwd=tmp_path)
    assert (tmp_path / "model.py").read_text() == "mine"
    assert "no candidate 7" in refused("export", checkpoint, "--candidate", "7", cwd=tmp_path)
    assert "as in 0:17" in refused("export", checkpoint, "--candidate", "best", cwd=tmp_path)
    assert "has no model.json" in refused("predict", ".", good, cwd=tmp_path)
    (tmp_path / "torn.png").write_bytes(good.read_bytes()[:60])
    done = gecnn("predict", modern / "model", "torn.png", good, "absent.jpg", cwd=tmp_path, status=2)
    assert [row["path"] for row in rows(done.stdout)] == [str(good)]
    assert "torn.png" in done.stderr and "absent.jpg" in done.stderr


def trained(network):
    model = build(network, torch.Generator().manual_seed(0), standardised=True)
    weights = {name: t + torch.rand(t.shape) / 9 if t.ndim else t for name, t in model.state_dict().items()}
    return restore(network, weights, True, torch.device("cpu")), weights


def test_the_source_of_any_network_computes_that_network():
    images = torch.rand(3, 4, 13, 10)
    for network in draw(ANY, (13, 10, 4), 100):
        (model, weights), module = trained(network), {"__file__": "model.py"}
        exec(model_source(network, True, "abcdefg"), module)
        (written := module["Model"]().eval()).load_state_dict(weights)
        assert written(images).equal(model(images)), network.text


def test_onnx_runtime_agrees_on_every_layer_and_on_every_overhang_of_a_pooling():
    poolings = (
        f"{kind}Pooling2D {size} {padding} Flatten"
        for kind in ("Max", "Average")
        for size in ("2", "3x4", "6", "12x7", "5x9")
        for padding in ("same", "valid")
    )
    body = EVERYTHING.removeprefix("Whitening 2 same,")
    network = assemble(
        [f"Whitening 2 same Parallel {' Branch '.join(poolings)} Branch {body} End Dense 9"], (13, 10, 3), 9
    )
    model, images = trained(network)[0], torch.rand(5, 3, 13, 10)
    session = onnxruntime.InferenceSession(onnx_files(model, network, {})["model.onnx"])
    (logits,) = session.run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(logits), model(images), atol=1e-4, rtol=1e-4)
