"""Seconds per network through gecnn's trainer, beside plain PyTorch, on CIFAR-10 with validation each epoch.

usage: python -m benchmarks.training [--data-dir DIR] [--epochs 50] [--set TABLE.KEY=VALUE]...
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from gecnn.data.sources import data_folder, prepare
from gecnn.experiment import make_experiment, parse_assignments
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import assemble
from gecnn.records import Result
from gecnn.training.job import Finished, Job, Setup
from gecnn.training.modules import build, channels_first
from gecnn.training.trainer import Trainer

NETWORKS = Path(__file__).with_name("networks.txt").read_text().splitlines()[1:]


def make_trainer(
    data_dir: str | None, folder: Path, settings: dict[str, object], plain: bool = False
) -> Trainer:
    experiment = make_experiment({"data.name": "cifar10", **settings})
    data = prepare(experiment.data, data_folder(data_dir), folder, print)
    return Trainer(Setup(experiment, load_grammar("paper"), folder, data), torch.cuda.is_available(), plain)


def train_all(
    trainer: Trainer, networks: list[str], epochs: int, seeds: int = 1
) -> tuple[list[Result], float]:
    """The results, by network and then by seed, and the seconds per training."""
    started, results = time.perf_counter(), {}
    for key in range(len(networks) * seeds):
        trainer.submit(Job(key, networks[key // seeds], key % seeds, epochs, keep_weights=True))
    while trainer.busy:
        results |= {report.key: report.result for report in trainer.advance() if isinstance(report, Finished)}
    return [results[key] for key in sorted(results)], (time.perf_counter() - started) / len(results)


def plain_pytorch(trainer: Trainer, epochs: int, loader: bool) -> float:
    """Seconds per network and epoch of the usual float32 loop, with a DataLoader or without."""
    bench, device = trainer.bench, trainer.bench.train.images.device
    (images, labels), size = bench.train, bench.settings.batch_size
    images, validation = channels_first(images / 255), channels_first(bench.validation.images / 255)
    workers = {"num_workers": 4, "persistent_workers": True, "pin_memory": True} if trainer.gpu else {}
    loaded = (
        DataLoader(TensorDataset(images.cpu(), labels.cpu()), size, shuffle=True, **workers)
        if loader
        else None
    )

    def train(text: str, epochs: int) -> None:
        model = build(assemble([text], trainer.data.image, trainer.data.classes), torch.Generator(device))
        optimiser = torch.optim.Adam(model.parameters(), eps=1e-7, fused=True)
        for _ in range(epochs):
            order = torch.randperm(len(labels), device=device).split(size)
            model.train()
            for some, their_labels in loaded or ((images[picked], labels[picked]) for picked in order):
                optimiser.zero_grad()
                logits = model(some.to(device, non_blocking=True))
                functional.cross_entropy(logits, their_labels.to(device, non_blocking=True)).backward()
                optimiser.step()
            with torch.no_grad():
                guesses = torch.cat([model.eval()(some).argmax(1) for some in validation.split(4 * size)])
            (guesses == bench.validation.labels).sum().item()

    train(NETWORKS[0], 1)  # first use of the libraries
    started = time.perf_counter()
    for text in NETWORKS:
        train(text, epochs)
    return (time.perf_counter() - started) / len(NETWORKS) / epochs


def compare(trainer: Trainer, epochs: int) -> tuple[list[Result], float]:
    """Print the three figures, and give gecnn's results and seconds per network."""
    print(trainer.bench.platform)
    print(f"first use, one epoch of each: {train_all(trainer, NETWORKS, 1)[1] * len(NETWORKS):.1f} s in all")
    results, ours = train_all(trainer, NETWORKS, epochs)
    print(f"gecnn: {ours:.2f} s per network of {epochs} epochs")
    print("  validation accuracy:", *(f"{result.fitness:.3f}" for result in results))
    sample = min(2, epochs)
    for loader, name in (True, "a DataLoader"), (False, "the data on the device"):
        theirs = plain_pytorch(trainer, sample, loader) * epochs
        print(
            f"PyTorch with {name}: {theirs:.2f} s (from {sample} epochs), {theirs / ours:.1f} times as long"
        )
    return results, ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(
            make_trainer(arguments.data_dir, Path(folder), parse_assignments(arguments.set)), arguments.epochs
        )


if __name__ == "__main__":
    main()
