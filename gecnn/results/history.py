"""One row per candidate, with nothing in it that depends on timing or on the workers."""

import csv
import json
import re
from typing import Any, TextIO

from gecnn.checkpoint.layout import PENDING
from gecnn.records import Candidate, Record

FIELDS = (
    *("run", "index", "genome", "network", "outcome", "fitness", "epochs", "parameters", "flops", "reused"),
    *("parents", "operators", "reason"),
)
NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def row(candidate: Candidate) -> dict[str, Any]:
    result = candidate.result
    values = (
        candidate.run,
        candidate.index,
        candidate.genome,
        candidate.network or None,
        result.outcome if result else PENDING,
        result and result.fitness,
        len(result.curve) if result else 0,
        candidate.parameters or None,
        candidate.flops or None,
        candidate.original is not None,
        candidate.parents,
        candidate.operators,
        result.reason if result else "",
    )
    return dict(zip(FIELDS, values, strict=True))


def write_json(record: Record, out: TextIO) -> None:
    out.writelines(json.dumps(row(candidate)) + "\n" for candidate in record.candidates)


def write_csv(record: Record, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(FIELDS)
    writer.writerows(map(cell, row(candidate).values()) for candidate in record.candidates)


def cell(value: object) -> object:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not NUMBER.fullmatch(value):
        return f"'{value}"  # a spreadsheet would take it for a formula
    return value
