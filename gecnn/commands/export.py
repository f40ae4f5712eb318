"""`gecnn export`: picks a network of a search, takes or trains its weights, and writes the model's folder."""

import math
import re
from dataclasses import replace
from pathlib import Path
from statistics import median

from gecnn import storage
from gecnn.checkpoint import file
from gecnn.cluster.placement import Placement
from gecnn.cluster.pools import run_with_workers
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import Settings, override
from gecnn.config.sizing import training_seconds
from gecnn.data.sources import data_folder
from gecnn.data.standard import SOURCES, find_files
from gecnn.errors import GecnnError, InputError, Interrupted
from gecnn.export.model import TrainedModel, check_output, write_model
from gecnn.records import INVALID, Candidate, Record, Result, Stage
from gecnn.runner.dataset import Dataset, open_dataset
from gecnn.runner.jobs import make_job
from gecnn.runner.output import log
from gecnn.runner.progress import Log
from gecnn.runner.single import SingleRunner, work_folder
from gecnn.search.selection import top_candidates

CALIBRATION_SECONDS = 300  # the most that is spent on a training which only calibrates


def run(checkpoint: Path, output: Path, name: str | None, settings: Settings, stop: StopSignal) -> None:
    """`name` is RUN:INDEX, or an index in the first run. `settings` apply if a training is needed."""
    path = checkpoint.expanduser().resolve()
    run_with_workers(
        lambda pool: _export(path, output, name, settings, SingleRunner(pool, stop, Log().say)), stop
    )


def _export(path: Path, output: Path, name: str | None, settings: Settings, runner: SingleRunner) -> None:
    record = file.load(path)
    if record.has_fitness_function:
        raise InputError(f"{path} scores its candidates by {record.fingerprint}, so it holds no network")
    candidate, experiment = _choose(record, name), override(record.experiment, settings)
    if not name and candidate is not record.winner:
        runner.say("the extended search has no new model yet, so this is the winner from before")
    check_output(output)
    stored, epochs = _stored(record, candidate, settings.get("final.epochs"), file.files_folder(path))
    experiment = override(experiment, {"final.epochs": epochs})
    record = replace(record, experiment=experiment)
    # The folder stays until the model is written, so that a full disk costs little of a long training.
    with work_folder(record.fingerprint, candidate.network, candidate.run, experiment.final_epochs) as folder:
        model = _train_missing(
            record, candidate, stored, any(name.startswith("data.") for name in settings), runner, folder
        )
        log("\n".join(write_model(output, model, record)))


def _choose(record: Record, name: str | None) -> Candidate:
    if name is None:
        has_model = any(final.weights for final in record.finals)
        if winner := record.winner if has_model else record.earlier_winner or record.winner:
            return winner
        best = "".join(
            f"; the best so far is --candidate {c.run}:{c.index}"
            for c in top_candidates(record.candidates, 1)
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


def _stored(
    record: Record, candidate: Candidate, epochs: float | None, folder: Path
) -> tuple[tuple[Result, bytes] | None, float]:
    """The candidate's model if it has one of that length, and the length of the model to be exported."""
    for final in record.retrainings_of(candidate, Stage.FINAL):
        fits = final.result and final.weights and epochs in (None, final.epochs)
        if final.result and fits and (weights := storage.fetch(folder, final.weights)):
            return (final.result, weights), final.epochs
    return None, epochs or record.final_epochs or record.experiment.final_epochs


def _held_out_temperature(record: Record, candidate: Candidate) -> float | None:
    """Of the candidate's trainings that were validated, those whose length is nearest to the final one's."""
    experiment = record.experiment
    trainings = [(each.epochs, each.result) for each in record.retrainings_of(candidate, Stage.SELECTION)]
    trainings.append((candidate.share * experiment.training.epochs, candidate.result))
    fitted = [(n, result.temperature) for n, result in trainings if result and result.temperature]
    if not fitted:
        return None
    nearest = min((n for n, _ in fitted), key=lambda n: abs(math.log(n / experiment.final_epochs)))
    return median(temperature for n, temperature in fitted if n == nearest)


def _train_missing(
    record: Record,
    candidate: Candidate,
    stored: tuple[Result, bytes] | None,
    checks_data: bool,
    runner: SingleRunner,
    folder: Path,
) -> TrainedModel:
    """Train what the checkpoint lacks: the weights, or a network on which to fit their temperature."""
    experiment, temperature, stages = record.experiment, _held_out_temperature(record, candidate), []
    if experiment.recipe.final_uses_validation and not temperature:
        runner.say("no stored training of this network calibrates its confidence, so a short one is made")
        stages.append(Stage.SEARCH)
    if not stored:
        runner.say(f"candidate {candidate.run}:{candidate.index} has no stored weights, so it is trained now")
        stages.append(Stage.FINAL)
    if stored and checks_data:
        _open_same_dataset(record, [], runner, folder)
    try:
        results = _train(record, candidate, stages, runner, folder) if stages else []
    except GecnnError as error:
        if not stored or isinstance(error, Interrupted):
            raise
        runner.say(f"the confidence stays uncalibrated: {error}")
        results = []
    result, weights = stored or (results[-1], (folder / results[-1].weights).read_bytes())
    temperature = result.temperature or (results[0].temperature if results else None) or temperature
    if not temperature and not stages:
        runner.say("this search stored no temperature, so the confidence is calibrated only with --epochs")
    config = make_job(candidate.network, experiment, None, Stage.FINAL).config
    return TrainedModel(
        candidate.network, config, replace(result, temperature=temperature), weights, candidate
    )


def _train(
    record: Record, candidate: Candidate, stages: list[Stage], runner: SingleRunner, folder: Path
) -> list[Result]:
    """Calibration alone is worth neither a download nor hours of a login node."""
    experiment, optional = record.experiment, Stage.FINAL not in stages
    name, data_dir = experiment.data.name, data_folder(experiment.cluster.data_dir)
    if optional and name in SOURCES and not find_files(SOURCES[name], data_dir):
        raise GecnnError(f"{name} is not in {data_dir}; `gecnn data {name}` fetches it")
    worker = runner.choose_worker(experiment)
    dataset = _open_same_dataset(record, [worker], runner, folder)
    seconds = training_seconds(
        candidate.flops, experiment.training.epochs * dataset.sizes["train"], worker.gpu is not None
    )
    if optional and seconds > CALIBRATION_SECONDS:
        raise GecnnError(f"that training would take about {seconds / 60:,.0f} minutes on this device")
    jobs = [make_job(candidate.network, experiment, dataset, stage, candidate.run) for stage in stages]
    return runner.run(
        [replace(job, keep_weights=job.test) for job in jobs], experiment, worker, dataset, folder
    )


def _open_same_dataset(
    record: Record, workers: list[Placement], runner: SingleRunner, folder: Path
) -> Dataset:
    dataset = open_dataset(record.experiment, folder, workers, runner.stop, runner.say)
    if dataset.header.fingerprint != record.fingerprint:
        name = record.experiment.data.name
        raise InputError(f"{name} has other images or labels than the search; name its own with --data")
    return dataset
