"""A worker: keeps one trainer process going, and finds out whether a fault is a candidate's or its own."""

import time
from collections import Counter, deque
from dataclasses import replace
from multiprocessing.connection import Connection

from gecnn.cluster.messages import (
    Command,
    Event,
    Fault,
    Finished,
    Halt,
    Halted,
    Heartbeat,
    Job,
    Notice,
    Report,
    Retired,
    Saved,
    Start,
)
from gecnn.cluster.process import KILLED, TrainerProcess
from gecnn.records import Outcome, Result

KNOWN_GOOD = "Conv2D 16 1x1 relu, MaxPooling2D 4x4 same, Dense 10"
CONTROL_KEY = -1
JOB_PAUSES, CONTROL_PAUSES = (0,), (1, 3)  # seconds before each further call of a function that has raised
KILLS = 4  # SIGKILL may come from anyone, so it takes so many to blame a candidate that runs alone
HALT_SECONDS = 8  # for the trainer to save


class Supervisor:
    """After a fault, each job that was under way is retried alone.

    If one fails as a new process's first job, a control job follows: a known-good network, or with a fitness
    function a candidate that has succeeded. If the control fails too, the worker retires. Otherwise the
    failure is reported, though a fitness function gets one more try first, in case an outage has just ended.
    """

    def __init__(self) -> None:
        self.start: Start | None = None
        self.trainer: TrainerProcess | None = None
        self.waiting: deque[Job] = deque()
        self.retries: deque[Job] = deque()
        self.running: dict[int, Job] = {}
        self.progressed: set[int] = set()  # running jobs that have made progress worth saving
        self.alone = False
        self.unconfirmed: tuple[Job, Result] | None = None  # a failure that waits for its control
        self.kills: Counter[int] = Counter()
        self.exceptions: Counter[int] = Counter()
        self.paused_until = 0.0
        self.deadline: float | None = None  # of a halt
        self.ended = False
        self.events: list[Event] = []

    @property
    def pipes(self) -> list[Connection]:
        return [self.trainer.pipe] if self.trainer else []

    def handle(self, command: Command) -> None:
        if isinstance(command, Start):
            self.start = command
        elif isinstance(command, Halt):
            worth_saving = bool(self.progressed & self.running.keys())
            self.deadline = time.monotonic() + HALT_SECONDS * worth_saving
            if self.trainer:
                self.trainer.halt()
            elif self.ended:
                self.events.append(Halted())
        elif not self.ended:
            self.waiting.append(command)
            self._submit_next()

    def poll(self) -> list[Event]:
        """Never waits."""
        if self.trainer:
            for report in self.trainer.poll(busy=bool(self.running)):
                self._handle_report(report)
        fault = self.trainer.fault if self.trainer else None
        if self.ended:
            pass
        elif self.deadline is not None:
            if fault or not self.trainer or time.monotonic() >= self.deadline:
                self._end(Halted())
        else:
            if fault:
                self._handle_fault(fault)
            self._submit_next()
        events, self.events = self.events, []
        return events

    def close(self) -> None:
        if self.trainer:
            self.trainer.kill()
        self.trainer = None

    def _end(self, last: Event) -> None:
        self.close()
        self.ended = True
        self.events.append(last)

    def _handle_report(self, report: Report) -> None:
        if isinstance(report, Heartbeat):
            self.progressed = set(self.running)
            return
        if isinstance(report, Notice):
            self.events.append(report)
            return
        if isinstance(report, Saved):
            self.running[report.key] = replace(self.running[report.key], state=report.state)
        if isinstance(report, Finished):
            del self.kills[report.key]
            job, failed = self.running.pop(report.key), report.result.outcome is Outcome.FAILED
            if not (failed and self.start and self.start.setup.fitness and self._retry_later(job)):
                self._handle_result(job, report.result)
        elif report.key != CONTROL_KEY:
            self.events.append(report)

    def _retry_later(self, job: Job) -> bool:
        """After a fitness function's exception, which may pass. False once the tries are used up."""
        pauses = CONTROL_PAUSES if job.key == CONTROL_KEY else JOB_PAUSES
        if self.exceptions[job.key] >= len(pauses):
            return False
        self.paused_until = time.monotonic() + pauses[self.exceptions[job.key]]
        self.exceptions[job.key] += 1
        if job.key != CONTROL_KEY:
            self.retries.appendleft(job)
        return True

    def _handle_result(self, job: Job, result: Result) -> None:
        assert self.start
        failed, trains = result.outcome is Outcome.FAILED, bool(self.start.setup.data)
        if self.unconfirmed and failed:
            control = "a known-good network" if trains else "a candidate that once succeeded"
            self._end(Retired(f"even {control} fails ({result.reason})", outage=not trains))
        elif self.unconfirmed:
            (job, result), self.unconfirmed = self.unconfirmed, None
            del self.exceptions[CONTROL_KEY]
            if trains:
                self.events.append(Finished(job.key, result))
            else:
                self.retries.appendleft(replace(job, control=None))
        elif failed and (trains or job.control):
            self.unconfirmed = job, result
            self.close()  # the function may have kept the control's result in its memory
        else:
            del self.exceptions[job.key]
            self.events.append(Finished(job.key, result))

    def _submit_next(self) -> None:
        if self.ended or (self.alone and self.running) or time.monotonic() < self.paused_until:
            return
        self.alone = bool(self.unconfirmed or self.retries)
        if self.unconfirmed:
            self._submit(_control(self.unconfirmed[0]))
        elif self.retries:
            self._submit(self.retries.popleft())
        while self.waiting and not self.alone and not self.ended:
            self._submit(self.waiting.popleft())

    def _submit(self, job: Job) -> None:
        assert self.start
        try:
            self.trainer = self.trainer or TrainerProcess(self.start)
        except OSError as error:
            self._end(Retired(f"cannot start a trainer: {error.strerror}"))
            return
        self.trainer.submit(job, first=not self.running)
        self.running[job.key] = job

    def _handle_fault(self, fault: Fault) -> None:
        assert self.trainer and self.start
        jobs, conclusive = list(self.running.values()), self.alone and self.trainer.jobs == 1
        ready, attempt = self.trainer.ready, self.trainer.attempt
        self.close()
        self.running.clear()
        if conclusive and jobs and fault.reason == KILLED:
            self.kills[jobs[0].key] += 1
            conclusive = self.kills[jobs[0].key] >= KILLS
        if attempt and fault.reason.startswith("crashed"):  # not for memory, a SIGKILL or a timeout
            self.start = replace(self.start, crashed={**self.start.crashed, attempt: fault.reason})
            self.waiting.extendleft(job for job in reversed(jobs) if job.key != CONTROL_KEY)
        elif fault.worker_at_fault:
            self._end(Retired(fault.reason))
        elif not (conclusive and jobs):
            self.retries.extendleft(job for job in reversed(jobs) if job.key != CONTROL_KEY)
        elif not ready:
            self._end(Retired(f"its trainer does not start ({fault.reason})"))
        else:
            self._handle_result(jobs[0], Result(Outcome.FAILED, reason=fault.reason))


def _control(failed: Job) -> Job:
    known_good = Job(KNOWN_GOOD, replace(failed.config, epochs=1), seed=0)
    return replace(failed.control or known_good, key=CONTROL_KEY)
