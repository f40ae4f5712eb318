"""Reads settings from presets, TOML files and options."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from gecnn.config.errors import bad_toml
from gecnn.config.experiment import STANDARD_DATA, Experiment, Settings, data_name, make_experiment, override
from gecnn.errors import InputError, brief, read_text
from gecnn.shipped import locate

# What a file's [gpu] table may hold: settings that size a search, and that nothing else depends on.
SIZES = (
    *("search.parallel", "search.max_flops", "search.max_parameters", "training.epochs"),
    *("training.batch_size", "final.finalists", "final.reruns", "final.rerun_epochs", "final.epochs"),
)


def load_experiment(name: str) -> Experiment:
    """A preset by its name, or a TOML file by its path."""
    path = locate("experiment", name, "presets/*.toml")
    if path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".npz", ".h5", ".hdf5"):
        raise InputError(
            f"{name} is not a TOML file; give images with --data, and a checkpoint with --checkpoint"
        )
    text = read_text(path)
    try:
        tables = tomllib.loads(text)
        gpu = next((key for key in tables if key.casefold() == "gpu" and isinstance(tables[key], dict)), "")
        on_gpus, settings = _flatten(tables.pop(gpu) if gpu else {}, name), _flatten(tables, name)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {bad_toml(text, error)}") from None
    if not settings:
        raise InputError(f"{name} holds no settings")
    grammar, data = settings.get("search.grammar"), data_name(settings.get("data.name"))
    if isinstance(grammar, str) and (path.parent / grammar).is_file():
        settings["search.grammar"] = str(path.parent / grammar)
    if isinstance(data, str) and data not in ("", *STANDARD_DATA) and (path.parent / data).exists():
        settings["data.name"] = str((path.parent / data).resolve())
    if unfit := [key for key in on_gpus if key not in SIZES]:
        raise InputError(f"{name}: [gpu] cannot hold {brief(unfit[0])}; it takes {', '.join(SIZES)}")
    parsed = make_experiment(on_gpus, name).settings()  # a bad value is reported on any device
    experiment = override(Experiment(), settings, name)
    experiment._on_gpus = {key: parsed[key] for key in on_gpus}
    return experiment


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """TABLE.KEY=VALUE, where a value is plain text, a TOML list, or `none` to unset it."""
    settings: Settings = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set needs TABLE.KEY=VALUE, as in training.epochs=10, not {assignment!r}")
        try:
            parsed = tomllib.loads(f"v={value}")["v"] if value.startswith(("[", '"', "'")) else value
        except (ValueError, RecursionError):
            raise InputError(f"--set {name}: {brief(value)} is not a valid list or quoted text") from None
        settings[name.casefold()] = None if value.casefold() == "none" else parsed
    return settings


def _flatten(tables: Mapping[str, Any], source: str) -> Settings:
    settings: Settings = {}
    for table, body in tables.items():
        entries = {f"{table}.{key}": body[key] for key in body} if isinstance(body, dict) else {table: body}
        for name, value in entries.items():
            if name.casefold() in settings:
                raise InputError(f"{source}: {brief(name)} is set twice, since names ignore letter case")
            settings[name.casefold()] = value
    return settings
