"""What `export` does: picks a network of a search, and takes or trains its weights."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gecnn import __version__, storage
from gecnn.checkpoint import file
from gecnn.data.images import PREPROCESSING
from gecnn.data.prepared import Header
from gecnn.errors import InputError
from gecnn.experiment import Experiment, Settings, override
from gecnn.export.manifest import MANIFEST, ONNX, SOURCE, WEIGHTS, Input, Manifest, read_manifest
from gecnn.network.assembly import assemble
from gecnn.records import INVALID, Candidate, Record, Result, Stage
from gecnn.search.campaign import leaders
from gecnn.training.job import Job, training_seed

Train = Callable[[Experiment, Callable[[Header], Job], Path], tuple[Result, Experiment]]


@dataclass(frozen=True)
class Order:
    checkpoint: Path
    output: Path
    candidate: str | None  # RUN:INDEX, or an index in the first run
    settings: Settings  # for a training, should one be needed


def export(order: Order, train: Train, say: Callable[[str], None]) -> Manifest:
    path, output = order.checkpoint.expanduser().resolve(), order.output.expanduser()
    record = file.load(path)
    if not record.image:
        raise InputError(f"{path} scores its candidates by {record.fingerprint}, so it holds no network")
    candidate, experiment = _choose(record, order.candidate), override(record.experiment, order.settings)
    _require_room(output)
    same = experiment.final_epochs == record.experiment.final_epochs
    stored = _stored(record, candidate, file.files_folder(path)) if same else None
    result, weights = stored or _train(record, candidate, experiment, train, say)

    from gecnn.export.folder import write_folder  # torch takes seconds to import, and refusals should not

    network = assemble([candidate.network], record.image, len(record.class_names))
    height, width, channels = record.image
    manifest = Manifest(
        written_by=f"gecnn {__version__}",
        network=network.text,
        run=candidate.run,
        index=candidate.index,
        parameters=network.parameters,
        flops=network.flops,
        epochs=experiment.final_epochs,
        test_accuracy=result.test,
        balanced_test_accuracy=result.balanced_test,
        trained_on=result.platform,
        input=Input(
            height=height, width=width, channels=channels, bits=record.bits, from_files=PREPROCESSING
        ),
        classes=record.class_names,
    )
    write_folder(output, network, experiment.modern, weights, manifest)
    return manifest


def _choose(record: Record, name: str | None) -> Candidate:
    if name is None:
        if record.winner:
            return record.winner
        best = "".join(
            f"; the best so far is --candidate {c.run}:{c.index}" for c in leaders(record.candidates, 1)
        )
        raise InputError(f"the search has no winner yet; `gecnn evolve` goes on with it{best}")
    if not (match := re.fullmatch(r"(?:([0-9]{1,9})\s*[:,/]\s*)?([0-9]{1,9})", name.strip())):
        raise InputError(f"--candidate needs a run and an index from the history, as in 0:17, not {name!r}")
    place = int(match[1] or 0), int(match[2])
    if not (candidate := next((c for c in record.candidates if (c.run, c.index) == place), None)):
        raise InputError(f"run {place[0]} has no candidate {place[1]}; `gecnn history` lists them")
    if candidate.result and candidate.result.outcome in INVALID:
        raise InputError(f"candidate {name} cannot be trained: {candidate.result.reason}")
    return candidate


def _require_room(output: Path) -> None:
    """An earlier export is replaced, and nobody else's model.py."""
    if taken := [name for name in (MANIFEST, SOURCE, WEIGHTS, ONNX) if (output / name).exists()]:
        try:
            read_manifest(output)
        except InputError:
            raise InputError(
                f"{output / taken[0]} is not from an export, and would be lost; choose another --output"
            ) from None
    if not storage.is_writable(output if output.exists() else output.parent):
        raise InputError(f"cannot write in {output}; choose another folder with --output")


def _stored(record: Record, candidate: Candidate, folder: Path) -> tuple[Result, bytes] | None:
    for again in record.retrainings:
        ours = (again.run, again.index) == (candidate.run, candidate.index)
        if ours and again.result and again.result.weights:
            return (
                (again.result, weights) if (weights := storage.fetch(folder, again.result.weights)) else None
            )
    return None


def _train(
    record: Record, candidate: Candidate, experiment: Experiment, train: Train, say: Callable[[str], None]
) -> tuple[Result, bytes]:
    """Just as the winner's first final training would be."""

    def job(header: Header) -> Job:
        if header.fingerprint != record.fingerprint:
            raise InputError(
                f"{experiment.data.name} has other images or labels than the search; name its own with --data"
            )
        seed = training_seed(experiment.search.seed, candidate.network, candidate.run, Stage.FINAL)
        epochs = experiment.final_epochs
        return Job(0, candidate.network, seed, epochs, keep_weights=True, with_validation=experiment.modern)

    say(f"candidate {candidate.run}:{candidate.index} has no stored weights for this, so it is trained now")
    with tempfile.TemporaryDirectory() as scratch:
        result, _ = train(experiment, job, Path(scratch))
        return result, Path(scratch, result.weights).read_bytes()
