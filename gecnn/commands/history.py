"""`gecnn history`: one row per candidate, as CSV or JSON lines."""

import csv
import json
import sys
from pathlib import Path

from gecnn.checkpoint.file import load
from gecnn.csv_cells import cell
from gecnn.results.history import FIELDS, row


def run(checkpoint: Path, as_json: bool) -> None:
    rows = map(row, load(checkpoint).candidates)
    if as_json:
        sys.stdout.writelines(json.dumps(each) + "\n" for each in rows)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(FIELDS)
    writer.writerows(map(cell, each.values()) for each in rows)
