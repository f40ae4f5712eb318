"""Decides whether a command may continue a stored search, and with which settings."""

from dataclasses import replace
from pathlib import Path

from gecnn import storage
from gecnn.checkpoint.file import files_folder
from gecnn.config.defaults import RECIPE, is_automatic
from gecnn.config.experiment import Experiment, Settings, make_experiment, override
from gecnn.errors import InputError
from gecnn.grammar.bnf import is_shipped_grammar, load_grammar, parse_grammar
from gecnn.grammar.dialects import translate
from gecnn.records import Record, Stage

EVALUATIONS, HOURS, RETRAIN = "search.evaluations", "search.hours", "final.retrain"
FINALISTS = "final.finalists"
GRAMMAR, DATA, DATA_DIR = "search.grammar", "data.name", "cluster.data_dir"


def refusal(path: Path, differences: str) -> InputError:
    return InputError(
        f"{path} holds another search: {differences}. Leave the difference out to continue it, "
        "or choose another --checkpoint for a new search"
    )


def resume(path: Path, record: Record, named: Experiment | None, given: Settings) -> Record:
    """The stored record under a command that names an experiment or not, and gives some settings."""
    asked = override(named or record.experiment, given)
    if not asked.gives(RECIPE):  # the stored one was resolved from the grammar, and brings its defaults
        asked = override(asked, {RECIPE: record.experiment.training.recipe})
    stored, wanted = record.experiment.settings(), asked.settings()
    # The fingerprint judges whether the data has only moved.
    free: tuple[str, ...] = (
        (DATA, "data.image_dir", "data.shape") if asked.data.own and record.experiment.data.own else ()
    )
    free += (FINALISTS,) if FINALISTS in given else ()  # which only decides what is trained again
    if not named:
        _complete_budget(record, wanted, given)
    # These may rise. A lower value is refused if it was typed; in a file, it is from before an extension.
    floors = {EVALUATIONS: _least_count(record), HOURS: stored[HOURS] or 0, RETRAIN: stored[RETRAIN]}
    differences = []
    for name, value in wanted.items():
        if name == GRAMMAR:
            asks = name in given or (named and named.gives(name))
            # A shipped grammar may have gained rules since, and the search goes on with those that it had.
            asks = asks and not (value == stored[name] and is_shipped_grammar(value))
            if asks and load_grammar(value) != parse_grammar(translate(record.grammar)):
                differences.append(
                    f"its grammar ({stored[name]}, as it was then) has other rules than {value}"
                )
            wanted[name] = stored[name]
        elif name in floors:
            if value is not None and value < floors[name]:
                if name in given:
                    differences.append(f"its {name} is {floors[name]}, which cannot be lowered to {value}")
                wanted[name] = floors[name]
        elif is_automatic(asked, name) or (name in asked._on_gpus and asked._on_gpus[name] == stored[name]):
            wanted[name] = stored[name]
        elif value != stored[name] and not name.startswith(("cluster.", *free)):
            differences.append(f"its {name} is {stored[name]}, not {value}")
    if differences:
        raise refusal(path, "; ".join(differences))
    if DATA_DIR not in given and not (named and named.cluster.data_dir):
        wanted[DATA_DIR] = stored[DATA_DIR] if stored[DATA_DIR] and Path(stored[DATA_DIR]).is_dir() else None
    _forget_missing_weights(record, files_folder(path))
    return _replanned(record, make_experiment(wanted))


def _replanned(record: Record, experiment: Experiment) -> Record:
    """A higher budget undoes what the hours had decided, but the reruns' lengths stay as the least."""
    before, now, planned = record.experiment.search, experiment.search, dict(record.planned)
    if now.hours != before.hours or (now.evaluations != before.evaluations and not record.cutoff):
        kept = {name: value for name, value in planned.items() if now.hours and name == "final.rerun_epochs"}
        spent = record.extended_at if record.stage is Stage.SEARCH else record.seconds
        return replace(record, experiment=experiment, cutoff=None, planned=kept, extended_at=spent)
    if RETRAIN in planned:
        planned[RETRAIN] = max(planned[RETRAIN], experiment.final.retrain)
    return replace(record, experiment=experiment, planned=planned)


def _complete_budget(record: Record, wanted: Settings, given: Settings) -> None:
    """What a command means that gives only a count, or only hours, and takes the rest from the checkpoint."""
    search = record.experiment.search
    if EVALUATIONS in given and HOURS not in given and record.cutoff:
        wanted[HOURS] = None  # they are spent, so the count takes over
    elif EVALUATIONS not in given and wanted[HOURS] == search.hours:
        wanted[EVALUATIONS] = search.evaluations


def _least_count(record: Record) -> int:
    if not record.experiment.search.hours:
        return record.budget
    return record.cutoff or max((candidate.index + 1 for candidate in record.candidates), default=1)


def _forget_missing_weights(record: Record, folder: Path) -> None:
    """Their training is then due again. Its result stands until the new one comes."""
    for retraining in record.retrainings:
        if retraining.result and retraining.weights and not storage.fetch(folder, retraining.weights):
            retraining.result, retraining.passed = replace(retraining.result, weights=""), 0
