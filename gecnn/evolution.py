"""What rank 0 does for `evolve`: starts or resumes a record, and leads the workers through it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import cloudpickle

from gecnn.checkpoint import file
from gecnn.checkpoint.resume import refusal, resume
from gecnn.cluster.crew import Crew, choose_seats
from gecnn.cluster.master import Master
from gecnn.cluster.messages import Pool
from gecnn.cluster.placement import Seat, least_memory
from gecnn.cluster.signals import Stop
from gecnn.configuration import load_experiment
from gecnn.data.prepared import read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.errors import GecnnError, InputError
from gecnn.experiment import MAX_FLOPS, Experiment, Settings, override
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import Tokens
from gecnn.network.vocabulary import check_vocabulary
from gecnn.progress import Display
from gecnn.records import Record, Retraining, model_training
from gecnn.search.campaign import Campaign
from gecnn.search.space import NetworkSpace, Space, TokenSpace, express
from gecnn.settling import resolve_recipe, settle
from gecnn.training.job import Setup

Fitness = Callable[[Tokens], float]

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


def lead(request: Request, pool: Pool, stop: Stop, display: Display) -> Record:
    arrived, path = time.monotonic(), request.checkpoint.expanduser().resolve()
    with file.claim(path):
        record = _open_record(request, path, display)
        experiment = record.experiment
        seats = pool.seats(gpus=experiment.cluster.device != "cpu")
        chosen = choose_seats(seats, experiment.cluster.device)  # a missing GPU is told before a download
        with stop.at_once():
            record, setup, space = _equip(record, request.fitness, path, chosen, display)
            campaign = Campaign(record, space)
        crew = Crew(pool, seats, setup, stop, display.say)
        display.say(crew.describe())
        _advise(campaign, crew, display)
        master = Master(campaign, crew, path, display, arrived - record.seconds)
        master.run()
        record = master.record()
        if campaign.replaced:
            display.say(_replacement(record, campaign.replaced))
        if not record.candidates:  # nothing is lost, and the mended grammar will not be refused
            path.unlink()
            file.spare_copy(path).unlink()
            raise _barren(space)
    if not record.winner:
        raise _fruitless(record, path)
    if record.finals and not model_training(record.finals):
        raise GecnnError(
            f"every final training of the winner diverged, so there is no model. --retrain "
            f"{len(record.finals) + 1} tries another seed, and `gecnn export --epochs N` a shorter training"
        )
    return record


def _replacement(record: Record, replaced: Sequence[Retraining]) -> str:
    def describe(finals: Sequence[Retraining]) -> str:
        scores = [each.result.test for each in finals if each.result and each.result.test is not None]
        return f"{finals[0].run}:{finals[0].index} (test accuracy {fmean(scores):.2%})"

    return (
        f"the new winner {describe(record.finals)} replaces {describe(replaced)}, whose weights are deleted; "
        f"`gecnn export --candidate {replaced[0].run}:{replaced[0].index}` trains them again"
    )


def _barren(space: Space) -> InputError:
    reason = express(space, next(Grower(space.grammar).shortest_first())).reason
    return InputError(
        f"the grammar {space.grammar.source} gives no network that fits the images and the limits. "
        f"In its shortest derivation: {reason}"
    )


def _fruitless(record: Record, path: Path) -> GecnnError:
    reasons = Counter(candidate.result.reason for candidate in record.candidates if candidate.result)
    remedy = f"Raise --evaluations, or mend the cause and delete {path}, which holds these results"
    if not any(candidate.result for candidate in file.load(path).candidates):
        remedy = "Nothing was recorded, so run the command again once the cause is mended"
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


def _equip(
    record: Record, fitness: Fitness | None, path: Path, seats: Sequence[Seat], display: Display
) -> tuple[Record, Setup, Space]:
    """Find the data or take the function, and hold it against what a stored search has used."""
    experiment, folder = record.experiment, file.files_folder(path)
    grammar = parse_grammar(record.grammar, experiment.search.grammar)
    if record.fingerprint and bool(record.image) == bool(fitness):
        raise refusal(path, f"it scores candidates by {'training' if record.image else record.fingerprint}")
    if fitness:
        name = f"the function {getattr(fitness, '__qualname__', type(fitness).__qualname__)}"
        if record.fingerprint not in ("", name):
            raise refusal(path, f"it scores candidates by {record.fingerprint}, not by {name}")
        setup = Setup(experiment, grammar, folder, fitness=cloudpickle.dumps(fitness))
        return replace(record, fingerprint=name), setup, TokenSpace(grammar)
    data_dir = data_folder(experiment.cluster.data_dir)
    data = prepare(experiment.data, data_dir, folder, display.say, least_memory(seats))
    header = read_header(data)
    if record.fingerprint not in ("", header.fingerprint):
        raise refusal(
            path, f"its data set had other images or labels than {experiment.data.name} in {data_dir}"
        )
    display.say(header.describe(experiment.data))
    places = {"cluster.data_dir": str(data_dir)}
    if experiment.data.own:
        places["data.name"] = str(Path(experiment.data.name).expanduser().resolve())
    experiment = override(experiment, places)
    if not record.fingerprint:
        experiment = settle(experiment, header, seats[0].gpu is not None, display.say)
    record = replace(
        record,
        experiment=experiment,
        fingerprint=header.fingerprint,
        image=header.image,
        class_names=header.class_names,
        bits=header.bits,
    )
    limits = experiment.search.max_parameters, experiment.search.max_flops or MAX_FLOPS
    space = NetworkSpace(grammar, header.image, header.classes, *limits)
    return record, Setup(experiment, grammar, folder, data), space


def _advise(campaign: Campaign, crew: Crew, display: Display) -> None:
    lanes = sum(run.engine.lanes for run in campaign.runs)
    wanted = len(crew.workers) * crew.slots  # the clock leaves some lanes waiting, so this is the least
    if lanes < wanted:
        width = "ge.population" if campaign.experiment.search.engine == "ge" else "search.parallel"
        display.say(
            f"at most {lanes} candidates are under way at once, and the workers have room for {wanted}; "
            f"a new search would keep them busier with more --runs or a higher {width}"
        )
