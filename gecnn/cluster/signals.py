"""Turns the signals that ask a job to stop into a flag."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gecnn.errors import Interrupted

STOPS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class StopSignal:
    def __init__(self) -> None:
        self.cause = ""
        self._at_once = False

    def listen(self) -> None:
        for number in STOPS:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        self.cause = signal.Signals(number).name
        if self._at_once:
            self._at_once = False
            self.check()

    def check(self) -> None:
        if self.cause:
            raise Interrupted(f"stopped by {self.cause}; the same command goes on from here")

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Listen, and then give the signals back to the program that called us."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = {number: signal.getsignal(number) for number in STOPS}
        self.listen()
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work that has nothing to save."""
        self._at_once = True
        try:
            self.check()
            yield
        finally:
            self._at_once = False
