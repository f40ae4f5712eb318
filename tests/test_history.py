"""One seed, one history: whole searches that really train, through the command line."""

import csv
import json
import os
import shutil
import signal
from statistics import fmean, stdev

import h5py
import pytest

from gecnn.checkpoint.file import load
from tests.support import TINY, await_record, finish, gecnn, history, mpich, refused, start
from tests.test_data import DIGITS, write_mnist

# The paper's grammar, less the choices that make most genomes too slow or invalid for a test.
GRAMMAR = """
<net>  ::= <conv> <more> <head> Dense 10
<more> ::= '' | <pool> | <pool> <conv>
<head> ::= '' | Dropout [0.0, 0.6] | Dense [8, 40] Dropout 0.25
<conv> ::= Conv2D [2, 9] <size> <act>
<pool> ::= MaxPooling2D <size> same | AveragePooling2D <size> valid
<size> ::= 2 | 3 | (5, 4) | 7
<act>  ::= relu | selu | tanh | linear
"""


def evolve(folder, engine, *more):
    (folder / "g.bnf").write_text(GRAMMAR)
    stopping = f"training.early_stopping={engine == 'tree'}"
    options = "--grammar", "g.bnf", "--engine", engine, "--runs", 2, "--evaluations", 50, "--seed", 3
    return (
        "evolve",
        *TINY,
        *options,
        "--epochs",
        4,
        "--set",
        stopping,
        "--set",
        "training.batch_size=32",
        *more,
    )


def story(folder):
    """All that must be reproducible."""
    record = load(folder / "checkpoint.h5")
    curves = [trial.result.curve for trial in (*record.candidates, *record.retrainings)]
    finals = [(again.result.test, again.result.weights) for again in record.retrainings]
    return history(folder), curves, finals, record.populations, (record.winner.run, record.winner.index)


@pytest.fixture(scope="module", params=["ge", "tree"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def reference(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp(engine)
    gecnn(*evolve(folder, engine), cwd=folder)
    return folder


def test_the_reference_trains_many_distinct_networks(reference, engine):
    rows = history(reference)
    trained = [row for row in rows if row["epochs"] and not row["reused"]]
    assert [(row["run"], row["index"]) for row in rows] == [(run, n) for run in (0, 1) for n in range(50)]
    assert len({row["network"] for row in trained}) > 40
    assert len({row["fitness"] for row in trained}) > 25
    assert sum("Dropout" in row["network"] for row in trained) > 10
    assert any(row["reused"] if engine == "ge" else row["outcome"] == "stopped" for row in rows)


def test_the_number_of_ranks_changes_nothing(engine, reference, tmp_path):
    """The reference has no launcher, and the next test resumes on 2 and 3 ranks."""
    ranks = {"ge": 1, "tree": 6}[engine]
    gecnn(*evolve(tmp_path, engine), cwd=tmp_path, launcher=mpich(ranks))
    assert story(tmp_path) == story(reference)
    if ranks > 1:
        assert len({c.result.worker for c in load(tmp_path / "checkpoint.h5").candidates} - {""}) >= 4


def test_sigkill_and_a_resume_on_other_ranks_change_nothing(engine, reference, tmp_path):
    moments = [
        (0, lambda record: True),
        (3, lambda record: sum(c.trained and bool(c.result) for c in record.candidates) >= 12),
        (0, lambda record: len(record.candidates) > 70),
    ]
    for ranks, moment in moments:
        process = start(*evolve(tmp_path, engine), cwd=tmp_path, launcher=mpich(ranks))
        await_record(process, tmp_path, moment)
        os.killpg(process.pid, signal.SIGKILL)
        finish(process, -signal.SIGKILL)
    saved = [c for c in load(tmp_path / "checkpoint.h5").candidates if c.result]
    (tmp_path / "g.bnf").unlink()
    gecnn("evolve", cwd=tmp_path, launcher=mpich(2))
    assert story(tmp_path) == story(reference)
    candidates = load(tmp_path / "checkpoint.h5").candidates
    assert all(candidates[50 * c.run + c.index] == c for c in saved)


def test_27_evaluations_extended_to_50_equal_50_in_one_go(engine, reference, tmp_path):
    gecnn(*evolve(tmp_path, engine, "--evaluations", 27, "--retrain", 1), cwd=tmp_path)
    assert history(tmp_path) == [row for row in history(reference) if row["index"] < 27]
    gecnn("evolve", "--evaluations", 50, "--retrain", 2, cwd=tmp_path)
    assert story(tmp_path) == story(reference)
    assert len(list(tmp_path.glob("checkpoint.h5.files/weights-*"))) == 1


def test_only_the_winners_final_trainings_meet_the_test_set(reference):
    record, summary = (
        load(reference / "checkpoint.h5"),
        json.loads(gecnn("status", "--json", cwd=reference).stdout),
    )
    tested = [trial for trial in (*record.candidates, *record.retrainings) if trial.result.test is not None]
    winner = record.winner.run, record.winner.index
    assert [(t.stage, t.repeat, (t.run, t.index)) for t in tested] == [("final", n, winner) for n in (0, 1)]
    assert tested[0].result.curve != tested[1].result.curve
    scores, test = [trial.result.test for trial in tested], summary["test"]
    assert (test["mean"], test["deviation"], test["best"]) == (fmean(scores), stdev(scores), max(scores))
    assert f"mean {fmean(scores):.2%}" in gecnn("status", cwd=reference).stdout
    assert summary["paper"] is None


def test_the_csv_and_plain_h5py_show_the_same_history(reference):
    rows, table = (
        history(reference),
        list(csv.DictReader(gecnn("history", cwd=reference).stdout.splitlines())),
    )
    assert [float(row["fitness"]) if row["fitness"] else None for row in table] == [
        r["fitness"] for r in rows
    ]
    with h5py.File(reference / "checkpoint.h5") as file:
        columns, last = file["candidates"], rows[-1]
        assert columns["genome"][slice(*columns["genome_offsets"][-2:])].tolist() == last["genome"]
        assert columns["network"].asstr()[-1] == last["network"]
        assert file.attrs["grammar"] == GRAMMAR
        assert set(file["populations/run"]) == {0, 1}


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        (["--seed", 4], "search.seed is 3, not 4"),
        (["--data", "mnist"], "data.name is fashion-sample, not mnist"),
        (["--grammar", "paper"], "grammar (g.bnf, as it was then) has other rules than paper"),
        (["--evaluations", 49], "search.evaluations is 50, which cannot be lowered to 49"),
        (["cifar10"], "training.epochs is 4, not 50"),
    ],
)
def test_another_search_is_refused_and_the_file_untouched(options, difference, reference, tmp_path):
    path = shutil.copy(reference / "checkpoint.h5", tmp_path / "checkpoint.h5")
    before = path.stat().st_mtime_ns, (tmp_path / "checkpoint.h5").read_bytes()
    assert difference in refused("evolve", *options, cwd=tmp_path)
    assert (path.stat().st_mtime_ns, (tmp_path / "checkpoint.h5").read_bytes()) == before


def test_other_images_under_the_same_name_are_refused(tmp_path):
    write_mnist(tmp_path / "first")
    write_mnist(tmp_path / "second", digits=255 - DIGITS)
    gecnn("evolve", *TINY, "--data", "mnist", "--data-dir", "first", "--evaluations", 2, cwd=tmp_path)
    before = (tmp_path / "checkpoint.h5").read_bytes()
    assert "other images or labels" in refused("evolve", "--data-dir", "second", cwd=tmp_path)
    assert (tmp_path / "checkpoint.h5").read_bytes() == before
    gecnn("evolve", "--evaluations", 3, cwd=tmp_path)  # finds the first folder by itself
    assert len(history(tmp_path)) == 3
