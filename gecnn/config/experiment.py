"""The settings of a search, with their defaults and limits."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
)

from gecnn.config.errors import bad_value, unknown_name
from gecnn.config.recipes import RECIPES, SLICES, Recipe
from gecnn.errors import MAX_ERRORS, InputError

Settings = dict[str, Any]  # by TABLE.KEY

MAX_COUNT = 10_000_000
MAX_FLOPS = 100_000_000_000
MAX_SIDE = 1024  # of an image, in pixels
STANDARD_DATA = ("fashion-sample", "mnist", "fashion-mnist", "cifar10", "cifar100")
MODERN_ONLY = (
    *("optimiser", "weight_decay", "label_smoothing", "augmentation"),
    *("shifts", "flips", "vertical_flips", "turns", "cutout", "cutmix", "jitter"),
)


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


def _listed(value: Any) -> Any:
    """One item may stand alone."""
    return value if isinstance(value, list | tuple) else [value]


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if not values or any(first >= second for first, second in pairwise(values)):
        raise ValueError("it should list numbers that rise")
    return values


def _ending_in_one(shares: tuple[float, ...]) -> tuple[float, ...]:
    if shares[-1] != 1:
        raise ValueError("its last share should be 1, a full evaluation")
    return shares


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
Whole = AfterValidator(lambda value: int(value) if value.is_integer() else value)  # so 6 is not shown as 6.0
Listed, Rising = BeforeValidator(_listed), AfterValidator(_rising)
Epochs = Annotated[float, Field(ge=0.001, le=100_000), Number, Whole]
Batch = Annotated[int, Field(ge=1, le=65_536), Number]
Share = Annotated[float, Field(gt=0, le=1), Number, Whole]
Fraction = Annotated[float, Field(ge=0, lt=1), Number]
Variable = Literal[
    "optimiser", "learning_rate", "weight_decay", "label_smoothing", "shifts", "flips", "vertical_flips",
    "turns", "cutout", "cutmix", "jitter", "image_size",
]  # fmt: skip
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
    rungs: Annotated[tuple[Share, ...], Listed, Rising, AfterValidator(_ending_in_one)] = (1,)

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
    epochs: Annotated[float, Field(ge=0.001, le=10_000), Number, Whole] = 50
    batch_size: Batch | None = 128
    learning_rate: Positive = 0.001
    early_stopping: bool = True
    metric: Annotated[Literal["accuracy", "balanced"] | None, Folded] = None
    oversample: bool | None = None  # whether an epoch holds every class equally often
    flips: bool | None = None
    augmentation: Annotated[Literal["auto", "off", "shifts", "long_shifts", "cutout", "full"], Folded] = (
        "auto"
    )
    optimiser: Annotated[Literal["muon", "adam", "adamw", "sgd"] | None, Folded] = None
    weight_decay: Annotated[float, Field(ge=0, lt=1000), Number] | None = None
    label_smoothing: Fraction | None = None
    shifts: Fraction | None = None
    vertical_flips: bool | None = None
    turns: bool | None = None
    cutout: Fraction | None = None
    cutmix: bool | None = None
    jitter: Fraction | None = None
    fixed: Annotated[tuple[Annotated[Variable, Folded], ...], Listed] = ()  # what a grammar may not vary
    smooth_score: bool = False  # whether candidates are ranked by their probabilities


class Final(Table):
    finalists: Few = 4
    reruns: Annotated[float, Field(ge=0, le=10_000), Number, Whole] = 2  # part of one is for the best only
    rerun_epochs: Annotated[tuple[Epochs, ...], Listed, Rising] | None = None
    folds: bool = False  # whether each rerun is scored on another part of the images
    retrain: Annotated[int, Field(ge=0, le=10_000), Number] = 1
    epochs: Epochs | None = None
    batch_size: Batch | None = None  # up to which the batch grows in longer trainings
    # What hours may set as they see fit. They can only lower the others.
    adaptive: Annotated[tuple[Literal["reruns", "rerun_epochs", "retrain", "epochs"], ...], Listed] = ()
    skipped: tuple[tuple[Annotated[int, Field(ge=0, lt=SLICES)], ...], ...] = ()  # by each final training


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
    def rerun_epochs(self) -> tuple[float, ...]:
        """The lengths at which each finalist is trained again."""
        epochs = self.training.epochs
        longer = min(self.recipe.rerun_factor * epochs, max(self.final_epochs, epochs))
        return self.final.rerun_epochs or (longer,)

    @property
    def final_epochs(self) -> float:
        """Unless the reruns or the hours choose another length."""
        return self.final.epochs or round(10 * self.training.epochs, 3)  # the paper's 500 to 50

    def batch_for(self, epochs: float) -> int | None:
        """It grows with the root of a training's length: a larger one is faster, and steps are plenty."""
        batch, growth = self.training.batch_size, math.sqrt(epochs / self.training.epochs)
        return batch and max(batch, min(round(batch * growth), self.final.batch_size or 0))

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
    modern_only = [
        name for name in MODERN_ONLY if getattr(training, name) not in (None, False, "auto", "off")
    ]
    if modern_only and "training.recipe" in given and not experiment.recipe.augments:
        raise InputError(f"{prefix}training.{modern_only[0]} needs --recipe modern")
    if training.flips and experiment.data.name == "mnist":
        raise InputError(f"{prefix}training.flips cannot be true for mnist: a mirrored digit is no digit")
    experiment._given = given
    return experiment


def _defaults(given: Settings) -> Settings:
    """Naming data brings the modern recipe and a grammar. For another grammar, `resolve_recipe` decides."""
    usual = "modern" if "data.name" in given and "search.grammar" not in given else "paper"
    name = str(given.get("training.recipe", usual)).strip().casefold()
    if name not in RECIPES:
        return {}
    defaults = {"training.recipe": name, **RECIPES[name].defaults}
    if name == "modern" and data_name(given.get("data.name", STANDARD_DATA[0])) not in STANDARD_DATA:
        defaults["search.grammar"] = "general"
    return defaults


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
