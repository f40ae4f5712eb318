"""What `export` does: picks a network of a search, and takes or trains its weights."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from gecnn import __version__, storage
from gecnn.checkpoint import file
from gecnn.data.images import PREPROCESSING
from gecnn.errors import GecnnError, InputError, Interrupted
from gecnn.experiment import Experiment, Settings, override
from gecnn.export.manifest import MANIFEST, ONNX, SOURCE, WEIGHTS, Input, Manifest, read_manifest
from gecnn.network.assembly import assemble
from gecnn.records import INVALID, Candidate, Record, Result, Stage
from gecnn.search.campaign import leaders
from gecnn.single import Single, work_folder
from gecnn.training.job import Job, training_seed


@dataclass(frozen=True)
class Order:
    checkpoint: Path
    output: Path
    candidate: str | None  # RUN:INDEX, or an index in the first run
    settings: Settings  # for a training, should one be needed


@dataclass(frozen=True)
class Trained:
    result: Result
    weights: bytes
    temperature: float | None


def export(order: Order, single: Single) -> Manifest:
    path, output = order.checkpoint.expanduser().resolve(), order.output.expanduser()
    record = file.load(path)
    if not record.image:
        raise InputError(f"{path} scores its candidates by {record.fingerprint}, so it holds no network")
    candidate, experiment = _choose(record, order.candidate), override(record.experiment, order.settings)
    if not (order.candidate or record.winner):
        single.display.say("the extended search has no winner yet, so this is the winner from before")
    _require_room(output)
    same = experiment.final_epochs == record.experiment.final_epochs
    stored = _stored(record, candidate, file.files_folder(path)) if same else None
    # The folder stays until the model is written, so that a full disk costs little of a long training.
    with work_folder(record.fingerprint, candidate.network, candidate.run, experiment.final_epochs) as folder:
        trained = _complete(
            record, candidate, experiment, stored, "data.name" in order.settings, single, folder
        )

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
            test_accuracy=trained.result.test,
            balanced_test_accuracy=trained.result.balanced_test,
            temperature=trained.temperature,
            trained_on=trained.result.platform,
            weights_sha256=hashlib.sha256(trained.weights).hexdigest(),
            input=Input(
                height=height, width=width, channels=channels, bits=record.bits, from_files=PREPROCESSING
            ),
            classes=record.class_names,
        )
        write_folder(output, network, experiment.modern, trained.weights, manifest)
    return manifest


def _choose(record: Record, name: str | None) -> Candidate:
    if name is None:
        if winner := record.winner or record.earlier_winner:
            return winner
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
    for again in record.retrainings_of(candidate, Stage.FINAL):
        if again.result and again.result.weights and (weights := storage.fetch(folder, again.result.weights)):
            return again.result, weights
    return None


def _held_out_temperature(record: Record, candidate: Candidate) -> float | None:
    """That of the candidate's longest training that did not see the validation images."""
    results = (trial.result for trial in (*record.retrainings_of(candidate, Stage.SELECTION), candidate))
    fitted = [result for result in results if result and result.temperature]
    return max(fitted, key=lambda result: len(result.curve)).temperature if fitted else None


def _complete(
    record: Record,
    candidate: Candidate,
    experiment: Experiment,
    stored: tuple[Result, bytes] | None,
    checks_data: bool,
    single: Single,
    folder: Path,
) -> Trained:
    """Train what the checkpoint lacks: the weights, or a network on which to fit their temperature."""
    say, network, seed = single.display.say, candidate.network, experiment.search.seed
    temperature, jobs = _held_out_temperature(record, candidate), []
    if experiment.modern and not temperature:  # its final training sees the validation images
        say("no stored training of this network calibrates its confidence, so a short one is made")
        jobs.append(Job(0, network, training_seed(seed, network, candidate.run), experiment.training.epochs))
    if not stored:
        say(f"candidate {candidate.run}:{candidate.index} has no stored weights, so it is trained now")
        seed, epochs = training_seed(seed, network, candidate.run, Stage.FINAL), experiment.final_epochs
        jobs.append(
            Job(1, network, seed, epochs, test=True, keep_weights=True, with_validation=experiment.modern)
        )
    results: list[Result] = []
    try:
        seat = single.choose_seat(experiment) if jobs else None
        if seat or checks_data:
            data, header = single.prepare(experiment, folder, seat)
            if header.fingerprint != record.fingerprint:
                name = experiment.data.name
                raise InputError(
                    f"{name} has other images or labels than the search; name its own with --data"
                )
            results = single.run(jobs, experiment, seat, data, folder) if seat else []
    except GecnnError as error:
        if checks_data or not stored or isinstance(error, Interrupted):
            raise
        say(f"the confidence stays uncalibrated: {error}")
    result, weights = stored or (results[-1], (folder / results[-1].weights).read_bytes())
    return Trained(
        result, weights, result.temperature or (results[0].temperature if results else None) or temperature
    )
