"""Searches of small, unlike data sets through the command line, beside random search and one fixed network.

    python -m benchmarks.arena FOLDER
    python -m benchmarks.arena FOLDER --sets cifar10 --minutes 10 --seeds 0 --contenders tree fixed

Each folder or .npz in FOLDER is a set, and so are 3,500 images of CIFAR-10. Runs take turns, and need an idle
machine. Finished ones are kept in --output and are not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
import safetensors.numpy
from scipy.stats import spearmanr

import gecnn
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import make_experiment
from gecnn.records import Record
from gecnn.runner.dataset import open_dataset

NORM = "BatchNormalization, Activation gelu"
FIXED = "Whitening 2x2 same, Activation gelu, {}, GlobalMaxPooling2D, Dense 10".format(
    ", ".join(
        f"Conv2D {n} 3x3 same, MaxPooling2D 2x2, {NORM}, Conv2D 1x 3x3 same, {NORM}" for n in (32, 64, 128)
    )
)
MOST_EPOCHS, START_UP = 200, 3  # of the fixed network; its seconds before the first step
OPTIONS = {"solar-cells": ["--label", "2"]}
CONTENDERS = ("tree", "random", "fixed")
STEAL = "import sys, time\ntime.sleep(float(sys.argv[1]))\nwhile True: pass"


@dataclass(frozen=True)
class Entry:
    name: str
    data: str
    seed: int
    seconds: float
    folder: Path

    def run(self, *words: str) -> str:
        options = ["--data", self.data, "--seed", str(self.seed), "--set", "training.metric=accuracy"]
        command = [sys.executable, "-m", "gecnn", *words, *options, *OPTIONS.get(self.name, ())]
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def cut_cifar_1000(output: Path) -> Path:
    """The first 1,000 and the next 500 of the official training images, and the first 2,000 for testing."""
    path = output / "cifar-1000.npz"
    if not path.exists():
        experiment = make_experiment({"data.name": "cifar10", "cluster.data_dir": os.environ["GECNN_DATA"]})
        arrays = safetensors.numpy.load_file(open_dataset(experiment, output, [], StopSignal(), print).path)
        parts = {
            "train": ("validation", 0, 1000),
            "val": ("validation", 1000, 1500),
            "test": ("test", 0, 2000),
        }
        cut = {
            f"{letter}_{split}": arrays[f"{source}_{kind}"][start:stop]
            for split, (source, start, stop) in parts.items()
            for letter, kind in (("x", "images"), ("y", "labels"))
        }
        np.savez(path, **cut)
    return path


def search(entry: Entry, engine: str, steal: bool) -> dict[str, float]:
    for left in entry.folder.glob("checkpoint.h5*"):  # an interrupted run would resume, and be mistimed
        if left.is_file():
            left.unlink()
    with ExitStack() as stack:
        if steal:
            thief = stack.enter_context(
                subprocess.Popen([sys.executable, "-c", STEAL, str(entry.seconds / 2)])
            )
            stack.callback(thief.kill)
        started = time.monotonic()
        log = entry.run(
            "evolve", "--hours", f"{entry.seconds / 3600:.6g}", *["--engine", engine] * (engine != "tree")
        )
        seconds = time.monotonic() - started
    (entry.folder / "log.txt").write_text(log)
    record = gecnn.load(entry.folder / "checkpoint.h5")
    model = next(final for final in record.finals if final.weights)
    bred = sum(bool(candidate.parents) for candidate in record.candidates)
    return {"test": model.result.test, "time": seconds / entry.seconds, "bred": bred, "epochs": model.epochs}


def train_fixed(entry: Entry) -> dict[str, float]:
    """For as many epochs as one device manages in the time, by the speed of a first, untimed one."""
    epoch = json.loads(entry.run("train", FIXED, "--epochs", "1", "--json"))["seconds"]
    epochs, started = min(MOST_EPOCHS, round((entry.seconds - START_UP) / epoch, 1)), time.monotonic()
    test = json.loads(entry.run("train", FIXED, "--epochs", str(epochs), "--json"))["test"]
    return {"test": test, "time": (time.monotonic() - started) / entry.seconds, "epochs": epochs}


def rank_correlation(record: Record, folder: Path, count: int) -> float:
    """Spearman's, between the first rung and full trainings, for an even sample of all screened children."""
    from benchmarks.training import ExperimentTrainer, train_all

    first = record.experiment.search.rungs[0]
    trials = (trial for trial in (*record.candidates, *record.screenings) if trial.share == first)
    short = sorted((trial.index, trial.result.rank_key[1]) for trial in trials)
    sample = [short[place * len(short) // count] for place in range(count)]
    dataset = open_dataset(record.experiment, folder, [], StopSignal(), lambda _: None)
    trainer = ExperimentTrainer(record.experiment, dataset, folder, gpu=False)
    networks = [record.candidates[index].network for index, _ in sample]
    results, _ = train_all(trainer, networks, record.experiment.training.epochs, keep=False)
    return spearmanr([score for _, score in sample], [result.rank_key[1] for result in results]).statistic


def measure(entry: Entry, contender: str, options: argparse.Namespace) -> dict[str, float]:
    entry.folder.mkdir(parents=True, exist_ok=True)
    stored = entry.folder / "result.json"
    row = json.loads(stored.read_text()) if stored.exists() else {}
    if not row:
        row = train_fixed(entry) if contender == "fixed" else search(entry, contender, options.steal)
    if contender == "tree" and options.ranked and "spearman" not in row:
        row["spearman"] = rank_correlation(
            gecnn.load(entry.folder / "checkpoint.h5"), entry.folder, options.ranked
        )
    stored.write_text(json.dumps(row))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data-dir", type=Path, default=os.environ.get("GECNN_DATA", "data"))
    parser.add_argument("--output", type=Path, default="runs/arena")
    parser.add_argument("--sets", nargs="+", help="names without their suffixes, or standard sets")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--ranked", type=int, default=20, help="children that get a full training afterwards")
    parser.add_argument("--steal", action="store_true", help="take a core from each search halfway through")
    options = parser.parse_args()
    os.environ["GECNN_DATA"], output = str(options.data_dir.resolve()), options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    paths = {
        p.stem: p.resolve() for p in sorted(options.folder.iterdir()) if p.is_dir() or p.suffix == ".npz"
    }
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    names = options.sets or [*paths, "cifar-1000"]
    for contender, seed, name in (
        (c, s, n) for c in options.contenders for s in options.seeds for n in names
    ):
        data = cut_cifar_1000(output) if name == "cifar-1000" else paths.get(name, name)
        folder = output / f"{name}-{contender}-{options.minutes:g}min-seed{seed}{'-steal' * options.steal}"
        row = measure(Entry(name, str(data), seed, 60 * options.minutes, folder), contender, options)
        scores[contender][name].append(100 * row["test"])
        print(f"{folder.name}:", ", ".join(f"{key} {value:.4g}" for key, value in row.items()), flush=True)
    print(f"\n| Test accuracy | {' | '.join(names)} | Mean |\n{'|---' * (len(names) + 2)}|")
    for contender, by_set in scores.items():
        means = [fmean(by_set[name]) for name in names]
        print(f"| {contender} | {' | '.join(f'{mean:.1f}' for mean in (*means, fmean(means)))} |")


if __name__ == "__main__":
    main()
