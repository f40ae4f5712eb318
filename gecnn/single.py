"""Trains one network on one worker, outside a search: for `train` and `export`."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gecnn.cluster.crew import Crew, Ticket, choose_seats
from gecnn.cluster.messages import Pool
from gecnn.cluster.placement import least_memory
from gecnn.cluster.signals import Stop
from gecnn.data.prepared import Header, read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.errors import GecnnError, InputError
from gecnn.experiment import MAX_FLOPS, Experiment, override
from gecnn.grammar.bnf import load_grammar
from gecnn.network.reading import read_layers
from gecnn.progress import Display
from gecnn.records import Outcome, Result
from gecnn.search.space import NetworkSpace
from gecnn.settling import settle
from gecnn.training.job import Finished, Job, Passed, Setup, training_seed


@dataclass(frozen=True)
class Single:
    pool: Pool
    stop: Stop
    display: Display

    def train(self, text: str, experiment: Experiment) -> tuple[Result, bool]:
        """With its seed in the first run of a search. Also says whether its fitness is balanced accuracy."""
        read_layers([text])
        search = experiment.search
        limits = search.max_parameters, search.max_flops or MAX_FLOPS

        def job(header: Header) -> Job:
            space = NetworkSpace(load_grammar("paper"), header.image, header.classes, *limits)
            if (found := space.judge((text,))).outcome is not Outcome.OK:
                raise InputError(f"this network cannot be trained on {experiment.data.name}: {found.reason}")
            self.display.say(f"{found.text}: {found.parameters:,} parameters")
            return Job(0, found.text, training_seed(search.seed, found.text), experiment.training.epochs)

        with tempfile.TemporaryDirectory() as scratch:
            result, settled = self.run(
                override(experiment, {"search.max_flops": limits[1]}), job, Path(scratch)
            )
        return result, settled.training.metric == "balanced"

    def run(
        self, experiment: Experiment, make_job: Callable[[Header], Job], folder: Path
    ) -> tuple[Result, Experiment]:
        """The job for this experiment's data, which also meets the test set, and the settled experiment."""
        cluster, say = experiment.cluster, self.display.say
        seats = choose_seats(self.pool.seats(gpus=cluster.device != "cpu"), cluster.device)[:1]
        with self.stop.at_once():
            data = prepare(experiment.data, data_folder(cluster.data_dir), folder, say, least_memory(seats))
        header = read_header(data)
        say(header.describe(experiment.data))
        job, experiment = make_job(header), settle(experiment, header, seats[0].gpu is not None, say)
        crew = Crew(self.pool, seats, Setup(experiment, load_grammar("paper"), folder, data), self.stop, say)
        say(crew.describe())
        crew.add(Ticket((), replace(job, test=True), 0))
        crew.dispatch()
        while not self.stop.cause:
            for report in crew.receive(0.1):
                if isinstance(report, Passed):
                    say(f"epoch {report.epoch}/{job.epochs}")
                elif isinstance(report, Finished) and report.result.outcome is Outcome.OK:
                    return report.result, experiment
                elif isinstance(report, Finished):
                    raise GecnnError(f"the training failed: {report.result.reason}")
        raise GecnnError(f"stopped by {self.stop.cause}")
