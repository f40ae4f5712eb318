"""Seconds per network through gecnn's trainer, on CIFAR-10 with validation each epoch.

usage: python -m benchmarks.training [--data-dir DIR] [--epochs 50] [--set TABLE.KEY=VALUE]...
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from gecnn.cluster.messages import Finished, Job
from gecnn.cluster.placement import Gpu, Placement
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import Experiment, make_experiment, override
from gecnn.config.loading import parse_assignments
from gecnn.records import Result, Stage
from gecnn.runner.dataset import Dataset, open_dataset
from gecnn.runner.jobs import make_job
from gecnn.training.trainer import Trainer

NETWORKS = Path(__file__).with_name("networks.txt").read_text().splitlines()[1:]


class ExperimentTrainer(Trainer):
    """A trainer in this process, which makes its own jobs as a search with this experiment would."""

    def __init__(
        self, experiment: Experiment, dataset: Dataset, folder: Path, gpu: bool, plain: bool = False
    ) -> None:
        super().__init__(dataset.setup(experiment, folder), gpu, plain)
        self.dataset = dataset
        self.experiment = dataset.resolve(
            experiment, Placement(0, "", Gpu("", "", "") if gpu else None), lambda _: None
        )
        self.platform = self.device_for(experiment.training.recipe).platform

    def job(self, network: str, key: int, seed: int, epochs: float, final: bool = False) -> Job:
        experiment = override(self.experiment, {"training.epochs": epochs, "final.epochs": epochs})
        job = make_job(network, experiment, self.dataset, Stage.FINAL if final else Stage.SEARCH)
        return replace(job, key=key, seed=seed)


def make_trainer(
    data_dir: str | None, folder: Path, settings: dict[str, object], plain: bool = False
) -> ExperimentTrainer:
    defaults = {"data.name": "cifar10", "training.recipe": "paper", "cluster.data_dir": data_dir}
    experiment = make_experiment(defaults | settings)
    dataset = open_dataset(experiment, folder, [], StopSignal(), print)
    return ExperimentTrainer(experiment, dataset, folder, torch.cuda.is_available(), plain)


def train_all(
    trainer: ExperimentTrainer,
    networks: list[str],
    epochs: float,
    seeds: int = 1,
    keep: bool = True,
    final: bool = False,
) -> tuple[list[Result], float]:
    """The results, by network and then by seed, and the seconds per training.

    A final training is tested, and in the modern recipe it takes the validation images too.
    """
    started, results = time.perf_counter(), {}
    for key in range(len(networks) * seeds):
        job = trainer.job(networks[key // seeds], key, key % seeds, epochs, final)
        trainer.submit(replace(job, keep_weights=keep))
    while trainer.busy:
        results |= {report.key: report.result for report in trainer.advance() if isinstance(report, Finished)}
    return [results[key] for key in sorted(results)], (time.perf_counter() - started) / len(results)


def time_networks(trainer: ExperimentTrainer, epochs: int) -> tuple[list[Result], float]:
    """Print the figures, and give the results and the seconds per network."""
    print(trainer.platform, *(notice.text for notice in trainer.notices), sep="\n")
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
