"""The settings of a search, and their reading from presets, TOML files and options."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gecnn.errors import InputError, read_text, suggest
from gecnn.shipped import locate

Settings = dict[str, Any]  # by TABLE.KEY

MAX_COUNT = 10_000_000


def _number(value: Any) -> Any:
    """Lets 2e6 stand for a whole number in an option, as it does in a file, and keeps true from being 1."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return float(value) if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value) else value


def _entries(value: Any) -> Any:
    """One entry may stand alone, and a genome may be a list."""
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return value
    if entries and all(type(entry) is int for entry in entries):
        entries = [entries]
    return [str(list(entry)) if isinstance(entry, list | tuple) else entry for entry in entries]


Number = BeforeValidator(_number)
Folded = BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1, le=MAX_COUNT), Number]
Limit = Annotated[int, Field(ge=1, le=10**15), Number]
Few = Annotated[int, Field(ge=1, le=10_000), Number]
Chance = Annotated[float, Field(ge=0, le=1), Number]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Data(Table):
    name: Annotated[str, Folded] = "fashion-sample"
    train_images: Count | None = None
    validation_images: Count | None = None


class Search(Table):
    grammar: str = "paper"
    engine: Annotated[Literal["ge", "tree", "random"], Folded] = "tree"
    evaluations: Count | None = 200  # only hours can take its place
    hours: Positive | None = None
    runs: Few = 1
    seed: Annotated[int, Field(ge=0, lt=2**63), Number] = 0
    parallel: Few = 16
    max_parameters: Limit = 500_000_000
    max_flops: Limit = 100_000_000_000
    second_objective: Annotated[Literal["parameters", "flops"] | None, Folded] = None
    start: Annotated[tuple[str, ...], BeforeValidator(_entries)] = ()

    @property
    def budget(self) -> int:
        """The most evaluations in a run."""
        return self.evaluations or MAX_COUNT


class Ge(Table):
    population: Annotated[int, Field(ge=2, le=10_000), Number] = 20
    crossover: Chance = 0.8
    mutation: Chance = 0.1
    prune: Chance = 0.1
    duplication: Chance = 0.1


class Training(Table):
    epochs: Few = 50
    batch_size: Annotated[int, Field(ge=1, le=65_536), Number] = 128
    learning_rate: Positive = 0.001
    early_stopping: bool = True


class Final(Table):
    finalists: Few = 4
    reruns: Few = 2
    retrain: Annotated[int, Field(ge=0, le=10_000), Number] = 1
    epochs: Annotated[int, Field(ge=1, le=100_000), Number] | None = None


class Cluster(Table):
    """How the work is done. Nothing here is held against a checkpoint."""

    device: Annotated[Literal["auto", "cpu", "cuda"], Folded] = "auto"
    data_dir: str | None = None
    slots: Annotated[int, Field(ge=1, le=32), Number] = 8
    hang_seconds: Positive = 300
    save_seconds: Positive = 120


class Experiment(Table):
    data: Data = Field(default_factory=Data)
    search: Search = Field(default_factory=Search)
    ge: Ge = Field(default_factory=Ge)
    training: Training = Field(default_factory=Training)
    final: Final = Field(default_factory=Final)
    cluster: Cluster = Field(default_factory=Cluster)

    @property
    def final_epochs(self) -> int:
        return self.final.epochs or 10 * self.training.epochs  # the paper's 500 to 50

    def settings(self) -> Settings:
        return _flatten(self.model_dump())


def make_experiment(settings: Mapping[str, Any], source: str = "") -> Experiment:
    """The defaults under these settings, of which None leaves one. `source` names a file in messages."""
    prefix, known = f"{source}: " if source else "", Experiment().settings()
    tables: dict[str, Settings] = {}
    for name, value in settings.items():
        if name.casefold() not in known:
            same_key = [other for other in known if other.endswith("." + name.casefold().split(".")[-1])]
            hint = f"; did you mean {' or '.join(same_key)}?" if same_key else suggest(name, known)
            raise InputError(f"{prefix}there is no setting {name}{hint}")
        table, key = name.casefold().split(".")
        if value is not None or (key == "evaluations" and settings.get("search.hours")):
            tables.setdefault(table, {})[key] = value
    try:
        return Experiment.model_validate(tables)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"][:2]))
        rule = fault["msg"].replace("Input should", "it should").removeprefix("Value error, ")
        raise InputError(f"{prefix}{name} cannot be {fault['input']!r}: {rule}") from None


def load_experiment(name: str) -> Experiment:
    """A preset by its name, or a TOML file by its path."""
    path = locate("experiment", name, "presets/*.toml")
    try:
        settings = _flatten(tomllib.loads(read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid TOML: {error}") from None
    if not settings:
        raise InputError(f"{name} holds no settings")
    grammar = settings.get("search.grammar")
    if isinstance(grammar, str) and (path.parent / grammar).is_file():
        settings["search.grammar"] = str(path.parent / grammar)
    return override(Experiment(), settings, name)


def override(experiment: Experiment, settings: Mapping[str, Any], source: str = "") -> Experiment:
    """Settings over an experiment, which adapts those of its own that they would make absurd."""
    base = experiment.settings()
    if settings.get("search.hours"):
        base["search.evaluations"] = None
    changed = make_experiment({**base, **settings}, source)
    epochs = changed.training.epochs
    if "training.epochs" in settings and "final.epochs" not in settings and changed.final_epochs < epochs:
        return make_experiment({**changed.settings(), "final.epochs": epochs})
    return changed


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """TABLE.KEY=VALUE, where a value is plain text, a TOML list, or `none` to unset it."""
    settings: Settings = {}
    for assignment in assignments:
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set needs TABLE.KEY=VALUE, as in training.epochs=10, not {assignment!r}")
        try:
            parsed = tomllib.loads(f"v={value}")["v"] if value.startswith(("[", '"', "'")) else value
        except (tomllib.TOMLDecodeError, RecursionError):
            raise InputError(f"--set {name}: {value} is not a valid list or quoted text") from None
        settings[name.casefold()] = None if value.casefold() == "none" else parsed
    return settings


def _flatten(tables: Mapping[str, Any]) -> Settings:
    settings: Settings = {}
    for table, body in tables.items():
        if isinstance(body, dict):
            settings |= {f"{table}.{key}".casefold(): value for key, value in body.items()}
        else:
            settings[table] = body
    return settings
