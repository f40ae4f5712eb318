"""Seconds per network through gecnn's trainer, on CIFAR-10 with validation each epoch.

usage: python -m benchmarks.training [--data-dir DIR] [--epochs 50] [--set TABLE.KEY=VALUE]...
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from gecnn.configuration import parse_assignments
from gecnn.data.sources import data_folder, prepare
from gecnn.experiment import make_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Result
from gecnn.training.job import Finished, Job, Setup
from gecnn.training.trainer import Trainer

NETWORKS = Path(__file__).with_name("networks.txt").read_text().splitlines()[1:]


def make_trainer(
    data_dir: str | None, folder: Path, settings: dict[str, object], plain: bool = False
) -> Trainer:
    experiment = make_experiment({"data.name": "cifar10", "training.recipe": "paper", **settings})
    data = prepare(experiment.data, data_folder(data_dir), folder, print)
    return Trainer(Setup(experiment, load_grammar("paper"), folder, data), torch.cuda.is_available(), plain)


def train_all(
    trainer: Trainer, networks: list[str], epochs: int, seeds: int = 1, keep: bool = True, final: bool = False
) -> tuple[list[Result], float]:
    """The results, by network and then by seed, and the seconds per training.

    A final training takes the validation images too, and is tested.
    """
    started, results = time.perf_counter(), {}
    for key in range(len(networks) * seeds):
        job = Job(key, networks[key // seeds], key % seeds, epochs, keep_weights=keep)
        trainer.submit(replace(job, test=final, with_validation=final))
    while trainer.busy:
        results |= {report.key: report.result for report in trainer.advance() if isinstance(report, Finished)}
    return [results[key] for key in sorted(results)], (time.perf_counter() - started) / len(results)


def time_networks(trainer: Trainer, epochs: int) -> tuple[list[Result], float]:
    """Print the figures, and give the results and the seconds per network."""
    print(trainer.bench.device.platform, *(notice.text for notice in trainer.notices), sep="\n")
    print(f"first use, one epoch of each: {train_all(trainer, NETWORKS, 1)[1] * len(NETWORKS):.1f} s in all")
    results, seconds = train_all(trainer, NETWORKS, epochs)
    print(f"{seconds:.2f} s per network of {epochs} epochs")
    print("  validation accuracy:", *(f"{result.fitness:.3f}" for result in results))
    return results, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_networks(
            make_trainer(arguments.data_dir, Path(folder), parse_assignments(arguments.set)), arguments.epochs
        )


if __name__ == "__main__":
    main()
