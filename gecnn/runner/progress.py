"""Shows how a search is going: live on a terminal, as timestamped lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Protocol

from rich import progress as bars
from rich.console import Console

from gecnn.records import Stage
from gecnn.runner.output import log

LOG_SECONDS = 30  # between lines that bring no better fitness
NOUNS = {Stage.SEARCH: "evaluations", Stage.SELECTION: "reruns of the best", Stage.FINAL: "final trainings"}


@dataclass(frozen=True)
class Progress:
    stage: Stage
    done: int
    total: int | None
    trainings: int  # distinct ones in the search
    best: float | None
    busy: str
    seconds_left: float | None

    def __str__(self) -> str:
        parts = [f"{self.done}{f'/{self.total}' if self.total else ''} {NOUNS[self.stage]}"]
        if self.stage is Stage.SEARCH:
            parts[0] += f" ({self.trainings} trained)"
        if self.best is not None:
            parts.append(f"best {self.best:.4f}")
        parts.append(self.busy)
        if self.seconds_left is not None:
            parts.append(f"{timedelta(seconds=round(min(self.seconds_left, 1e9)))} left")
        return ", ".join(parts)


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, progress: Progress) -> None: ...


class NullDisplay:
    def say(self, text: str) -> None:
        """Nothing is printed."""

    def show(self, progress: Progress) -> None:
        """Nothing is printed."""


class Log:
    def __init__(self) -> None:
        self.shown = 0.0
        self.state: tuple[Stage, float | None] | None = None

    def say(self, text: str) -> None:
        log(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")

    def show(self, progress: Progress) -> None:
        state = progress.stage, progress.best
        if time.monotonic() - self.shown > (1 if state != self.state else LOG_SECONDS):
            self.shown, self.state = time.monotonic(), state
            self.say(str(progress))


class Terminal:
    def __init__(self, bar: bars.Progress) -> None:
        self.bar, self.task = bar, bar.add_task("starting", total=None)

    def say(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, emoji=False)

    def show(self, progress: Progress) -> None:
        self.bar.update(self.task, description=str(progress), completed=progress.done, total=progress.total)
        self.bar.refresh()


@contextmanager
def open_display() -> Iterator[Display]:
    # Open MPI makes a rank's standard output a terminal even when it goes to a file, but not its errors.
    if not (Console().is_terminal and Console(stderr=True).is_terminal):
        yield Log()
        return
    columns = bars.BarColumn(bar_width=None), bars.TextColumn("{task.description}")
    with bars.Progress(*columns, auto_refresh=False, transient=True, expand=True) as bar:
        yield Terminal(bar)
