"""Measures how long a partner has been silent."""

import time


class Watchdog:
    """Counts only time that this process was there to see, so that a suspended job does not seem hung."""

    def __init__(self) -> None:
        self.feed()

    def feed(self) -> None:
        self._silence, self._looked = 0.0, time.monotonic()

    def silence(self) -> float:
        before, self._looked = self._looked, time.monotonic()
        self._silence += min(self._looked - before, 1.0)
        return self._silence
