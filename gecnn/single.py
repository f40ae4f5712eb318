"""Trains networks one at a time on one worker, outside a search: for `train` and `export`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gecnn import storage
from gecnn.cluster.crew import Crew, Ticket, choose_seats
from gecnn.cluster.messages import Pool
from gecnn.cluster.placement import Seat, least_memory
from gecnn.cluster.signals import Stop
from gecnn.data.prepared import Header, read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.errors import GecnnError, InputError, Interrupted
from gecnn.experiment import MAX_FLOPS, Experiment, override
from gecnn.grammar.bnf import load_grammar
from gecnn.network.reading import read_layers
from gecnn.progress import Display
from gecnn.records import Outcome, Result
from gecnn.search.space import NetworkSpace
from gecnn.settling import resolve_recipe, settle
from gecnn.training.job import Finished, Job, Passed, Saved, Setup, derive_seed, training_seed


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
class Single:
    pool: Pool
    stop: Stop
    display: Display

    def train(self, text: str, experiment: Experiment) -> tuple[Result, bool]:
        """With its seed in the first run of a search. Also says whether its fitness is balanced accuracy."""
        read_layers([text])
        experiment = resolve_recipe(experiment, text)
        search = experiment.search
        limits = search.max_parameters, search.max_flops or MAX_FLOPS
        with work_folder(text, experiment.model_dump(exclude={"cluster"})) as folder:
            seat = self.choose_seat(experiment)
            data, header = self.prepare(experiment, folder, seat)
            space = NetworkSpace(load_grammar("paper"), header.image, header.classes, *limits)
            if (found := space.judge((text,))).outcome is not Outcome.OK:
                raise InputError(f"this network cannot be trained on {experiment.data.name}: {found.reason}")
            self.display.say(
                f"{found.text}: {found.parameters:,} parameters, recipe {experiment.training.recipe}"
            )
            job = Job(
                0, found.text, training_seed(search.seed, found.text), experiment.training.epochs, test=True
            )
            experiment = override(experiment, {"search.max_flops": limits[1]})
            experiment = settle(experiment, header, seat.gpu is not None, self.display.say)
            (result,) = self.run([job], experiment, seat, data, folder)
        return result, experiment.training.metric == "balanced"

    def choose_seat(self, experiment: Experiment) -> Seat:
        device = experiment.cluster.device
        return choose_seats(self.pool.seats(gpus=device != "cpu"), device)[0]

    def prepare(self, experiment: Experiment, folder: Path, seat: Seat | None) -> tuple[Path, Header]:
        data_dir, say = data_folder(experiment.cluster.data_dir), self.display.say
        with self.stop.at_once():
            data = prepare(experiment.data, data_dir, folder, say, least_memory([seat] if seat else []))
        header = read_header(data)
        say(header.describe(experiment.data))
        return data, header

    def run(
        self, jobs: list[Job], experiment: Experiment, seat: Seat, data: Path, folder: Path
    ) -> list[Result]:
        setup = Setup(experiment, load_grammar("paper"), folder, data)
        crew = Crew(self.pool, [seat], setup, self.stop, self.display.say)
        self.display.say(crew.describe())
        identity = read_header(data).fingerprint, experiment.training
        return [self._run(crew, job, folder / f"job-{derive_seed(job, identity):016x}") for job in jobs]

    def _run(self, crew: Crew, job: Job, pointer: Path) -> Result:
        """`pointer` is a file that names the job's latest saved state."""
        state = ""

        def note(saved: Saved) -> None:
            nonlocal state
            storage.write_atomically(pointer, saved.state.encode())
            if state not in ("", saved.state):
                pointer.with_name(state).unlink(missing_ok=True)
            state = saved.state

        with suppress(FileNotFoundError):
            state = Path(pointer.read_text()).name
            self.display.say(f"resuming the training in {pointer.parent}")
        crew.add(Ticket((), replace(job, state=state), 0))
        while not self.stop.cause:
            crew.dispatch()
            for report in crew.receive(0.1):
                if isinstance(report, Passed):
                    self.display.say(f"epoch {report.epoch}/{job.epochs}")
                elif isinstance(report, Saved):
                    note(report)
                elif isinstance(report, Finished) and report.result.outcome is Outcome.OK:
                    return report.result
                else:
                    raise GecnnError(f"the training failed: {report.result.reason}")
        for report in crew.halt():
            if isinstance(report, Saved):
                note(report)
        raise Interrupted(f"stopped by {self.stop.cause}; the same command goes on from here")
