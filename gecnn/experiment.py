"""The settings of a search, and their reading from presets, TOML files and options."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from gecnn.errors import InputError, read_text, suggest
from gecnn.shipped import locate

Settings = dict[str, Any]  # by TABLE.KEY

MAX_COUNT = 10_000_000


def _whole(value: Any) -> Any:
    """Lets 2e6 stand for a whole number in an option, as it does in a file."""
    return float(value) if isinstance(value, str) and value[:1].isdigit() and "e" in value.lower() else value


Folded = BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(_whole)]
Limit = Annotated[int, Field(ge=1, le=10**15), BeforeValidator(_whole)]
Few = Annotated[int, Field(ge=1, le=10_000)]
Chance = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Data(Table):
    name: Annotated[str, Folded] = "fashion-sample"
    train_images: Count | None = None
    validation_images: Count | None = None


class Search(Table):
    grammar: str = "paper"
    engine: Annotated[Literal["ge", "tree", "random"], Folded] = "tree"
    evaluations: Count = 200
    hours: Positive | None = None
    runs: Few = 1
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    parallel: Few = 16
    max_parameters: Limit = 500_000_000
    max_flops: Limit = 100_000_000_000
    second_objective: Annotated[Literal["parameters", "flops"] | None, Folded] = None
    start: tuple[str, ...] = ()


class Ge(Table):
    population: Annotated[int, Field(ge=2, le=10_000)] = 20
    crossover: Chance = 0.8
    mutation: Chance = 0.1
    prune: Chance = 0.1
    duplication: Chance = 0.1


class Training(Table):
    epochs: Few = 50
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 128
    learning_rate: Positive = 0.001
    early_stopping: bool = True


class Final(Table):
    finalists: Few = 4
    reruns: Few = 2
    retrain: Annotated[int, Field(ge=0, le=10_000)] = 1
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None


class Cluster(Table):
    """How the work is done. Nothing here is held against a checkpoint."""

    device: Annotated[Literal["auto", "cpu", "cuda"], Folded] = "auto"
    data_dir: str | None = None
    slots: Annotated[int, Field(ge=1, le=32)] = 8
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
    """The defaults with these settings over them. `source` names their file in a message."""
    prefix, known = f"{source}: " if source else "", Experiment().settings()
    tables: dict[str, Settings] = {}
    for name, value in settings.items():
        if name.casefold() not in known:
            same_key = [other for other in known if other.endswith("." + name.casefold().split(".")[-1])]
            hint = f"; did you mean {' or '.join(same_key)}?" if same_key else suggest(name, known)
            raise InputError(f"{prefix}there is no setting {name}{hint}")
        table, key = name.casefold().split(".")
        tables.setdefault(table, {})[key] = value
    try:
        return Experiment.model_validate(tables)
    except ValidationError as error:
        fault = error.errors()[0]
        name, rule = ".".join(map(str, fault["loc"][:2])), fault["msg"].replace("Input should", "it should")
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
    """A budget in hours that comes without a number of evaluations is the only budget."""
    lifted = {"search.evaluations": MAX_COUNT} if settings.get("search.hours") else {}
    return make_experiment({**experiment.settings(), **lifted, **settings}, source)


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
