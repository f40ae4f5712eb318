"""What rank 0 does for `evolve`: starts or resumes a search, and runs it to its end."""

import inspect
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle

from gecnn.checkpoint import file
from gecnn.checkpoint.resume import refusal, resume
from gecnn.cluster.messages import Pool, Setup
from gecnn.cluster.placement import Placement, choose_workers
from gecnn.cluster.scheduler import Scheduler
from gecnn.cluster.signals import StopSignal
from gecnn.config.defaults import resolve_recipe
from gecnn.config.experiment import Experiment, Settings, override
from gecnn.config.loading import load_experiment
from gecnn.data.listing import compressed_listing
from gecnn.data.sources import data_folder
from gecnn.errors import GecnnError, InputError
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import Tokens
from gecnn.grammar.rules import Grammar
from gecnn.network.vocabulary import check_vocabulary
from gecnn.records import Record, Retraining, model_training
from gecnn.results.intervals import scores_of
from gecnn.runner.dataset import Dataset, open_dataset
from gecnn.runner.master import Master
from gecnn.runner.progress import Display
from gecnn.search.controller import SearchController
from gecnn.search.space import Space, TokenSpace, express

Fitness = Callable[..., float]  # of the tokens, and with search.rungs of a share too
Cost = Callable[[Tokens], float]

DEMONSTRATION = (
    "this is `quick`, a demonstration with few epochs and small networks; "
    "for a real search give --data NAME|PATH, or name `cifar10-modern` or the paper's `mnist` or `cifar10`"
)
NO_TRAINING = {"training.early_stopping": False, "final.finalists": 1, "final.retrain": 0}


@dataclass(frozen=True)
class Request:
    experiment: str | None  # a preset or a file
    settings: Settings
    checkpoint: Path
    fitness: Fitness | None = None
    cost: Cost | None = None


def run_search(request: Request, pool: Pool, stop: StopSignal, display: Display) -> Record:
    arrived, path = time.monotonic(), request.checkpoint.expanduser().resolve()
    with file.lock_checkpoint(path):
        record, folder = _open_record(request, path, display), file.files_folder(path)
        _check_scoring(record, request, path)
        device, grammar = (
            record.experiment.cluster.device,
            parse_grammar(record.grammar, record.experiment.search.grammar),
        )
        placements = pool.placements(gpus=device != "cpu")
        workers = choose_workers(placements, device)  # a missing GPU is reported before a download
        if request.fitness:
            record, dataset = replace(record, fingerprint=_scoring_name(request)), None
            space: Space = TokenSpace(grammar, request.cost)
            setup = Setup(record.experiment.cluster, folder, fitness=cloudpickle.dumps(request.fitness))
        else:
            dataset = open_dataset(record.experiment, folder, workers, stop, display.say)
            record = _with_dataset(record, dataset, grammar, workers[0], path, display)
            space = dataset.space(record.experiment, grammar)
            setup = dataset.setup(record.experiment, folder)
            if record.experiment.recipe.final_uses_validation and record.experiment.final.retrain:
                display.say("the final model will learn from the training and the validation images")
        with stop.at_once():
            controller = SearchController(record, space)
        scheduler = Scheduler(pool, placements, setup, stop, display.say)
        display.say(scheduler.describe())
        _warn_if_underused(controller, scheduler, display)
        master = Master(controller, scheduler, dataset, path, display, arrived - record.seconds)
        master.run()
        record = master.record()
        if controller.replaced:
            display.say(_replacement(record, controller.replaced))
        if not record.candidates:  # nothing is lost, and the fixed grammar will not be refused
            path.unlink()
            file.backup_path(path).unlink()
            raise _no_valid_network(space)
    if not record.winner:
        raise _no_winner(record, path)
    if record.finals and not model_training(record.finals):
        raise GecnnError(
            f"every final training of the winner diverged, so there is no model. --retrain "
            f"{len(record.finals) + 1} tries another seed, and `gecnn export --epochs N` a shorter training"
        )
    return record


def _replacement(record: Record, replaced: Sequence[Retraining]) -> str:
    def describe(finals: Sequence[Retraining]) -> str:
        accuracy, _ = scores_of([each.result for each in finals if each.result])
        return f"{finals[0].run}:{finals[0].index}, with a test accuracy of {accuracy},"

    return (
        f"the new winner {describe(record.finals)} replaces {describe(replaced)} whose weights are deleted; "
        f"`gecnn export --candidate {replaced[0].run}:{replaced[0].index}` trains them again"
    )


def _no_valid_network(space: Space) -> InputError:
    reason = express(space, next(Grower(space.grammar).shortest_first())).reason
    return InputError(
        f"the grammar {space.grammar.source} gives no network that fits the images and the limits. "
        f"In its shortest derivation: {reason}"
    )


def _no_winner(record: Record, path: Path) -> GecnnError:
    reasons = Counter(candidate.result.reason for candidate in record.candidates if candidate.result)
    remedy = f"Raise --evaluations, or fix the cause and delete {path}, which holds these results"
    if not any(candidate.result for candidate in file.load(path).candidates):
        remedy = "Nothing was recorded, so run the command again once the cause is fixed"
    return GecnnError(
        f"none of the {len(record.candidates)} candidates was valid and finished; the commonest cause: "
        f"{reasons.most_common(1)[0][0]}. {remedy}"
    )


def _open_record(request: Request, path: Path, display: Display) -> Record:
    named = load_experiment(request.experiment) if request.experiment else None
    settings = {**request.settings, **(NO_TRAINING if request.fitness else {})}
    if path.exists():
        record = resume(path, file.load(path), named, settings)
        finished = sum(bool(candidate.result) for candidate in record.candidates)
        display.say(f"resuming {path} after {finished:,} evaluations")
        if (model := model_training(record.finals)) and model.lacks_weights:
            display.say(
                f"the winner's weights are not in {file.files_folder(path)}, so they are trained again"
            )
        return record
    names_data = settings.get("data.name") is not None
    name = request.experiment or (None if request.fitness or names_data else "quick")
    experiment = override(named or (load_experiment(name) if name else Experiment()), settings)
    grammar = load_grammar(experiment.search.grammar)
    if not request.fitness:
        check_vocabulary(grammar)
        experiment = resolve_recipe(experiment, grammar)
        display.say(f"grammar {experiment.search.grammar}, recipe {experiment.training.recipe}")
    if name == "quick":
        display.say(DEMONSTRATION)
    return Record(experiment, grammar.text, fingerprint="")


def _scoring_name(request: Request) -> str:
    fitness, cost = (
        getattr(f, "__qualname__", type(f).__qualname__) for f in (request.fitness, request.cost)
    )
    return f"the function {fitness}" + f" at the cost {cost}" * bool(request.cost)


def _check_scoring(record: Record, request: Request, path: Path) -> None:
    """A stored search goes on only with what has scored its candidates so far."""
    if request.cost and not request.fitness:
        raise InputError("cost= is for a fitness function; a network's cost follows from its FLOPs")
    if request.fitness and record.experiment.search.rungs[1:]:
        try:
            inspect.signature(request.fitness).bind((), 1)
        except TypeError:
            raise InputError("with search.rungs, the function must be fitness(tokens, share)") from None
    stored = record.fingerprint if record.has_fitness_function else "training"
    asked = _scoring_name(request) if request.fitness else "training"
    if record.fingerprint and stored != asked:
        raise refusal(path, f"it scores candidates by {stored}, not by {asked}")


def _with_dataset(
    record: Record, dataset: Dataset, grammar: Grammar, worker: Placement, path: Path, display: Display
) -> Record:
    experiment, header = record.experiment, dataset.header
    data_dir = data_folder(experiment.cluster.data_dir)
    if record.fingerprint not in ("", header.fingerprint):
        raise refusal(
            path, f"its data set had other images or labels than {experiment.data.name} in {data_dir}"
        )
    places = {"cluster.data_dir": str(data_dir)}
    if experiment.data.own:
        places["data.name"] = str(Path(experiment.data.name).expanduser().resolve())
    experiment = override(experiment, places)
    if not record.fingerprint:
        experiment = dataset.resolve(experiment, worker, display.say, grammar)
    return replace(
        dataset.recorded_in(record),
        experiment=experiment,
        listing=record.listing or compressed_listing(dataset.path, experiment.data),
    )


def _warn_if_underused(controller: SearchController, scheduler: Scheduler, display: Display) -> None:
    lanes = sum(run.engine.lanes for run in controller.runs)
    wanted = (
        len(scheduler.workers) * scheduler.slots
    )  # the clock leaves some lanes waiting, so this is the least
    if lanes < wanted:
        width = "ge.population" if controller.experiment.search.engine == "ge" else "search.parallel"
        display.say(
            f"at most {lanes} candidates are under way at once, and the workers have room for {wanted}; "
            f"a new search would keep them busier with more --runs or a higher {width}"
        )
