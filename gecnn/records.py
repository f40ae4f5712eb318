"""What a search records: candidates, retrainings and their results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from gecnn.config.experiment import Experiment, override
from gecnn.grammar.mapping import Genome

if TYPE_CHECKING:  # `decode` and `check` need neither these nor the libraries that they import
    from gecnn.data.origins import Origin
    from gecnn.data.preprocessing import Preprocessing

Thresholds = tuple[tuple[int, float], ...]  # (epoch, the best validation accuracy so far needed to go on)
Confusion = tuple[tuple[int, int, int], ...]  # (true class, predicted class, images), where there are any


class Outcome(StrEnum):
    OK = "ok"
    STOPPED = "stopped"  # fell short of a threshold, or has had only a short training
    DIVERGED = "diverged"
    FAILED = "failed"  # out of memory, crashed or hung
    UNMAPPED = "unmapped"
    MALFORMED = "malformed"  # the tokens are no network
    BAD_SHAPE = "bad_shape"
    TOO_LARGE = "too_large"


INVALID = frozenset({Outcome.UNMAPPED, Outcome.MALFORMED, Outcome.BAD_SHAPE, Outcome.TOO_LARGE})


class Stage(StrEnum):
    SEARCH = "search"
    SELECTION = "selection"
    FINAL = "final"
    DONE = "done"


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    fitness: float | None = None  # validation accuracy after the last epoch
    curve: tuple[float, ...] = ()  # validation accuracy after each epoch
    reason: str = ""
    test: float | None = None  # only a final training meets the test set
    weights: str = ""  # the name of their file, which holds its hash
    seconds: float = 0.0  # its share of the device's time
    started: float = 0.0  # seconds since 1970
    ended: float = 0.0
    worker: str = ""
    platform: str = ""  # hardware and library versions
    confusion: Confusion = ()  # on the test set
    temperature: float | None = None  # the divisor of the logits that calibrates them on the validation set
    score: float | None = None  # what ranks it, where that is not the fitness
    skipped: tuple[int, ...] = ()  # the slices that a final training left out to end in time

    @property
    def rank_key(self) -> tuple[int, float]:
        """Higher is better. A stopped candidate never outranks a finished one."""
        if self.fitness is None:
            return 0, 0.0
        return (2 if self.outcome is Outcome.OK else 1), self.fitness if self.score is None else self.score


@dataclass(slots=True, kw_only=True)
class Trial:
    """A network to be trained once, and how far that has come."""

    run: int
    index: int
    passed: int = 0  # the last epoch after which the training is known to have gone on
    state: str = ""  # the file from which an unfinished training continues
    result: Result | None = None


@dataclass(slots=True, kw_only=True)
class Candidate(Trial):
    genome: Genome
    parents: tuple[int, ...] = ()  # their indices in the same run
    operators: str = ""
    network: str = ""  # canonical text; empty if the genome gives none
    parameters: int = 0
    flops: int = 0
    original: int | None = None  # the earlier candidate with this network, whose result it takes
    events: int = 0  # how many events of the search clock came before its breeding
    thresholds: Thresholds = ()
    share: float = 1  # of a full training, in its latest one
    cost: float = 0  # of a full evaluation, if a function of the user's gives it

    @property
    def trained(self) -> bool:
        """Whether it costs a training: it is neither invalid nor a repeat."""
        return self.original is None and not (self.result and self.result.outcome in INVALID)

    @property
    def can_win(self) -> bool:
        """Whether it can win: it was trained to the end, and is no repeat."""
        return self.original is None and self.result is not None and self.result.outcome is Outcome.OK

    @property
    def rank_key(self) -> tuple[int, float, int]:
        """As a result's, with the earlier candidate ahead on a tie."""
        return *(self.result.rank_key if self.result else (0, 0.0)), -self.index


@dataclass(slots=True, kw_only=True)
class Screening(Trial):
    """A short training of the candidate (run, index), which has since been promoted to a longer one."""

    share: float
    bred: int  # how many candidates the run had at the promotion
    events: int  # and how many events of the search clock


@dataclass(slots=True, kw_only=True)
class Retraining(Trial):
    """The candidate (run, index) trained again with another seed."""

    stage: Stage
    repeat: int
    epochs: float = 0

    @property
    def key(self) -> tuple[int, int, int, float]:
        """What tells it from the others of its stage."""
        return self.run, self.index, self.repeat, self.epochs

    @property
    def weights(self) -> str:
        """The name of their file, or nothing if none are stored."""
        return self.result.weights if self.result else ""

    @property
    def lacks_weights(self) -> bool:
        """Whether it has finished, and its weights were not kept or are lost."""
        return self.result is not None and self.result.outcome is Outcome.OK and not self.weights


def model_training(finals: Iterable[Retraining]) -> Retraining | None:
    """Of one candidate's final trainings, the one whose weights are kept: the first that does not diverge."""
    return next(
        (each for each in finals if not each.result or each.result.outcome is not Outcome.DIVERGED), None
    )


@dataclass(frozen=True)
class Record:
    """All that is known of a search, and all that a checkpoint holds."""

    experiment: Experiment
    grammar: str  # its text
    fingerprint: str  # of the data, or the name of the user's fitness function
    image: tuple[int, ...] = ()  # empty with a fitness function
    class_names: tuple[str, ...] = ()
    candidates: Sequence[Candidate] = ()  # in the order of run and index
    populations: Mapping[int, Sequence[tuple[int, ...]]] = field(default_factory=dict)  # by run
    retrainings: Sequence[Retraining] = ()
    stage: Stage = Stage.SEARCH
    winner: Candidate | None = None
    seconds: float = 0.0  # over all resumes
    cutoff: int | None = None  # the evaluations per run at which search.hours ended the search
    preprocessing: "Preprocessing | None" = None  # None with a fitness function
    sizes: Mapping[str, int] = field(
        default_factory=dict
    )  # the images in use, by split; empty from gecnn 0.2
    origins: Mapping[str, "Origin"] = field(default_factory=dict)  # of each split; empty from gecnn 0.2
    listing: bytes = field(default=b"", repr=False)  # gzipped CSV of each image's item, label and split
    screenings: Sequence[Screening] = ()  # in the order of their promotions within each run
    final_epochs: float = 0  # of the winner's final trainings
    planned: Mapping[str, Any] = field(
        default_factory=dict
    )  # the final.* settings that the hours have chosen
    extended_at: float = 0.0  # the seconds that were spent when the budget was last raised
    written_by: str = field(default="", compare=False)  # the versions of the program that saved it

    @property
    def has_fitness_function(self) -> bool:
        """Whether a function of the user's scores the candidates, in place of training."""
        return not self.image

    @property
    def budget(self) -> int:
        """Evaluations per run."""
        return self.cutoff or self.experiment.search.budget

    def retrainings_of(self, candidate: Trial | None, stage: Stage) -> list[Retraining]:
        place = candidate and (candidate.run, candidate.index)
        return [each for each in self.retrainings if each.stage is stage and (each.run, each.index) == place]

    @property
    def finals(self) -> list[Retraining]:
        """The winner's final trainings."""
        finals = self.retrainings_of(self.winner, Stage.FINAL)
        return [each for each in finals if each.epochs == self.final_epochs]

    @property
    def earlier_finals(self) -> list[Retraining]:
        """The tested trainings from before an extension, which are kept until the search has a new model."""
        current = set(map(id, self.finals))
        tested = [
            each
            for each in self.retrainings
            if each.result and each.result.test is not None and id(each) not in current
        ]
        kinds = [(each.run, each.index, each.epochs) for each in tested]
        return [each for each, kind in zip(tested, kinds, strict=True) if kind == kinds[0]]

    @property
    def earlier_winner(self) -> Candidate | None:
        places = {(each.run, each.index) for each in self.earlier_finals}
        return next((c for c in self.candidates if (c.run, c.index) in places), None) if places else None

    @property
    def as_planned(self) -> Experiment:
        """The experiment, with what the hours have chosen."""
        return override(self.experiment, self.planned) if self.planned else self.experiment

    @property
    def repeating_settings(self) -> dict[str, Any]:
        """What must take the place of the hours for the same history and model. Empty until that is known."""
        if not self.experiment.search.hours or (self.timed and self.stage is Stage.SEARCH):
            return {}
        settings: dict[str, Any] = {"search.evaluations": self.budget}
        if self.has_fitness_function:
            return settings
        sized = (
            "training.epochs",
            "training.batch_size",
            "final.batch_size",
            "search.max_flops",
            "search.max_parameters",
            "search.rungs",
        )
        values = self.as_planned.settings()
        settings |= {name: values[name] for name in (*sized, *self.planned) if values[name] is not None}
        skipped = [each.result.skipped if each.result else () for each in self.finals]
        return settings | ({"final.skipped": skipped} if any(skipped) else {})

    @property
    def timed(self) -> bool:
        """Whether hours have yet to decide the count at which the runs end."""
        return bool(self.experiment.search.hours and not self.cutoff)
