"""Networks learn from floats, from many channels and from signals."""

import csv
import io
import json

import numpy as np

from tests.support import gecnn

RANDOM = np.random.default_rng(0)
LABELS = np.arange(300) % 3


def test_a_search_learns_from_one_of_13_bands_and_its_export_predicts_raw_values(tmp_path):
    tiles = RANDOM.normal(29_000, 20, (300, 13, 16, 16))
    tiles[:, 11] += 30 * LABELS[:, None, None]
    tiles[::7, :, 0, 0] = 65_535
    np.savez(tmp_path / "tiles.npz", x=tiles.astype("u2"), y=LABELS)
    budget = "--evaluations 1 --epochs 1 --set final.epochs=2 --set search.max_flops=8e6 --device cpu"
    gecnn("evolve", "--data", "tiles.npz", *budget.split(), cwd=tmp_path)
    gecnn("export", cwd=tmp_path)
    rows = csv.DictReader(io.StringIO(gecnn("predict", "model", "tiles.npz", cwd=tmp_path).stdout))
    assert np.mean([int(row["label"]) for row in rows] == LABELS) > 0.9


def test_a_network_learns_from_signals(tmp_path):
    waves = np.sin(np.arange(400) * (1 + LABELS[:, None]) / 4 + RANDOM.random((300, 1)) * 6)
    np.savez(tmp_path / "waves.npz", x=1e-6 * (waves + RANDOM.normal(0, 0.1, waves.shape)), y=LABELS)
    network = "Whitening 2x2 same, Conv2D 16 3x3 same relu, BatchNorm, GlobalAveragePooling2D, Dense 3"
    out = gecnn(
        "train", network, "--data", "waves.npz", "--epochs", 6, "--json", "--device", "cpu", cwd=tmp_path
    )
    assert json.loads(out.stdout)["test"] > 0.9
