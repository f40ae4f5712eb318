"""What a search records: candidates, retrainings and their results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from gecnn.config.experiment import Experiment
from gecnn.grammar.mapping import Genome

if TYPE_CHECKING:  # `decode` and `check` need neither these nor the libraries that they import
    from gecnn.data.origins import Origin
    from gecnn.data.preprocessing import Preprocessing

Thresholds = tuple[tuple[int, float], ...]  # (epoch, the best validation accuracy so far needed to go on)
Confusion = tuple[tuple[int, int, int], ...]  # (true class, predicted class, images), where there are any


class Outcome(StrEnum):
    OK = "ok"
    STOPPED = "stopped"  # fell short of a threshold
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


def stage_epochs(experiment: Experiment, stage: Stage) -> int:
    later = {Stage.SELECTION: experiment.rerun_epochs, Stage.FINAL: experiment.final_epochs}
    return later.get(stage, experiment.training.epochs)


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

    @property
    def rank_key(self) -> tuple[int, float]:
        """Higher is better. A stopped candidate never outranks a finished one."""
        if self.fitness is None:
            return 0, 0.0
        return (2 if self.outcome is Outcome.OK else 1), self.fitness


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
class Retraining(Trial):
    """The candidate (run, index) trained again with another seed."""

    stage: Stage
    repeat: int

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
        return self.retrainings_of(self.winner, Stage.FINAL)

    @property
    def earlier_winner(self) -> Candidate | None:
        """The winner from before an extension, which is kept until the search has a new model."""
        tested = (each for each in self.retrainings if each.result and each.result.test is not None)
        others = {(each.run, each.index) for each in tested} - {
            (each.run, each.index) for each in self.finals
        }
        return next((c for c in self.candidates if (c.run, c.index) in others), None) if others else None

    @property
    def timed(self) -> bool:
        """Whether hours have yet to decide the count at which the runs end."""
        return bool(self.experiment.search.hours and not self.cutoff)
