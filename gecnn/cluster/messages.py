"""What passes between the master, the workers and their trainers, beyond jobs and reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from gecnn.cluster.placement import Seat
from gecnn.training.job import Job, Report, Setup


@dataclass(frozen=True)
class Start:
    setup: Setup
    gpu: str | None  # its entry for CUDA_VISIBLE_DEVICES
    crashed: Mapping[str, str] = field(default_factory=dict)  # how earlier trainers did, by feature


@dataclass(frozen=True)
class Halt:
    """Save what is under way, and end."""


@dataclass(frozen=True)
class Ready:
    """The trainer has its device and its data."""


@dataclass(frozen=True)
class Fault:
    """The trainer's last words."""

    reason: str
    blameless: bool  # no candidate can be the cause


@dataclass(frozen=True)
class Retired:
    """The worker can train nothing, and gives its jobs back."""

    reason: str


@dataclass(frozen=True)
class Signalled:
    name: str


@dataclass(frozen=True)
class Halted:
    """The worker's last message."""


Order = Start | Job | Halt
News = Report | Retired | Signalled | Halted


class Pool(Protocol):
    """The master's view of its workers, which it knows by their seats' ranks."""

    def seats(self, gpus: bool) -> list[Seat]:
        """Where the workers are. Without `gpus`, none needs to look for one."""

    def send(self, rank: int, order: Order) -> None: ...

    def receive(self, seconds: float) -> list[tuple[int, News]]:
        """Wait at most so long for news."""
