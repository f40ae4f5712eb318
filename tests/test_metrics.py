"""Training for the metric in use, and the calibration of its confidence."""

import json

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from gecnn.data.sources import SAMPLE
from gecnn.training.metrics import accuracy, fit_temperature
from gecnn.training.sampling import Oversample
from tests.support import gecnn


def test_balanced_accuracy_is_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    labels, predictions = torch.randint(6, (2, 200), generator=generator) ** 2 % 7
    assert accuracy(predictions, labels, True) == pytest.approx(balanced_accuracy_score(labels, predictions))


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_the_temperature_of_scaled_true_logits_is_their_scale(temperature):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 5, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.03)


def test_a_small_set_without_errors_gives_laplaces_confidence():
    logits = torch.eye(3).repeat(6, 1)
    confidence = (logits / fit_temperature(logits, logits.argmax(1))).softmax(1).max()
    assert confidence == pytest.approx(19 / 20, abs=0.001)


def test_oversampling_gives_each_class_its_share_and_in_time_every_image():
    labels = torch.tensor([0] * 87 + [2] * 10 + [5] * 2)[torch.randperm(99)]
    orders = [Oversample(labels).order(torch.Generator().manual_seed(seed)) for seed in range(30)]
    assert labels[orders[0]].bincount().tolist() == [33, 0, 33, 0, 0, 33]
    assert set(orders[0][labels[orders[0]] == 2].bincount().tolist()) <= {0, 3, 4}
    assert len(torch.cat(orders).unique()) == 99


@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_a_short_training_learns_a_class_of_one_in_a_hundred(recipe, tmp_path):
    sample, arrays = np.load(SAMPLE), {}
    for split, source, rare in ("train", "train", 12), ("val", "test", 30), ("test", "test", 0):
        images, labels = sample[f"x_{source}"], sample[f"y_{source}"]
        if split != "train":
            half = slice(len(labels) // 2) if rare else slice(len(labels) // 2, None)
            images, labels = images[half], labels[half]
        kept = np.r_[np.flatnonzero(labels != 4)[:1188], np.flatnonzero(labels == 4)[: rare or 30]]
        arrays |= {f"x_{split}": images[kept], f"y_{split}": (labels[kept] == 4).astype(int)}
    np.savez(tmp_path / "rare.npz", **arrays)
    command = "train", "Conv2D 8 3 relu, MaxPooling2D 4, Dense 2", "--data", "rare.npz", "--recipe", recipe
    plain, default = (
        json.loads(gecnn(*command, "--epochs", 3, "--json", *more, cwd=tmp_path).stdout)["fitness"]
        for more in (["--set", "training.oversample=false"], [])
    )
    assert plain < 0.55 and default > 0.7
