"""Searches and an export that gecnn 0.2.0 made on a user's own data."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gecnn.checkpoint.file import load
from gecnn.checkpoint.resume import resume
from gecnn.commands import predict
from gecnn.config.experiment import make_experiment
from gecnn.errors import InputError
from tests import stored_data
from tests.pictures import NUMBERS, Prepared
from tests.support import gecnn

STORED = Path(__file__).with_name("stored") / "0.2.0"


def as_stored(name, source):
    return Prepared(source, **load(STORED / f"{name}.h5").experiment.data.model_dump(exclude={"name"}))


@pytest.mark.parametrize("name", ["lone_val", "table", "twelve_bits"])
def test_the_stored_settings_give_the_stored_splits_and_pixels(name, tmp_path):
    record = load(STORED / f"{name}.h5")
    header = as_stored(name, getattr(stored_data, name)(tmp_path / "set")).header
    assert (header.fingerprint, header.preprocessing) == (record.fingerprint, record.preprocessing)


def test_an_experiment_file_without_the_new_setting_still_resumes():
    record = load(path := STORED / "table.h5")
    named = make_experiment(
        {key: value for key, value in record.experiment.settings().items() if key != "data.legacy"}
        | {"search.grammar": None}
    )
    assert resume(path, record, named, {}).experiment.data.legacy


def test_a_search_whose_pixels_were_read_wrongly_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"wrongly: it reduced the values from 29300 to 295\d\d to about 1 "):
        as_stored("thermal", stored_data.thermal(tmp_path / "set"))
    waves = np.sin(np.arange(400) / 9 + np.arange(60)[:, None])
    for images, reason in (waves, "folded each signal"), (np.ones((60, 48, 4096), "u1"), "48x4096 to 1x64"):
        np.savez(tmp_path / "set.npz", x=images, y=NUMBERS)
        with pytest.raises(InputError, match=reason):
            as_stored("thermal", tmp_path / "set.npz")


def test_a_search_goes_on_lists_its_images_and_exports(tmp_path):
    shutil.copy(STORED / "lone_val.h5", tmp_path / "checkpoint.h5")
    source = stored_data.lone_val(tmp_path / "set")
    gecnn("evolve", "--evaluations", 2, "--data", source, "--data-dir", "store", cwd=tmp_path)
    shutil.rmtree(source)
    rows = list(csv.DictReader(io.StringIO(gecnn("data", "checkpoint.h5", "--list", cwd=tmp_path).stdout)))
    assert len(rows) == 59 and all(
        (row["split"] == "validation") == row["item"].startswith("val/") for row in rows
    )
    gecnn("export", cwd=tmp_path)
    assert json.loads((tmp_path / "model/model.json").read_text())["input"]["height"] == 8


def test_an_export_predicts_as_it_did(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    predict.run(STORED / "model", [stored_data.twelve_bits(Path("set"))], {}, with_probabilities=False)
    now, then = (
        list(csv.DictReader(io.StringIO(text)))
        for text in (capsys.readouterr().out, (STORED / "predictions.csv").read_text())
    )
    assert [(row["path"], row["label"]) for row in now] == [(row["path"], row["label"]) for row in then]
    assert [float(row["confidence"]) for row in now] == pytest.approx(
        [float(row["confidence"]) for row in then], abs=2e-4
    )
