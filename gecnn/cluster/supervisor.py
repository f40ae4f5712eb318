"""A worker: keeps one trainer process going, and finds out whether a fault is a candidate's or its own."""

import time
from collections import Counter, deque
from dataclasses import replace
from multiprocessing.connection import Connection

from gecnn.cluster.messages import Fault, Halt, Halted, News, Order, Retired, Start
from gecnn.cluster.process import KILLED, TrainerProcess
from gecnn.records import Outcome, Result
from gecnn.training.job import Finished, Job, Notice, Pulse, Report, Saved

KNOWN_GOOD = Job(key=-1, source="Conv2D 16 1x1 relu, MaxPooling2D 4x4 same, Dense 10", seed=0, epochs=1)
KILLS = 4  # SIGKILL may come from anyone, so it takes so many to blame a candidate that runs alone
HALT_SECONDS = 8  # for the trainer to save


class Supervisor:
    """After a fault, the jobs that were under way become suspects, and each is tried alone.

    A suspect is accused if it fails as a new process's first job. It is recorded as failed if a known-good
    network then trains; otherwise the worker retires. With a fitness function, the known-good input is the
    job's control, and the job gets one more try after it, in case an outage has just ended.
    """

    def __init__(self) -> None:
        self.start: Start | None = None
        self.trainer: TrainerProcess | None = None
        self.waiting: deque[Job] = deque()
        self.suspects: deque[Job] = deque()
        self.running: dict[int, Job] = {}
        self.pulsed: set[int] = set()  # running jobs that have made progress worth saving
        self.alone = False
        self.accused: tuple[Job, Result] | None = None
        self.kills: Counter[int] = Counter()
        self.deadline: float | None = None  # of a halt
        self.ended = False
        self.news: list[News] = []

    @property
    def pipes(self) -> list[Connection]:
        return [self.trainer.pipe] if self.trainer else []

    def obey(self, order: Order) -> None:
        if isinstance(order, Start):
            self.start = order
        elif isinstance(order, Halt):
            worth_saving = bool(self.pulsed & self.running.keys())
            self.deadline = time.monotonic() + HALT_SECONDS * worth_saving
            if self.trainer:
                self.trainer.halt()
            elif self.ended:
                self.news.append(Halted())
        elif not self.ended:
            self.waiting.append(order)
            self._feed()

    def poll(self) -> list[News]:
        """Never waits."""
        if self.trainer:
            for report in self.trainer.poll(busy=bool(self.running)):
                self._hear(report)
        fault = self.trainer.fault if self.trainer else None
        if self.ended:
            pass
        elif self.deadline is not None:
            if fault or not self.trainer or time.monotonic() >= self.deadline:
                self._end(Halted())
        else:
            if fault:
                self._investigate(fault)
            self._feed()
        news, self.news = self.news, []
        return news

    def close(self) -> None:
        if self.trainer:
            self.trainer.kill()
        self.trainer = None

    def _end(self, last: News) -> None:
        self.close()
        self.ended = True
        self.news.append(last)

    def _hear(self, report: Report) -> None:
        if isinstance(report, Pulse):
            self.pulsed = set(self.running)
            return
        if isinstance(report, Notice):
            self.news.append(report)
            return
        if isinstance(report, Saved):
            self.running[report.key] = replace(self.running[report.key], state=report.state)
        if isinstance(report, Finished):
            del self.kills[report.key]
            self._judge(self.running.pop(report.key), report.result)
        elif report.key != KNOWN_GOOD.key:
            self.news.append(report)

    def _judge(self, job: Job, result: Result) -> None:
        assert self.start
        failed, trains = result.outcome is Outcome.FAILED, bool(self.start.setup.data)
        if self.accused and failed:
            control = "a known-good network" if trains else "a candidate that once succeeded"
            self._end(Retired(f"even {control} fails ({result.reason})"))
        elif self.accused:
            (job, result), self.accused = self.accused, None
            if trains:
                self.news.append(Finished(job.key, result))
            else:
                self.suspects.appendleft(replace(job, control=None))
        elif failed and (trains or job.control):
            self.accused = job, result
        else:
            self.news.append(Finished(job.key, result))

    def _feed(self) -> None:
        if self.ended or (self.alone and self.running):
            return
        self.alone = bool(self.accused or self.suspects)
        if self.accused:
            self._submit(replace(self.accused[0].control or KNOWN_GOOD, key=KNOWN_GOOD.key))
        elif self.suspects:
            self._submit(self.suspects.popleft())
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

    def _investigate(self, fault: Fault) -> None:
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
            self.waiting.extendleft(job for job in reversed(jobs) if job.key != KNOWN_GOOD.key)
        elif fault.blameless:
            self._end(Retired(fault.reason))
        elif not (conclusive and jobs):
            self.suspects.extendleft(job for job in reversed(jobs) if job.key != KNOWN_GOOD.key)
        elif not ready:
            self._end(Retired(f"its trainer does not start ({fault.reason})"))
        else:
            self._judge(jobs[0], Result(Outcome.FAILED, reason=fault.reason))
