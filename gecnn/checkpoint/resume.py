"""Decides whether a command may continue a stored search, and with which settings."""

from dataclasses import replace
from pathlib import Path

from gecnn import storage
from gecnn.checkpoint.file import files_folder
from gecnn.errors import InputError
from gecnn.experiment import Experiment, Settings, override
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.records import Record

EVALUATIONS, RETRAIN, HOURS, GRAMMAR = "search.evaluations", "final.retrain", "search.hours", "search.grammar"


def refusal(path: Path, differences: str) -> InputError:
    return InputError(
        f"{path} holds another search: {differences}. Leave the difference out to continue it, "
        "or choose another --checkpoint for a new search"
    )


def resume(path: Path, record: Record, named: Experiment | None, given: Settings) -> Record:
    """The stored record under a command that names an experiment or not, and gives some settings."""
    stored, wanted = record.experiment.settings(), override(named or record.experiment, given).settings()
    cutoff, differences = record.cutoff, []
    if cutoff and EVALUATIONS in given and HOURS not in given and wanted[EVALUATIONS] != stored[EVALUATIONS]:
        stored[EVALUATIONS], wanted[HOURS] = cutoff, None  # a count takes over from the hours
    if HOURS in given and EVALUATIONS not in given and wanted[HOURS] == stored[HOURS]:
        wanted[EVALUATIONS] = stored[EVALUATIONS]
    if HOURS not in given and EVALUATIONS not in given and not wanted[HOURS] and stored[HOURS]:
        wanted[HOURS], wanted[EVALUATIONS] = stored[HOURS], stored[EVALUATIONS]
    if not wanted[HOURS] or wanted[HOURS] > (stored[HOURS] or 0):
        cutoff = None
    for name, value in wanted.items():
        if name == GRAMMAR:
            if (named or name in given) and load_grammar(value) != parse_grammar(record.grammar):
                differences.append(
                    f"its grammar ({stored[name]}, as it was then) has other rules than {value}"
                )
            wanted[name] = stored[name]
        elif name in (EVALUATIONS, RETRAIN):
            if value < stored[name] and name in given:
                differences.append(f"its {name} is {stored[name]}, which cannot be lowered to {value}")
            wanted[name] = max(value, stored[name])
        elif value != stored[name] and name != HOURS and not name.startswith("cluster."):
            differences.append(f"its {name} is {stored[name]}, not {value}")
    if differences:
        raise refusal(path, "; ".join(differences))
    folder = stored["cluster.data_dir"]
    if "cluster.data_dir" not in given:
        wanted["cluster.data_dir"] = (named and named.cluster.data_dir) or (
            folder if folder and Path(folder).is_dir() else None
        )
    for again in record.retrainings:
        if (
            again.result
            and again.result.weights
            and not storage.fetch(files_folder(path), again.result.weights)
        ):
            again.result, again.passed = None, 0
    return replace(record, experiment=override(record.experiment, wanted), cutoff=cutoff)
