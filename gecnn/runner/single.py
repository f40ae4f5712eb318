"""Trains networks one at a time on one worker, outside a search: for `train` and `export`."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gecnn import storage
from gecnn.cluster.messages import Job, JobReport, Passed, Pool, Saved
from gecnn.cluster.placement import Placement, choose_workers
from gecnn.cluster.scheduler import Scheduler
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import Experiment
from gecnn.errors import GecnnError
from gecnn.records import Outcome, Result
from gecnn.runner.dataset import Dataset
from gecnn.seeds import derive_seed


@contextmanager
def work_folder(*identity: object) -> Iterator[Path]:
    """Where a command keeps its unfinished training, so that the same command finds it again."""
    parent = Path.cwd() if storage.is_writable(Path.cwd()) else Path(tempfile.gettempdir())
    folder = parent / f"gecnn-training-{derive_seed(*identity):016x}"
    try:
        yield folder
    except BaseException:
        if not any(folder.glob("state-*")):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class SingleRunner:
    pool: Pool
    stop: StopSignal
    say: Callable[[str], None]

    def choose_worker(self, experiment: Experiment) -> Placement:
        device = experiment.cluster.device
        return choose_workers(self.pool.placements(gpus=device != "cpu"), device)[0]

    def run(
        self, jobs: Sequence[Job], experiment: Experiment, worker: Placement, dataset: Dataset, folder: Path
    ) -> list[Result]:
        scheduler = Scheduler(self.pool, [worker], dataset.setup(experiment, folder), self.stop, self.say)
        self.say(scheduler.describe())
        fingerprint = dataset.header.fingerprint
        return [
            self._run(scheduler, job, folder / f"job-{derive_seed(job, fingerprint):016x}") for job in jobs
        ]

    def _run(self, scheduler: Scheduler, job: Job, pointer: Path) -> Result:
        """`pointer` is a file that names the job's latest saved state."""
        if state := _saved_state(pointer):
            self.say(f"resuming the training in {pointer.parent}")
        scheduler.submit(replace(job, state=state))
        scheduler.dispatch()
        while True:
            halting = bool(self.stop.cause)
            for report in scheduler.halt() if halting else scheduler.receive(0.1):
                if (result := self._handle(report, job, pointer)) and not halting:
                    return result
            if halting:
                self.stop.check()

    def _handle(self, report: JobReport, job: Job, pointer: Path) -> Result | None:
        if isinstance(report, Passed):
            self.say(f"epoch {report.epoch}/{job.config.epochs:g}")
        elif isinstance(report, Saved):
            earlier = _saved_state(pointer)
            storage.write_atomically(pointer, report.state.encode())
            if earlier not in ("", report.state):
                pointer.with_name(earlier).unlink(missing_ok=True)
        elif report.result.outcome is Outcome.OK:
            return report.result
        else:
            raise GecnnError(f"the training failed: {report.result.reason}")
        return None


def _saved_state(pointer: Path) -> str:
    return Path(pointer.read_text()).name if pointer.exists() else ""
