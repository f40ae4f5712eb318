"""The resident memory of one trainer process over many different small candidates.

python -m benchmarks.memory [--candidates 1000]

Exits with 1 if the last quarter's median is more than 5% above the second's; the first fills the caches.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from random import Random
from statistics import median

from gecnn.cluster.messages import Finished, Start
from gecnn.cluster.process import TrainerProcess
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import make_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Outcome
from gecnn.runner.dataset import open_dataset
from gecnn.runner.jobs import make_job
from gecnn.search.sampling import RandomEngine
from gecnn.search.space import NetworkSpace, express

SMALL = {"data.train_images": 48, "data.validation_images": 16, "training.batch_size": 32}
MAX_PARAMETERS, MAX_FLOPS = 500_000, 12_000_000  # as in `quick`
ALLOWED = 0.05


def different_networks(space):
    engine, rng, met = RandomEngine(space, 1), Random(0), set()
    for index in count():
        phenotype = express(space, engine.breed(index, rng).genome)
        if phenotype.outcome is Outcome.OK and phenotype.text not in met:
            met.add(phenotype.text)
            yield phenotype.text


def mebibytes_after(trainer, job):
    trainer.submit(job, first=True)
    while not any(isinstance(report, Finished) for report in trainer.poll(busy=True)):
        if trainer.fault:
            sys.exit(f"{job.network}: {trainer.fault.reason}")
        trainer.pipe.poll(1)
    pages = int(Path(f"/proc/{trainer.process.pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--candidates", type=int, default=1000)
    candidates, started = parser.parse_args().candidates, time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        folder, grammar = Path(scratch), load_grammar("paper")
        experiment = make_experiment({**SMALL, "training.epochs": 1, "cluster.data_dir": scratch})
        dataset = open_dataset(experiment, folder, [], StopSignal(), lambda _: None)
        header = dataset.header
        networks = different_networks(
            NetworkSpace(grammar, header.image, header.classes, MAX_PARAMETERS, MAX_FLOPS)
        )
        trainer = TrainerProcess(Start(dataset.setup(experiment, folder), None))
        sizes = [
            mebibytes_after(trainer, make_job(next(networks), experiment, dataset)) for _ in range(candidates)
        ]
        trainer.kill()
    quarters = [sizes[part * candidates // 4 : (part + 1) * candidates // 4] for part in range(4)]
    for number, quarter in enumerate(quarters, 1):
        print(f"quarter {number}: median {median(quarter):.0f} MiB, most {max(quarter):.0f} MiB")
    growth = median(quarters[3]) / median(quarters[1]) - 1
    print(
        f"{growth:+.1%} from the second quarter to the last; {candidates:,} networks in "
        f"{time.monotonic() - started:.0f} s at load {os.getloadavg()[0]:.1f}"
    )
    sys.exit(growth > ALLOWED)


if __name__ == "__main__":
    main()
