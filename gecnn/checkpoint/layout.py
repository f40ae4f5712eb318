"""A record to HDF5 and back, by columns. docs/checkpoint.md describes the layout."""

import json
import math
import platform
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from functools import cache
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import h5py
import numpy as np

from gecnn import __version__
from gecnn.config.experiment import STANDARD_DATA, Settings, make_experiment
from gecnn.data.origins import Origin
from gecnn.data.preprocessing import Preprocessing
from gecnn.records import Candidate, Outcome, Record, Result, Retraining, Screening, Stage, Trial

FORMAT = 3
# The settings that earlier formats lack and imply.
IMPLIED = {
    "training.recipe": "paper",
    "training.metric": "accuracy",
    "training.flips": False,
    "training.oversample": False,
}
PENDING = "pending"  # the outcome of a trial without a result


class Column(NamedTuple):
    write: Callable[[h5py.Group, str, Sequence[Any]], None]
    read: Callable[[h5py.Group, str], list[Any]]


def _numbers(dtype: str) -> Column:
    return Column(
        lambda group, name, values: group.create_dataset(name, data=np.array(values, dtype)),
        lambda group, name: group[name][()].tolist(),
    )


def _texts() -> Column:
    def read(group: h5py.Group, name: str) -> list[str]:
        return [value.decode() for value in group[name][()]]

    def write(group: h5py.Group, name: str, values: Sequence[str]) -> None:
        group.create_dataset(name, data=np.array(values, object), dtype=h5py.string_dtype())

    return Column(write, read)


def _ragged(dtype: Any) -> Column:
    """Row i of NAME is NAME[NAME_offsets[i] : NAME_offsets[i + 1]]."""

    def write(group: h5py.Group, name: str, rows: Sequence[Sequence[Any]]) -> None:
        offsets = np.cumsum([0, *map(len, rows)], dtype="i8")
        group[name], group[f"{name}_offsets"] = (
            np.fromiter(chain.from_iterable(rows), dtype, offsets[-1]),
            offsets,
        )

    def read(group: h5py.Group, name: str) -> list[tuple[Any, ...]]:
        values = tuple(group[name][()].tolist())
        return [values[start:stop] for start, stop in pairwise(group[f"{name}_offsets"][()].tolist())]

    return Column(write, read)


def _mapped(column: Column, store: Callable[[Any], Any], restore: Callable[[Any], Any]) -> Column:
    return Column(
        lambda group, name, values: column.write(group, name, list(map(store, values))),
        lambda group, name: list(map(restore, column.read(group, name))),
    )


WHOLE, REAL, TEXT, INDICES = _numbers("i8"), _numbers("f8"), _texts(), _ragged("i4")
SCORE = _mapped(REAL, lambda v: math.nan if v is None else v, lambda v: None if math.isnan(v) else v)
SIZE = _mapped(WHOLE, lambda v: min(v, 2**63 - 1), int)  # a network far past the limits is recorded too
LENGTH = _mapped(REAL, float, lambda v: int(v) if v.is_integer() else v)
COLUMNS = {
    **dict.fromkeys(("run", "index", "passed", "events", "repeat", "bred"), WHOLE),
    **dict.fromkeys(("parameters", "flops"), SIZE),
    **dict.fromkeys(("seconds", "started", "ended", "cost"), REAL),
    **dict.fromkeys(("share", "epochs"), LENGTH),
    **dict.fromkeys(("fitness", "test", "temperature", "score"), SCORE),
    **dict.fromkeys(("genome", "parents", "skipped"), INDICES),
    **dict.fromkeys(("state", "operators", "network", "reason", "weights", "worker", "platform"), TEXT),
    "outcome": _mapped(TEXT, lambda v: str(v or PENDING), {str(known): known for known in Outcome}.get),
    "stage": _mapped(TEXT, str, Stage),
    "original": _mapped(WHOLE, lambda v: -1 if v is None else v, lambda v: None if v < 0 else v),
    "curve": _ragged("f8"),
    "thresholds": _ragged(np.dtype([("epoch", "i4"), ("accuracy", "f8")])),
    "confusion": _ragged(np.dtype([("truth", "i4"), ("prediction", "i4"), ("images", "i4")])),
}
DATASETS = {"thresholds": "bars"}  # where a column's name in the file is not its field's
RESULT = [field.name for field in fields(Result)]
NO_RESULT = Result(None)  # type: ignore[arg-type]


def _own(kind: type[Trial]) -> list[str]:
    return [field.name for field in fields(kind) if field.name != "result"]


def _write_trials(group: h5py.Group, kind: type[Trial], trials: Sequence[Trial]) -> None:
    results = [trial.result or NO_RESULT for trial in trials]
    for names, rows in (_own(kind), trials), (RESULT, results):
        for name in names:
            COLUMNS[name].write(group, DATASETS.get(name, name), list(map(attrgetter(name), rows)))


def _read_trials(group: h5py.Group, kind: Any) -> list[Any]:
    def stored(names: list[str]) -> list[str]:
        return [name for name in names if DATASETS.get(name, name) in group]  # earlier formats lack the last

    def rows(names: list[str]) -> Iterable[tuple[Any, ...]]:
        return zip(*(COLUMNS[name].read(group, DATASETS.get(name, name)) for name in names), strict=True)

    names = stored(_own(kind))
    return [
        kind(**dict(zip(names, own, strict=True)), result=Result(*result) if result[0] else None)
        for own, result in zip(rows(names), rows(stored(RESULT)), strict=True)
    ]


@cache
def _versions() -> str:
    from importlib.metadata import version  # slow to import, and readers do not need it

    libraries = ", ".join(f"{name} {version(name)}" for name in ("h5py", "numpy", "scikit-learn"))
    return f"gecnn {__version__}, Python {platform.python_version()}, {libraries}"


def write_record(file: h5py.File, record: Record) -> None:
    file.attrs.update(
        format_version=FORMAT,
        written_by=_versions(),
        settings=json.dumps(record.experiment.settings()),
        grammar=record.grammar,
        fingerprint=record.fingerprint,
        image=np.array(record.image, "i8"),
        class_names=json.dumps(record.class_names),
        stage=str(record.stage),
        winner=(record.winner.run, record.winner.index) if record.winner else (-1, -1),
        seconds=record.seconds,
        cutoff=record.cutoff or 0,
        preprocessing=record.preprocessing.model_dump_json() if record.preprocessing else "",
        sizes=json.dumps(dict(record.sizes)),
        origins=json.dumps(dict(record.origins)),
        final_epochs=json.dumps(record.final_epochs),
        planned=json.dumps(dict(record.planned)),
        extended_at=record.extended_at,
    )
    file["listing"] = np.frombuffer(record.listing, np.uint8)
    _write_trials(file.create_group("candidates"), Candidate, record.candidates)
    _write_trials(file.create_group("retrainings"), Retraining, record.retrainings)
    _write_trials(file.create_group("screenings"), Screening, record.screenings)
    group, by_run = file.create_group("populations"), record.populations
    WHOLE.write(group, "run", [run for run in by_run for _ in by_run[run]])
    WHOLE.write(group, "generation", [number for run in by_run for number in range(len(by_run[run]))])
    INDICES.write(group, "members", [members for run in by_run for members in by_run[run]])


def _settings(attributes: h5py.AttributeManager) -> Settings:
    """A search of gecnn 0.2 on a user's own data keeps that version's splits and pixels."""
    settings: Settings = IMPLIED | json.loads(attributes["settings"])
    is_legacy = attributes["format_version"] < 3 and settings["data.name"] not in STANDARD_DATA
    return settings | ({"data.legacy": True} if is_legacy else {})


def _preprocessing(attributes: h5py.AttributeManager) -> Preprocessing | None:
    if (text := attributes.get("preprocessing")) is not None or not len(attributes["image"]):
        return Preprocessing.model_validate_json(text) if text else None
    height, width, channels = attributes["image"].tolist()
    return Preprocessing(height=height, width=width, channels=channels, bits=int(attributes.get("bits", 16)))


def read_record(file: h5py.File) -> Record:
    attributes, candidates = file.attrs, _read_trials(file["candidates"], Candidate)
    populations: dict[int, list[tuple[int, ...]]] = {}
    group, winner = file["populations"], tuple(attributes["winner"].tolist())
    for run, members in zip(WHOLE.read(group, "run"), INDICES.read(group, "members"), strict=True):
        populations.setdefault(run, []).append(members)
    record = Record(
        experiment=make_experiment(_settings(attributes)),
        grammar=attributes["grammar"],
        fingerprint=attributes["fingerprint"],
        image=tuple(attributes["image"].tolist()),
        class_names=tuple(json.loads(attributes["class_names"])),
        candidates=candidates,
        populations=populations,
        retrainings=_read_trials(file["retrainings"], Retraining),
        stage=Stage(attributes["stage"]),
        winner=next((c for c in candidates if (c.run, c.index) == winner), None),
        seconds=float(attributes["seconds"]),
        cutoff=int(attributes["cutoff"]) or None,
        preprocessing=_preprocessing(attributes),
        sizes=json.loads(attributes.get("sizes", "{}")),
        origins={name: Origin(*each) for name, each in json.loads(attributes.get("origins", "{}")).items()},
        listing=file["listing"][()].tobytes() if "listing" in file else b"",
        written_by=attributes["written_by"],
    )
    if "screenings" not in file:
        return _with_lengths(record)
    return replace(
        record,
        screenings=_read_trials(file["screenings"], Screening),
        final_epochs=json.loads(attributes["final_epochs"]),
        planned=json.loads(attributes["planned"]),
        extended_at=float(attributes["extended_at"]),
    )


def _with_lengths(record: Record) -> Record:
    """Up to gecnn 0.2 the settings alone gave the retrainings' lengths, and hours changed none of them."""
    experiment = record.experiment
    for each in record.retrainings:
        each.epochs = experiment.final_epochs if each.stage is Stage.FINAL else experiment.rerun_epochs[0]
    planned = {"final.reruns": experiment.final.reruns, "final.epochs": experiment.final_epochs}
    has_begun = experiment.search.hours and record.stage is not Stage.SEARCH
    return replace(record, final_epochs=experiment.final_epochs, planned=planned if has_begun else {})
