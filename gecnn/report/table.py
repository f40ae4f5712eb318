"""The table of candidates, as data that the page's script sorts and filters."""

from typing import Any

from gecnn.report.studies import Study
from gecnn.results.history import row

# A field of the history, its heading, and how the script shows it.
COLUMNS = (
    ("run", "Run", "number"),
    ("index", "Index", "number"),
    ("fitness", "Fitness", "fitness"),
    ("outcome", "Outcome", "text"),
    ("epochs", "Epochs", "count"),
    ("parameters", "Parameters", "count"),
    ("flops", "FLOPs", "count"),
    ("parents", "Parents", "text"),
    ("operators", "Operators", "long"),
    ("network", "Network", "long"),
)
TRAINING_ONLY = ("epochs", "parameters", "flops")


def candidate_table(study: Study) -> dict[str, Any]:
    columns = [
        column
        for column in COLUMNS
        if not study.record.has_fitness_function or column[0] not in TRAINING_ONLY
    ]
    rows = []
    for fields in map(row, study.record.candidates):
        fields["parents"] = " ".join(map(str, fields["parents"]))
        if fields["reused"]:
            fields["outcome"] += ", repeat"
        rows.append([*(fields[name] for name, _, _ in columns), fields["reason"]])
    return {"columns": columns, "rows": rows, "percent": study.scale.percent}
