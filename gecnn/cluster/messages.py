"""Every message between the master, the workers and their trainer processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gecnn.cluster.placement import Placement
from gecnn.config.experiment import Cluster
from gecnn.config.recipes import TrainConfig
from gecnn.errors import GecnnError
from gecnn.records import Result, Thresholds

# From the master, through a worker, to its trainer.


@dataclass(frozen=True)
class Setup:
    """What a trainer process needs before any job. With neither data nor a function, it checks its device."""

    cluster: Cluster
    folder: Path  # for weights and the state of unfinished trainings
    data: Path | None = None  # the prepared file
    sizes: Mapping[str, int] = field(default_factory=dict)  # how many images of each split are used
    fitness: bytes = b""  # the user's own function, pickled by the master


@dataclass(frozen=True)
class Start:
    setup: Setup
    gpu: str | None  # its entry for CUDA_VISIBLE_DEVICES
    crashed: Mapping[str, str] = field(default_factory=dict)  # why earlier trainers crashed, by feature


@dataclass(frozen=True)
class Job:
    """One training. Its result follows from this and the data alone, unless it is given `seconds`."""

    network: str  # its canonical text; for a fitness function, the tokens as a shell would quote them
    config: TrainConfig
    seed: int
    key: int = 0  # which the scheduler gives it, and every report about it has
    share: float | None = None  # of a full evaluation, for a fitness function that takes one
    seconds: float | None = None  # within which it must end, if need be by skipping slices
    thresholds: Thresholds = ()
    test: bool = False
    keep_weights: bool = False
    state: str = ""  # the file with the weights and the optimiser to start from
    control: "Job | None" = None  # a job that has succeeded, and so tells an outage from a bad candidate


@dataclass(frozen=True)
class Halt:
    """Save what is under way, and end."""


# From a trainer, through its worker, to the master.


@dataclass(frozen=True)
class Passed:
    """The training goes on after this epoch."""

    key: int
    epoch: int


@dataclass(frozen=True)
class Saved:
    key: int
    state: str


@dataclass(frozen=True)
class Finished:
    key: int
    result: Result


@dataclass(frozen=True)
class Notice:
    """A line for the log."""

    text: str


# From a trainer to its worker.


@dataclass(frozen=True)
class Ready:
    """The trainer has its device and its data."""


@dataclass(frozen=True)
class Heartbeat:
    """Every training under way has finished a step since the last heartbeat."""


@dataclass(frozen=True)
class Attempt:
    """The GPU feature that the trainer is trying, or None once it has survived."""

    feature: str | None


@dataclass(frozen=True)
class Fault:
    """Why the trainer is ending."""

    reason: str
    worker_at_fault: bool  # no candidate can be the cause


# From a worker to the master.


@dataclass(frozen=True)
class Retired:
    """The worker can train nothing, and gives its jobs back."""

    reason: str
    outage: bool = False  # of the fitness function, which ends the job


@dataclass(frozen=True)
class Signalled:
    name: str


@dataclass(frozen=True)
class Halted:
    """The worker's last message."""


Command = Start | Job | Halt
JobReport = Passed | Saved | Finished
Report = JobReport | Heartbeat | Notice
Event = Report | Retired | Signalled | Halted


# Between MPI ranks only.


@dataclass(frozen=True)
class PlacementRequest:
    gpus: bool


@dataclass(frozen=True)
class Shutdown:
    error: GecnnError | None


class Pool(Protocol):
    """The master's view of its workers, which it knows by their ranks."""

    def placements(self, gpus: bool) -> list[Placement]:
        """Where the workers are. Without `gpus`, none needs to look for one."""

    def send(self, rank: int, command: Command) -> None: ...

    def receive(self, seconds: float) -> list[tuple[int, Event]]:
        """Wait at most so long for events."""
