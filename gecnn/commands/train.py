"""`gecnn train`: trains one network, with the seed that it has in the first run of a search."""

import json
from dataclasses import replace
from pathlib import Path

from gecnn.cluster.messages import Pool
from gecnn.cluster.pools import run_with_workers
from gecnn.cluster.signals import StopSignal
from gecnn.config.defaults import fixed_settings, resolve_recipe
from gecnn.config.experiment import Settings, make_experiment
from gecnn.errors import InputError
from gecnn.export.model import TrainedModel, check_output, write_model
from gecnn.network.reading import read_layers
from gecnn.records import Outcome, Record, Result
from gecnn.results.intervals import scores_of
from gecnn.runner.dataset import open_dataset
from gecnn.runner.jobs import make_job
from gecnn.runner.progress import Log, NullDisplay
from gecnn.runner.single import SingleRunner, work_folder
from gecnn.search.space import check_network


def run(text: str, settings: Settings, output: Path | None, as_json: bool, stop: StopSignal) -> None:
    def as_master(pool: Pool) -> None:
        _train(
            text,
            settings,
            output,
            as_json,
            SingleRunner(pool, stop, (NullDisplay() if as_json else Log()).say),
        )

    run_with_workers(as_master, stop)


def _train(text: str, settings: Settings, output: Path | None, as_json: bool, runner: SingleRunner) -> None:
    read_layers([text])  # a misspelt layer is reported before any data is prepared
    experiment = resolve_recipe(make_experiment(settings), text)
    if output:
        check_output(output)
    with work_folder(text, experiment.model_dump(exclude={"cluster"})) as folder:
        worker = runner.choose_worker(experiment)
        dataset = open_dataset(experiment, folder, [worker], runner.stop, runner.say)
        found = check_network(
            (text,),
            dataset.header.image,
            dataset.header.classes,
            *experiment.search.limits,
            fixed_settings(experiment),
        )
        if found.outcome is not Outcome.OK:
            raise InputError(f"this network cannot be trained on {experiment.data.name}: {found.reason}")
        runner.say(f"{found.text}: {found.parameters:,} parameters, recipe {experiment.training.recipe}")
        experiment = dataset.resolve(experiment, worker, runner.say)
        job = replace(make_job(found.text, experiment, dataset), test=True, keep_weights=bool(output))
        job = replace(job, config=replace(job.config, validation_images=None))
        (result,) = runner.run([job], experiment, worker, dataset, folder)
        if output:
            model = TrainedModel(found.text, job.config, result, (folder / result.weights).read_bytes())
            written = write_model(
                output, model, dataset.recorded_in(Record(experiment, grammar="", fingerprint=""))
            )
            runner.say(written[0])  # the scores follow
    print(_as_json(result) if as_json else _as_text(result, experiment.training.metric == "balanced"))


def _as_json(result: Result) -> str:
    accuracy, balanced = scores_of([result])
    assert balanced
    scores = {"test": accuracy.value, "test_images": accuracy.images, "test_interval": accuracy.interval}
    scores |= {"balanced_test": balanced.value, "balanced_test_interval": balanced.interval}
    return json.dumps(
        {name: getattr(result, name) for name in ("fitness", "curve", "seconds", "platform")} | scores
    )


def _as_text(result: Result, balanced: bool) -> str:
    kind, test = "Balanced accuracy" if balanced else "Accuracy", scores_of([result])[balanced]
    return f"{kind}: validation {result.fitness:.2%}, test {test}, in {result.seconds:.1f} s"
