"""Describes a trained network in a manifest, and has its folder written."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from gecnn import __version__, storage
from gecnn.config.recipes import RECIPES, TrainConfig
from gecnn.errors import InputError
from gecnn.export.manifest import (
    MANIFEST,
    ONNX,
    SOURCE,
    WEIGHTS,
    Input,
    Manifest,
    TrainingData,
    read_manifest,
)
from gecnn.network.assembly import assemble
from gecnn.records import Candidate, Record, Result
from gecnn.results.intervals import scores_of


@dataclass(frozen=True)
class TrainedModel:
    network: str
    config: TrainConfig
    result: Result
    weights: bytes
    candidate: Candidate | None = None


def check_output(output: Path) -> None:
    """An earlier export is replaced, and nobody else's model.py."""
    output = output.expanduser()
    if taken := [name for name in (MANIFEST, SOURCE, WEIGHTS, ONNX) if (output / name).exists()]:
        try:
            read_manifest(output)
        except InputError:
            raise InputError(
                f"{output / taken[0]} is not from an export, and would be lost; choose another --output"
            ) from None
    if not storage.is_writable(output if output.exists() else output.parent):
        raise InputError(f"cannot write in {output}; choose another folder with --output")


def write_model(output: Path, model: TrainedModel, record: Record) -> list[str]:
    """Gives a line that says what was written, and then those of its scores."""
    from gecnn.export.folder import write_folder  # torch takes seconds to import, and refusals should not

    assert record.preprocessing
    network, (accuracy, balanced) = (
        assemble([model.network], record.image, len(record.class_names)),
        scores_of([model.result]),
    )
    data = _training_data(record, model.config)
    manifest = Manifest(
        written_by=f"gecnn {__version__}",
        network=network.text,
        run=model.candidate.run if model.candidate else None,
        index=model.candidate.index if model.candidate else None,
        parameters=network.parameters,
        flops=network.flops,
        epochs=model.config.epochs,
        test_accuracy=accuracy.value,
        test_images=accuracy.images,
        test_interval=accuracy.interval,
        balanced_test_accuracy=balanced.value if balanced else None,
        balanced_test_interval=balanced.interval if balanced else None,
        temperature=model.result.temperature,
        trained_on=model.result.platform,
        data=data,
        weights_sha256=hashlib.sha256(model.weights).hexdigest(),
        input=Input(**dict(record.preprocessing), from_files=record.preprocessing.describe()),
        classes=record.class_names,
    )
    write_folder(
        output.expanduser(), network, RECIPES[model.config.recipe].standardises, model.weights, manifest
    )
    splits = " and ".join(data.trained_on).replace("train", "training")
    lines = [
        f"wrote {output}: {network.parameters:,} parameters, trained on the {splits} images",
        f"test accuracy {accuracy}",
    ]
    if balanced and record.experiment.training.metric == "balanced":
        lines.append(f"balanced test accuracy {balanced}")
    return lines


def _training_data(record: Record, config: TrainConfig) -> TrainingData:
    settings = record.experiment.data
    return TrainingData(
        name=Path(settings.name).name,
        trained_on={
            split: record.sizes.get(split) for split in ("train", "validation")[: 1 + config.with_validation]
        },
        splits={split: str(origin) for split, origin in record.origins.items() if split != "train"},
        reading=settings.model_dump(
            include={"label", "split", "group", "image_column", "shape"}, exclude_none=True
        ),
    )
