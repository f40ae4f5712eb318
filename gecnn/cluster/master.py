"""The master's loop: trials out as jobs, results in, and the checkpoint kept up to date."""

import time
from collections.abc import Iterable
from datetime import timedelta
from itertools import count
from pathlib import Path

from gecnn.checkpoint.keeper import Keeper
from gecnn.cluster.crew import Crew, Ticket
from gecnn.cluster.forecast import Forecast
from gecnn.cluster.outages import OutageCheck
from gecnn.errors import GecnnError
from gecnn.progress import Display, Progress
from gecnn.records import Candidate, Outcome, Record, Result, Retraining, Stage, Trial, stage_epochs
from gecnn.search.campaign import BROOD, Campaign
from gecnn.search.clock import cost
from gecnn.training.job import Finished, Job, Passed, Saved, training_seed

TICK = 0.1  # seconds between looks at the clock, the signals and the display


class Master:
    def __init__(
        self, campaign: Campaign, crew: Crew, checkpoint: Path, display: Display, began: float
    ) -> None:
        """`began` is when the search would have started on time.monotonic, had it never been stopped."""
        self.campaign, self.crew, self.display, self.began = campaign, crew, display, began
        self.keeper, self.forecast = Keeper(checkpoint, self.record), Forecast(campaign)
        self.trials: dict[int, tuple[Trial, Job]] = {}  # queued or under way, by their jobs' keys
        self.keys, self.looked = count(), 0.0
        self.outages, self.trains = OutageCheck(), bool(self.record().image)
        self.failure = ""  # of a retraining
        if not self.trains and (scored := [c for c in self.record().candidates if c.contends]):
            quickest = min(scored, key=lambda c: c.result.seconds if c.result else 0)
            self.outages.note_success(self._job(quickest), quickest.result.seconds if quickest.result else 0)

    def record(self) -> Record:
        return self.campaign.record(time.monotonic() - self.began)

    def run(self) -> None:
        self.keeper.save()  # finds a full disk before any training
        try:
            self._search()
        except GecnnError:  # after any other, the record may be half changed and must not replace a good one
            self._wind_up()
            raise
        self._wind_up()

    def _wind_up(self) -> None:
        if not self.outages.assumed:
            self.keeper.save()  # first, since a launcher may follow its signal with SIGKILL within a second
        self._take(self.crew.halt())
        if self.keeper.changed and not self.outages.assumed:
            self.keeper.save()

    def _search(self) -> None:
        while not self.failure:
            for trial in self._due():
                self._queue(trial)
                self.keeper.note()
            if self.campaign.stage is Stage.DONE and not self.trials:
                return
            self.crew.stop.check()
            if time.monotonic() - self.looked > TICK:
                self._look_around()
            if not (self.trials or self.campaign.restless):
                for trial, result in self.outages.assume():
                    self._record(trial, result)
            self.crew.dispatch()
            if not self.outages.assumed:
                self.keeper.save_if_due()
            self._take(self.crew.receive(0 if self.campaign.restless and not self._held else TICK))
            self.crew.dispatch()
        raise GecnnError(self.failure)

    @property
    def _held(self) -> bool:
        """What is bred must be trained, however few hours are left, so under those a child waits for room."""
        return self.campaign.timed and self.campaign.stage is Stage.SEARCH and bool(self.crew.queue)

    def _due(self) -> list[Trial]:
        return [] if self._held else self.campaign.advance(1 if self.campaign.timed else BROOD)

    def _job(self, trial: Trial) -> Job:
        experiment, candidate, key = self.campaign.experiment, self.campaign.candidate(trial), next(self.keys)
        stage, repeat = (trial.stage, trial.repeat) if isinstance(trial, Retraining) else (Stage.SEARCH, 0)
        final = stage is Stage.FINAL
        return Job(
            key,
            candidate.genome,
            seed=training_seed(experiment.search.seed, candidate.network, trial.run, stage, repeat),
            epochs=stage_epochs(experiment, stage),
            # On other hardware a training might fail a bar that the clock already knows it to have passed.
            bars=tuple(bar for bar in candidate.bars if bar[0] > trial.passed and trial is candidate),
            test=final,
            keep_weights=trial is self.campaign.model,
            state=trial.state,
            with_validation=final and experiment.modern,
            control=self.outages.control,
        )

    def _queue(self, trial: Trial) -> None:
        job, candidate = self._job(trial), self.campaign.candidate(trial)
        self.trials[job.key] = trial, job
        # The runs stay level, and among jobs of about one age the longest starts first.
        age = trial.index // self.campaign.runs[trial.run].engine.lanes if trial is candidate else 0
        work = cost(candidate.flops, job.epochs)
        self.crew.add(Ticket((age, -work, job.key), job, work))

    def _take(self, reports: Iterable[Passed | Saved | Finished]) -> None:
        for report in reports:
            trial, job = self.trials[report.key]
            if isinstance(report, Passed):
                self.campaign.note_passed(trial, report.epoch)
            elif isinstance(report, Saved):
                trial.state = report.state
                self.keeper.note(report.state)
            else:
                del self.trials[report.key]
                self._finish(trial, job, report.result)

    def _finish(self, trial: Trial, job: Job, result: Result) -> None:
        """Record a result, unless it is a failure that may not be the candidate's."""
        failed = result.outcome is Outcome.FAILED
        if failed and isinstance(trial, Retraining):
            kind = "final training" if trial.stage is Stage.FINAL else "rerun"
            self.failure = (
                f"a {kind} of candidate {trial.run}:{trial.index} failed ({result.reason}), though it "
                "trained in the search. The failure was not recorded; the same command tries it again"
            )
        elif failed and not (self.trains or job.control):
            if self.outages.control:
                self._queue(trial)
            else:
                self.outages.held.append((trial, result))
        elif not self.outages.confirms(trial, result):
            self._record(trial, result)
            if result.outcome is Outcome.OK and not self.trains:
                for earlier in self.outages.note_success(job, result.seconds):
                    self._queue(earlier)

    def _record(self, trial: Trial, result: Result) -> None:
        self.campaign.note_result(trial, result)
        self.keeper.note(result.weights)
        if isinstance(trial, Candidate):
            self.forecast.add([trial])
        if result.outcome is Outcome.FAILED:
            self.display.say(f"{self.campaign.candidate(trial).network} failed: {result.reason}")

    def _look_around(self) -> None:
        """End the runs if the hours are nearly spent, and show the progress."""
        campaign, crew, self.looked = self.campaign, self.crew, time.monotonic()
        load = len(self.trials), len(crew.workers), crew.slots
        left = self.forecast.seconds_left(campaign.budget, *load)
        if campaign.timed and campaign.stage is Stage.SEARCH:
            remaining = 3600 * (campaign.experiment.search.hours or 0) - (self.looked - self.began)
            furthest = max(len(run.candidates) for run in campaign.runs)
            left = max(0.0, min(remaining, left or remaining))
            needed = self.forecast.seconds_left(furthest, *load) or 0
            if furthest < campaign.budget and needed >= remaining:
                campaign.cut_off()
                self.keeper.note()
                self.display.say(
                    f"each run ends at {campaign.cutoff} evaluations, since all that is left will take about "
                    f"{timedelta(seconds=round(needed))}, and the hours are nearly spent"
                )
        self.display.show(self._progress(left))

    def _progress(self, left: float | None) -> Progress:
        campaign, search = self.campaign, self.campaign.experiment.search
        if campaign.stage is Stage.SEARCH:
            done = sum(len(run.candidates) for run in campaign.runs) - len(self.trials)
            total = None if campaign.timed else campaign.budget * search.runs
        else:
            planned = [again for again in campaign.retrainings if again.stage is campaign.stage]
            done, total = len(planned) - len(self.trials), len(planned)
        best = campaign.finalists[0].standing[1] if campaign.finalists else None
        busy = f"{self.crew.busy}/{len(self.crew.workers)} {'GPUs' if self.crew.gpus else 'cores'} busy"
        return Progress(campaign.stage, done, total, self.forecast.trainings, best, busy, left)
