"""A checkpoint as the page needs it: named, summarised, and with the unit of its fitness."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gecnn.checkpoint.file import load
from gecnn.records import Candidate, Record, Retraining
from gecnn.results.intervals import Score
from gecnn.results.summary import current_retrainings, shown_scores, summarise
from gecnn.search.selection import top_candidates


@dataclass(frozen=True)
class Scale:
    """What a fitness measures."""

    title: str
    percent: bool = True

    def show(self, value: float | None) -> str:
        return "" if value is None else format(value, ".2%" if self.percent else ".6g")


ACCURACY, BALANCED = Scale("Validation accuracy"), Scale("Balanced validation accuracy")
ANY = Scale("Fitness", percent=False)


@dataclass(frozen=True)
class Study:
    label: str
    record: Record

    @cached_property
    def summary(self) -> dict[str, Any]:
        return summarise(self.record)

    @property
    def test_scores(self) -> tuple[Score | None, Score | None]:
        """The winner's accuracy and balanced accuracy."""
        return shown_scores(self.summary["test"]) if self.summary["test"] else (None, None)

    @property
    def subject(self) -> str:
        """The data set's name without its folders, or the fitness function's."""
        subject: str = self.summary["subject"]
        return subject if self.record.has_fitness_function else Path(subject).name

    @property
    def scale(self) -> Scale:
        if self.record.has_fitness_function:
            return ANY
        return BALANCED if self.record.experiment.training.metric == "balanced" else ACCURACY

    @cached_property
    def runs(self) -> list[list[Candidate]]:
        """Each run's candidates, by index."""
        runs: list[list[Candidate]] = [[] for _ in range(self.record.experiment.search.runs)]
        for candidate in self.record.candidates:
            runs[candidate.run].append(candidate)
        return runs

    @cached_property
    def best(self) -> Candidate | None:
        """The winner, or until there is one, the best so far."""
        return self.record.winner or next(iter(top_candidates(self.record.candidates, 1)), None)

    @property
    def best_title(self) -> str:
        return "Winner" if self.record.winner else "Best so far"

    @property
    def retrainings(self) -> Sequence[Retraining]:
        return current_retrainings(self.record)


def fitness(candidate: Candidate) -> float | None:
    """For a plot. A user's penalty may be the largest float, on which Plotly's arithmetic would overflow."""
    value = candidate.result.fitness if candidate.result else None
    return None if value is None else max(-1e290, min(value, 1e290))


def open_studies(checkpoints: Sequence[Path]) -> list[Study]:
    """A file that is named twice stands once."""
    paths = {path.expanduser().resolve(): path for path in checkpoints}
    return [
        Study(label, load(given)) for label, given in zip(_labels(list(paths)), paths.values(), strict=True)
    ]


def _labels(paths: Sequence[Path]) -> list[str]:
    """The files' names if they differ, or else their folders' names, or else as much as it takes."""
    for labels in [path.stem for path in paths], [path.parent.name for path in paths]:
        if len(set(labels)) == len(paths):
            return labels
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]
