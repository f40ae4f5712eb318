"""`gecnn evaluate`: scores an exported model on labelled images."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gecnn.config.experiment import Settings, make_experiment
from gecnn.data.classes import class_key
from gecnn.data.inputs import read_inputs
from gecnn.data.table import printable, some
from gecnn.errors import InputError
from gecnn.export.inference import Classifier, unreadable
from gecnn.export.manifest import MANIFEST
from gecnn.results.intervals import Score, accuracy_score, balanced_score

say = partial(print, file=sys.stderr)


def run(folder: Path, source: str, settings: Settings, as_json: bool) -> None:
    model = Classifier(folder)
    truth, probabilities = _predict(model, source, settings)
    metrics = _metrics(truth, probabilities, model.manifest.classes)
    print(json.dumps(metrics, indent=2) if as_json else "\n".join(_lines(metrics)))


def _predict(
    model: Classifier, source: str, settings: Settings
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each image's true class, and its probabilities."""
    manifest, trained = model.manifest, model.manifest.data
    if trained and Path(source).expanduser().resolve().name == trained.name:
        settings = {f"data.{key}": value for key, value in trained.reading.items()} | settings
        if trained.splits.get("test", "").startswith("drawn"):
            say(
                f"the model's test images were drawn from a data set called {printable(trained.name)}. If "
                f"this is that set, the figures include training images; {MANIFEST} has the test figures"
            )
    experiment, numbers = (
        make_experiment(settings),
        {class_key(name): n for n, name in enumerate(manifest.classes)},
    )
    labels, errors, parts = list[str](), list[str](), []
    for batch in read_inputs(
        [source], manifest.input, experiment.data, True, experiment.cluster.data_dir, say
    ):
        if unknown := sorted(label for label in set(batch.labels or ()) if class_key(label) not in numbers):
            raise InputError(
                f"{source} has the class {some(map(repr, unknown))}, and the model knows only "
                f"{some(map(repr, manifest.classes))}; if the labels are in another column, give --label"
            )
        errors += batch.errors
        labels += batch.labels or ()
        parts += [model.probabilities(batch.images)] if batch.items else []
    if not labels or (errors and not experiment.data.skip_invalid):
        hint = "\nTo score the others, add --set data.skip_invalid=true" if labels else ""
        raise InputError((unreadable(errors) or f"{source} has no images") + hint)
    if errors:
        say(f"left out as unreadable:\n{unreadable(errors)}")
    classes = {label: numbers[class_key(label)] for label in set(labels)}
    return np.array([classes[label] for label in labels]), np.concatenate(parts)


def _metrics(
    truth: NDArray[np.int64], probabilities: NDArray[np.float64], names: Sequence[str]
) -> dict[str, Any]:
    """Balanced accuracy and AUC are means over the classes that have images, each against the rest."""
    from sklearn.metrics import precision_recall_fscore_support, roc_auc_score  # slow to import

    predictions, present = probabilities.argmax(1), np.unique(truth)
    columns = precision_recall_fscore_support(truth, predictions, labels=range(len(names)), zero_division=0)
    accuracy = accuracy_score(float(np.mean(predictions == truth)), len(truth))
    balanced = balanced_score(columns[1][present].tolist(), columns[3][present].astype(int).tolist())
    scored = present[1:] if len(names) == 2 else present  # of two classes, each one's AUC is the other's
    aucs = [roc_auc_score(truth == number, probabilities[:, number]) for number in scored if len(present) > 1]
    return {
        "images": len(truth),
        "accuracy": accuracy.value,
        "interval": accuracy.interval,
        "balanced_accuracy": balanced.value,
        "balanced_interval": balanced.interval,
        "auc": float(np.mean(aucs)) if aucs else None,
        "classes": {
            name: {
                "precision": float(precision),
                "recall": float(recall),
                "f1": float(f1),
                "images": int(images),
            }
            for name, precision, recall, f1, images in zip(names, *columns, strict=True)
        },
    }


def _lines(metrics: dict[str, Any]) -> Iterator[str]:
    yield f"Accuracy: {Score(metrics['accuracy'], metrics['images'], metrics['interval'])}"
    balanced = Score(metrics["balanced_accuracy"], metrics["images"], metrics["balanced_interval"])
    yield f"Balanced accuracy: {balanced}"
    if metrics["auc"] is not None:
        yield f"AUC: {metrics['auc']:.4f}"
    rows = {printable(name): row for name, row in metrics["classes"].items()}
    width = max(map(len, ["class", *rows]))
    yield f"\n  {'class':{width}} {'precision':>10} {'recall':>10} {'F1':>10} {'images':>10}"
    for name, row in rows.items():
        shares = " ".join(f"{row[key]:10.2%}" for key in ("precision", "recall", "f1"))
        yield f"  {name:{width}} {shares} {row['images']:10,}"
