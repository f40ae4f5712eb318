"""Describes a trained network in a manifest, and has its folder written."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from gecnn import __version__, storage
from gecnn.errors import InputError
from gecnn.export.manifest import MANIFEST, ONNX, SOURCE, WEIGHTS, Input, Manifest, read_manifest
from gecnn.network.assembly import assemble
from gecnn.records import Candidate, Record, Result


@dataclass(frozen=True)
class TrainedModel:
    candidate: Candidate
    epochs: int
    result: Result
    weights: bytes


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


def write_model(output: Path, model: TrainedModel, record: Record) -> str:
    """Gives a line that says what was written."""
    from gecnn.export.folder import write_folder  # torch takes seconds to import, and refusals should not

    network, result = assemble([model.candidate.network], record.image, len(record.class_names)), model.result
    assert record.preprocessing
    manifest = Manifest(
        written_by=f"gecnn {__version__}",
        network=network.text,
        run=model.candidate.run,
        index=model.candidate.index,
        parameters=network.parameters,
        flops=network.flops,
        epochs=model.epochs,
        test_accuracy=result.test,
        balanced_test_accuracy=result.balanced_test,
        temperature=result.temperature,
        trained_on=result.platform,
        weights_sha256=hashlib.sha256(model.weights).hexdigest(),
        input=Input(**dict(record.preprocessing), from_files=record.preprocessing.describe()),
        classes=record.class_names,
    )
    write_folder(output.expanduser(), network, record.experiment.recipe.standardises, model.weights, manifest)
    scores = f"{result.test:.2%}"
    if result.balanced_test is not None:
        scores += f" ({result.balanced_test:.2%} with all classes weighted alike)"
    return f"wrote {output}: {network.parameters:,} parameters, test accuracy {scores}"
