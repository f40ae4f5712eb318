"""A checkpoint of each released format, as it was written then, opens whole and can be extended."""

import json
import shutil
from pathlib import Path

import pytest

from gecnn.checkpoint.file import load
from gecnn.checkpoint.layout import FORMAT
from tests.support import gecnn, history

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_format_opens_and_goes_on(version, tmp_path):
    path = shutil.copy(STORED / f"format-{version}.h5", tmp_path / "checkpoint.h5")
    then = [json.loads(line) for line in (STORED / f"format-{version}.jsonl").read_text().splitlines()]
    record = load(path)
    assert record.winner and record.populations and record.retrainings[-1].result.test
    count = record.budget
    gecnn("evolve", "--evaluations", count + 1, cwd=tmp_path)
    rows = history(tmp_path)
    assert [{key: row[key] for key in then[0]} for row in rows if row["index"] < count] == then
    assert [row["epochs"] > 0 for row in rows if row["index"] == count] == [True, True]
