"""The master's part in telling an outage of a fitness function from candidates that are bad."""

from dataclasses import replace

from gecnn.cluster.messages import Job
from gecnn.errors import GecnnError
from gecnn.records import Outcome, Result, Trial

MAX_ASSUMED = 500  # under a budget in hours, which a function that never works would otherwise use up


class OutageCheck:
    """A worker checks each failure with a control: the best candidate so far, which surely did real work.

    Until a job succeeds there is no control, and a failure proves nothing. Such failures are held. If the
    search cannot go on without them, it assumes that they are real, and is not saved until that is confirmed.
    """

    def __init__(self) -> None:
        self.control: Job | None = None
        self.fitness = 0.0  # the control's
        self.held: list[tuple[Trial, Result]] = []
        self.assumed: dict[tuple[int, int], tuple[Trial, Result]] = {}  # by run and index

    def note_success(self, job: Job, fitness: float) -> list[Trial]:
        """Gives the trials to try again, which only the first success does."""
        failures = [] if self.control else [*self.assumed.values(), *self.held]
        if not self.control or fitness > self.fitness:
            self.control, self.fitness, self.held = replace(job, control=None), fitness, []
        return [trial for trial, _ in failures]

    def assume(self, timed: bool) -> list[tuple[Trial, Result]]:
        """Gives the held failures, for the search to go on from."""
        held, self.held = self.held, []
        if held and timed and len(self.assumed) >= MAX_ASSUMED:
            raise GecnnError(
                f"the fitness function failed for each of the first {len(self.assumed):,} candidates, most "
                f"recently with {held[-1][1].reason}. Nothing was recorded"
            )
        self.assumed |= {(trial.run, trial.index): (trial, result) for trial, result in held}
        return held

    def confirms(self, trial: Trial, result: Result) -> bool:
        """Whether this is the new result of an assumed failure. It ends the search unless it fails again."""
        if (place := (trial.run, trial.index)) not in self.assumed:
            return False
        if result.outcome is not Outcome.FAILED:
            raise GecnnError(
                f"the fitness function failed at first ({self.assumed[place][1].reason}), and now works. "
                "Those failures were not recorded; run the command again"
            )
        del self.assumed[place]
        return True
