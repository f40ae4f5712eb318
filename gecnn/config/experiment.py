"""The settings of a search, with their defaults and limits."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError

from gecnn.config.errors import bad_value, unknown_name
from gecnn.config.recipes import RECIPES, Recipe
from gecnn.errors import MAX_ERRORS, InputError

Settings = dict[str, Any]  # by TABLE.KEY

MAX_COUNT = 10_000_000
MAX_FLOPS = 100_000_000_000
MAX_SIDE = 1024  # of an image, in pixels
STANDARD_DATA = ("fashion-sample", "mnist", "fashion-mnist", "cifar10", "cifar100")


def _number(value: Any) -> Any:
    """Lets 2e6 stand for a whole number in an option, as it does in a file, and keeps true from being 1."""
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return float(value) if isinstance(value, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", value) else value


def _entries(value: Any) -> Any:
    """One entry may stand alone, and a genome may be a list."""
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple):
        return value
    if entries and all(type(entry) is int for entry in entries):
        entries = [entries]
    return [str(list(entry)) if isinstance(entry, list | tuple) else entry for entry in entries]


def data_name(value: Any) -> Any:
    """A standard set's name ignores letter case, and a path keeps it."""
    folded = value.strip().casefold() if isinstance(value, str) else None
    return folded if folded in STANDARD_DATA else value


Number = BeforeValidator(_number)
Folded = BeforeValidator(lambda value: value.strip().casefold() if isinstance(value, str) else value)
# A column's name or number.
Column = Annotated[str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) is int else v)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT), Number]
Limit = Annotated[int, Field(ge=1, le=10**15), Number]
Few = Annotated[int, Field(ge=1, le=10_000), Number]
Seed = Annotated[int, Field(ge=0, lt=2**63), Number]
Epochs = Annotated[int, Field(ge=1, le=100_000), Number]
Chance = Annotated[float, Field(ge=0, le=1), Number]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Data(Table):
    name: Annotated[str, Field(min_length=1), BeforeValidator(data_name)] = "fashion-sample"
    image_size: Annotated[int, Field(ge=1, le=MAX_SIDE), Number] | None = None  # the longer side
    seed: Seed = 0  # of the splits that the files lack
    train_images: Count | None = None
    validation_images: Count | None = None
    label: Column | None = None
    split: Column | None = None
    group: Column | None = None
    image_column: Column | None = None  # where several columns of a table name images
    image_dir: str | None = None  # where a table's images are
    shape: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,7}(x[1-9][0-9]{0,7}){1,2}$"), Folded] | None = None
    duplicates: Annotated[Literal["near", "exact"], Folded] = "near"  # which copies stay in one split
    keep_splits: bool = False  # whether given splits keep the images that leak into a later one
    skip_invalid: bool = False  # whether unreadable images and invalid rows are left out
    legacy: bool = False  # whether the data is read and split as gecnn 0.2 did

    @property
    def array_shape(self) -> tuple[int, ...] | None:
        return tuple(map(int, self.shape.split("x"))) if self.shape else None

    @property
    def own(self) -> bool:
        """Whether the name is the path of a user's files."""
        return self.name not in STANDARD_DATA


class Search(Table):
    grammar: Annotated[str, Field(min_length=1)] = "paper"
    engine: Annotated[Literal["ge", "tree", "random"], Folded] = "tree"
    evaluations: Count | None = 200  # only hours can take its place
    hours: Positive | None = None
    runs: Few = 1
    seed: Seed = 0
    parallel: Few = 16
    max_parameters: Limit = 500_000_000
    max_flops: Limit | None = MAX_FLOPS
    second_objective: Annotated[Literal["parameters", "flops"] | None, Folded] = None
    start: Annotated[tuple[str, ...], BeforeValidator(_entries)] = ()

    @property
    def budget(self) -> int:
        """The most evaluations in a run."""
        return self.evaluations or MAX_COUNT

    @property
    def limits(self) -> tuple[int, int]:
        """The most parameters and FLOPs of a network."""
        return self.max_parameters, self.max_flops or MAX_FLOPS


class Ge(Table):
    population: Annotated[int, Field(ge=2, le=10_000), Number] = 20
    crossover: Chance = 0.8
    mutation: Chance = 0.1
    prune: Chance = 0.1
    duplication: Chance = 0.1


class Training(Table):
    recipe: Annotated[Literal["paper", "modern"], Folded] = "paper"
    epochs: Few = 50
    batch_size: Annotated[int, Field(ge=1, le=65_536), Number] | None = 128
    learning_rate: Positive = 0.001
    early_stopping: bool = True
    metric: Annotated[Literal["accuracy", "balanced"] | None, Folded] = None
    oversample: bool | None = None  # whether an epoch holds every class equally often
    flips: bool | None = None
    augmentation: Annotated[Literal["auto", "off", "shifts", "cutout", "full"], Folded] = "auto"


class Final(Table):
    finalists: Few = 4
    reruns: Few = 2
    rerun_epochs: Epochs | None = None
    retrain: Annotated[int, Field(ge=0, le=10_000), Number] = 1
    epochs: Epochs | None = None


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
    _given: Settings = PrivateAttr(default_factory=dict)  # the rest are defaults, which follow these
    _on_gpus: Settings = PrivateAttr(default_factory=dict)  # a file's [gpu] table

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Experiment) and self.settings() == other.settings()

    def gives(self, name: str) -> bool:
        """Whether a setting was asked for, and so is no default."""
        return name in self._given

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.training.recipe]

    @property
    def modern(self) -> bool:
        """For users' programs; gecnn itself reads `recipe`."""
        return self.training.recipe == "modern"

    @property
    def rerun_epochs(self) -> int:
        epochs = self.training.epochs
        return self.final.rerun_epochs or min(
            self.recipe.rerun_factor * epochs, max(self.final_epochs, epochs)
        )

    @property
    def final_epochs(self) -> int:
        return self.final.epochs or 10 * self.training.epochs  # the paper's 500 to 50

    def settings(self) -> Settings:
        return {f"{table}.{key}": v for table, body in self.model_dump().items() for key, v in body.items()}


def make_experiment(settings: Mapping[str, Any], source: str = "") -> Experiment:
    """The defaults under these settings, of which None leaves one. `source` names a file in messages."""
    prefix, known = f"{source}: " if source else "", Experiment().settings()
    given: Settings = {}
    faults = []
    for name, value in settings.items():
        if name.casefold() not in known:
            faults.append(unknown_name(name, known))
            if len(faults) == MAX_ERRORS:
                break
        elif value is not None or (name == "search.evaluations" and settings.get("search.hours")):
            given[name.casefold()] = value
    tables: dict[str, Settings] = {}
    for name, value in (_defaults(given) | given).items():
        table, key = name.split(".")
        tables.setdefault(table, {})[key] = value
    try:
        experiment = Experiment.model_validate(tables)
    except ValidationError as error:
        schema = Experiment.model_json_schema()
        faults += (bad_value(fault, schema) for fault in error.errors()[:MAX_ERRORS])
    if faults:
        raise InputError("\n".join(prefix + fault for fault in faults[:MAX_ERRORS]))
    training = experiment.training
    augmented = training.flips or training.augmentation not in ("auto", "off")
    if augmented and "training.recipe" in given and not experiment.recipe.augments:
        raise InputError(
            f"{prefix}training.flips and training.augmentation need --recipe modern; the paper's has neither"
        )
    if training.flips and experiment.data.name == "mnist":
        raise InputError(f"{prefix}training.flips cannot be true for mnist: a mirrored digit is no digit")
    experiment._given = given
    return experiment


def _defaults(given: Settings) -> Settings:
    """Naming data brings the modern grammar and recipe. For another grammar, `resolve_recipe` decides."""
    usual = "modern" if "data.name" in given and "search.grammar" not in given else "paper"
    name = str(given.get("training.recipe", usual)).strip().casefold()
    return {"training.recipe": name, **RECIPES[name].defaults} if name in RECIPES else {}


def override(experiment: Experiment, settings: Mapping[str, Any], source: str = "") -> Experiment:
    """Settings over an experiment, which adapts those of its own that they would make absurd."""
    base = dict(experiment._given)
    if settings.get("search.hours"):
        base["search.evaluations"] = None
    changed = make_experiment({**base, **settings}, source)
    epochs = changed.training.epochs
    if "training.epochs" in settings and "final.epochs" not in settings and changed.final_epochs < epochs:
        changed = make_experiment({**changed._given, "final.epochs": epochs})
    changed._on_gpus = {name: value for name, value in experiment._on_gpus.items() if name not in settings}
    return changed
