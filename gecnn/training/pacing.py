"""Decides which slices of a training are skipped, so that it ends in time and can still be repeated."""

from collections.abc import Iterable
from time import monotonic

from gecnn.config.recipes import SLICES

GRACE = 0.04  # the share of its seconds by which a training may fall behind


class Pacer:
    """A skipped slice passes in the schedule as well, so the rates still fall to zero at the end."""

    def __init__(self, calls: int, skipped: Iterable[int], seconds: float | None) -> None:
        self.calls, self.skipped, self.seconds = calls, set(skipped), seconds
        self.started = monotonic()
        self.first: int | None = None  # the first call in this process

    def skips(self, call: int) -> bool:
        current = call * SLICES // self.calls
        self.first = call if self.first is None else self.first
        is_new = call > self.first and current != (call - 1) * SLICES // self.calls
        if self.seconds is not None and is_new and current < (self.calls - 1) * SLICES // self.calls:
            due = (call - self.first) / (self.calls - self.first) + GRACE
            if monotonic() - self.started > due * self.seconds:
                self.skipped.add(current)
        return current in self.skipped
