"""Keeps a running search's checkpoint, and the folder beside it, up to date."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

from gecnn.checkpoint import file
from gecnn.records import Record
from gecnn.storage import PARTIAL

SHORTEST_PAUSE = 0.25  # seconds
PAUSE_PER_SAVE = 4  # so saving takes at most a fifth of the master's time
LONGEST_PAUSE = 60  # without new results, the hours spent are still worth recording


def needed_files(record: Record) -> set[str]:
    """The files beside the checkpoint that this record names. A save deletes those it no longer does."""
    states = {trial.state for trial in (*record.candidates, *record.retrainings)}
    weights = {retraining.weights for retraining in record.retrainings}
    return states | weights


class CheckpointWriter:
    def __init__(self, path: Path, snapshot: Callable[[], Record]) -> None:
        self.path, self.folder, self.snapshot = path, file.files_folder(path), snapshot
        self.changed, self.saved, self.pause = True, 0.0, 0.0
        # Weights that no record here ever named may belong to a checkpoint that was moved away: they stay.
        self.files = {
            left.name for pattern in ("state-*", f"*{PARTIAL}") for left in self.folder.glob(pattern)
        }

    def note(self, filename: str = "") -> None:
        """The record has changed, perhaps by a new file."""
        self.changed = True
        self.files.add(filename)

    def save_if_due(self) -> None:
        if time.monotonic() - self.saved >= (self.pause if self.changed else LONGEST_PAUSE):
            self.save()

    def save(self) -> None:
        started, record = time.monotonic(), self.snapshot()
        file.save(self.path, record)
        needed = {"", *needed_files(record)}
        for name in self.files - needed:
            with contextlib.suppress(OSError):  # a file left over is no reason to end a search
                (self.folder / Path(name).name).unlink()
        self.files, self.changed, self.saved = needed, False, time.monotonic()
        self.pause = max(SHORTEST_PAUSE, PAUSE_PER_SAVE * (self.saved - started))
