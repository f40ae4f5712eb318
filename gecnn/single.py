"""What `train` does: one network, by its text, on one worker."""

import tempfile
from pathlib import Path

from gecnn.cluster.crew import Crew, Ticket, choose_seats
from gecnn.cluster.messages import Pool
from gecnn.cluster.signals import Stop
from gecnn.data.prepared import read_header
from gecnn.data.sources import data_folder, prepare
from gecnn.errors import GecnnError, InputError
from gecnn.experiment import MAX_FLOPS, Experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.network.reading import read_layers
from gecnn.progress import Display
from gecnn.records import Outcome, Result
from gecnn.search.space import NetworkSpace
from gecnn.training.job import Finished, Job, Passed, Setup, training_seed


def train(text: str, experiment: Experiment, pool: Pool, stop: Stop, display: Display) -> Result:
    """With the seed that the network would have in the first run of a search."""
    read_layers([text])
    search, cluster, epochs = experiment.search, experiment.cluster, experiment.training.epochs
    seats = choose_seats(pool.seats(gpus=cluster.device != "cpu"), cluster.device)[:1]
    with tempfile.TemporaryDirectory() as scratch:
        with stop.at_once():
            data = prepare(experiment.data, data_folder(cluster.data_dir), Path(scratch), display.say)
        header, grammar = read_header(data), load_grammar("paper")
        space = NetworkSpace(
            grammar, header.image, header.classes, search.max_parameters, search.max_flops or MAX_FLOPS
        )
        if (phenotype := space.judge((text,))).outcome is not Outcome.OK:
            raise InputError(f"this network cannot be trained on {experiment.data.name}: {phenotype.reason}")
        crew = Crew(pool, seats, Setup(experiment, grammar, Path(scratch), data), stop, display.say)
        display.say(header.describe(experiment.data))
        display.say(f"{phenotype.text}: {phenotype.parameters:,} parameters, {crew.describe()}")
        seed = training_seed(search.seed, phenotype.text)
        crew.add(Ticket((), Job(0, phenotype.text, seed, epochs, test=True), 0))
        crew.dispatch()
        while not stop.cause:
            for report in crew.receive(0.1):
                if isinstance(report, Passed):
                    display.say(f"epoch {report.epoch}/{epochs}")
                elif isinstance(report, Finished) and report.result.outcome is Outcome.OK:
                    return report.result
                elif isinstance(report, Finished):
                    raise GecnnError(f"the training failed: {report.result.reason}")
    raise GecnnError(f"stopped by {stop.cause}")
