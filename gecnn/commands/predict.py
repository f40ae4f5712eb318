"""`gecnn predict`: labels images with an exported model, as CSV."""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path

from gecnn.config.experiment import Settings, make_experiment
from gecnn.csv_cells import cell
from gecnn.data.inputs import read_inputs
from gecnn.errors import InputError
from gecnn.export.inference import Classifier, unreadable

COLUMNS = "path", "label", "confidence"


def run(folder: Path, paths: Sequence[Path], settings: Settings, with_probabilities: bool) -> None:
    """Every readable image gets its row, and the others are then named in one error."""
    model, errors = Classifier(folder), list[str]()
    names = model.manifest.classes
    prefix = "p_" if set(names) & set(COLUMNS) else ""  # so that no two columns share a name
    writer, labels = csv.writer(sys.stdout, lineterminator="\n"), [cell(name) for name in names]
    writer.writerow([*COLUMNS, *(cell(prefix + name) for name in names if with_probabilities)])
    for batch in read_inputs(paths, model.manifest.input, make_experiment(settings).data, labelled=False):
        errors += batch.errors
        if not batch.items:
            continue
        probabilities = model.probabilities(batch.images)
        for item, best, row in zip(batch.items, probabilities.argmax(1), probabilities, strict=True):
            shown = row.tolist() if with_probabilities else ()
            writer.writerow((cell(item), labels[best], f"{row[best]:.4f}", *shown))
    if errors:
        raise InputError(unreadable(errors))
