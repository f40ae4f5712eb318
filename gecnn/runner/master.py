"""The master's loop: trials out as jobs, results in, and the checkpoint kept up to date."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from gecnn.checkpoint.writer import CheckpointWriter
from gecnn.cluster.messages import Job, JobReport, Passed, Saved
from gecnn.cluster.scheduler import Scheduler
from gecnn.errors import GecnnError
from gecnn.records import Candidate, Outcome, Record, Result, Retraining, Stage, Trial
from gecnn.runner.dataset import Dataset
from gecnn.runner.jobs import make_job
from gecnn.runner.outages import OutageCheck
from gecnn.runner.progress import Display, Progress
from gecnn.search.controller import SearchController
from gecnn.search.deadline import Deadline
from gecnn.search.forecast import Forecast, Load

TICK = 0.1  # seconds between looks at the clock, the signals and the display


class Master:
    def __init__(
        self,
        controller: SearchController,
        scheduler: Scheduler,
        dataset: Dataset | None,
        checkpoint: Path,
        display: Display,
        began: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`began` is when the search would have started on `clock`, had it never been stopped."""
        self.controller, self.scheduler, self.dataset = controller, scheduler, dataset
        self.display, self.began, self.clock, self.ticked = display, began, clock, -math.inf
        self.writer, record = CheckpointWriter(checkpoint, self.record), self.record()
        self.forecast = Forecast(controller, record)
        self.deadline = (
            Deadline(controller, self.forecast, record) if record.experiment.search.hours else None
        )
        self.trials: dict[int, tuple[Trial, Job]] = {}  # queued or under way, by their jobs' keys
        self.outages = OutageCheck()
        self.failure = ""  # of a retraining
        if controller.finalists and not dataset:
            best = controller.finalists[0]
            self.outages.note_success(self._job(best), best.rank_key[1])

    def record(self) -> Record:
        return self.controller.record(self._elapsed)

    @property
    def _elapsed(self) -> float:
        return self.clock() - self.began

    @property
    def _load(self) -> Load:
        under_way = [trial for trial, _ in self.trials.values()]
        return Load(max(1, len(self.scheduler.workers)), self.scheduler.slots, under_way)

    def run(self) -> None:
        self.writer.save()  # finds a full disk before any training
        try:
            self._search()
        except GecnnError:  # after any other, the record may be half changed and must not replace a good one
            self._shut_down()
            raise
        self._shut_down()

    def _shut_down(self) -> None:
        if not self.outages.assumed:
            self.writer.save()  # first, since a launcher may follow its signal with SIGKILL within a second
        self._handle(self.scheduler.halt())
        if self.writer.changed and not self.outages.assumed:
            self.writer.save()

    def _search(self) -> None:
        while not self.failure:
            for trial in self.controller.advance(backlog=bool(self.scheduler.queue)):
                self._queue(trial)
                self.writer.note()
            if self.controller.stage is Stage.DONE and not self.trials:
                return
            self.scheduler.stop.check()
            if self.clock() - self.ticked > TICK or (
                self.controller.stage is Stage.SELECTION and not self.trials
            ):
                self._tick()
            if not (self.trials or self.controller.has_work):
                for trial, result in self.outages.assume(self.controller.timed):
                    self._record(trial, result)
            self.scheduler.dispatch()
            if not self.outages.assumed:
                self.writer.save_if_due()
            waits = self.controller.is_throttled(bool(self.scheduler.queue)) or not self.controller.has_work
            self._handle(self.scheduler.receive(TICK if waits else 0))
            self.scheduler.dispatch()
        raise GecnnError(self.failure)

    def _job(self, trial: Trial) -> Job:
        candidate, experiment = self.controller.candidate(trial), self.controller.experiment
        make = partial(make_job, candidate.network, experiment, self.dataset, run=trial.run)
        if isinstance(trial, Retraining):
            job = self._paced(make(trial.stage, repeat=trial.repeat, epochs=trial.epochs), trial)
        else:
            job = make(share=candidate.share)
        return replace(
            job,
            # On other hardware a training might miss a threshold that the clock knows it to have passed.
            thresholds=tuple(
                each for each in candidate.thresholds if each[0] > trial.passed and trial is candidate
            ),
            keep_weights=trial is self.controller.model,
            state=trial.state,
            control=self.outages.control,
        )

    def _paced(self, job: Job, retraining: Retraining) -> Job:
        if retraining.result:  # its weights are lost, and must come out the same again
            return replace(job, config=replace(job.config, skipped=retraining.result.skipped))
        if self.deadline and retraining.stage is Stage.FINAL:
            return replace(job, seconds=self.deadline.allowance(retraining, self._elapsed, self._load))
        return job

    def _queue(self, trial: Trial) -> None:
        job = self._job(trial)
        self.trials[self.scheduler.submit(job, *self.controller.priority(trial))] = trial, job

    def _handle(self, reports: Iterable[JobReport]) -> None:
        for report in reports:
            trial, job = self.trials[report.key]
            if isinstance(report, Passed):
                self.controller.note_passed(trial, report.epoch)
            elif isinstance(report, Saved):
                trial.state = report.state
                self.writer.note(report.state)
            else:
                del self.trials[report.key]
                self._finish(trial, job, report.result)

    def _finish(self, trial: Trial, job: Job, result: Result) -> None:
        """Record a result, unless it is a failure that may not be the candidate's."""
        failed = result.outcome is Outcome.FAILED
        if failed and isinstance(trial, Retraining):
            self.failure = _retraining_failure(trial, result)
        elif failed and not (self.dataset or job.control):
            if self.outages.control:
                self._queue(trial)
            else:
                self.outages.held.append((trial, result))
        elif not self.outages.confirms(trial, result):
            self._record(trial, result)
            if result.outcome is Outcome.OK and not self.dataset:
                for earlier in self.outages.note_success(job, result.rank_key[1]):
                    self._queue(earlier)

    def _record(self, trial: Trial, result: Result) -> None:
        self.controller.note_result(trial, result)
        self.writer.note(result.weights)
        if isinstance(trial, Candidate):
            self.forecast.add(trial)
        if result.skipped and trial is self.controller.model:
            self.display.say(f"the final training skipped {len(result.skipped)}% of its steps to end in time")
        if result.outcome is Outcome.FAILED:
            self.display.say(f"{self.controller.candidate(trial).network} failed: {result.reason}")

    def _tick(self) -> None:
        """Let the hours make their decisions, and show the progress."""
        self.ticked, controller = self.clock(), self.controller
        if self.deadline:
            before = controller.cutoff, controller.planned
            if news := self.deadline.update(self._elapsed, self._load):
                self.display.say(news)
            if before != (controller.cutoff, controller.planned):
                self.writer.note()
        self.display.show(self._progress(self._time_to_end()))

    def _time_to_end(self) -> float | None:
        if not self.deadline:
            return self.forecast.time_to_end(self._load)
        left = max(0.0, self.deadline.end - self._elapsed)
        return left if self.controller.cutoff else min(left, self.forecast.time_to_end(self._load) or left)

    def _progress(self, left: float | None) -> Progress:
        controller, search = self.controller, self.controller.experiment.search
        if controller.stage is Stage.SEARCH:
            done = sum(len(run.candidates) for run in controller.runs) - len(self.trials)
            total = None if controller.timed else controller.budget * search.runs
        else:
            done, total = len(controller.current) - len(controller.pending), len(controller.current)
        best = next((c.result.fitness for c in controller.finalists if c.result), None)
        scheduler = self.scheduler
        busy = f"{scheduler.busy}/{len(scheduler.workers)} {'GPUs' if scheduler.gpus else 'cores'} busy"
        return Progress(controller.stage, done, total, self.forecast.trainings, best, busy, left)


def _retraining_failure(retraining: Retraining, result: Result) -> str:
    name, final = f"{retraining.run}:{retraining.index}", retraining.stage is Stage.FINAL
    way_out = (
        f"`gecnn export --candidate {name} --epochs N` trains a model"
        if final
        else "--set final.finalists=1 skips the reruns"
    )
    return (
        f"a {'final training' if final else 'rerun'} of candidate {name} failed ({result.reason}), "
        "though it trained in the search. The failure was not recorded, and the same command tries again. "
        f"If it keeps failing, {way_out}"
    )
