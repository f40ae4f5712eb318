"""The three engines with real training on a CPU: part of CIFAR-10, the paper's grammar, equal training FLOPs.

usage: python -m benchmarks.equal_flops [--data-dir DIR] [--teraflops 10]

Each search is extended until it has spent the FLOPs. The best candidate within them is then trained again
with fresh seeds, and scored on validation. Each core takes one search at a time.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import accumulate
from pathlib import Path
from statistics import fmean

import gecnn
from gecnn.search.selection import top_candidates

ENGINES, SEEDS, FRESH_SEEDS = ("tree", "random", "ge"), range(5), (1001, 1002)
IMAGES, MOST_EVALUATIONS = 4000, 3000
TRAINING = {
    "data.name": "cifar10",
    "search.grammar": "paper",
    "data.train_images": IMAGES,
    "data.validation_images": 2000,
    "training.epochs": 6,
    "training.batch_size": 32,
    "cluster.device": "cpu",
}
SEARCH = {"search.max_flops": 8e6, "search.parallel": 4, "final.finalists": 1, "final.retrain": 0}


def take_core(cores: "multiprocessing.Queue[int]") -> None:
    os.sched_setaffinity(0, {cores.get()})


def contest(engine: str, seed: int, budget: float) -> float:
    # `ge` is the paper's, which trains every candidate to the end.
    settings = {"search.engine": engine, "search.seed": seed, "training.early_stopping": engine != "ge"}
    evaluations, spent = 0, [0]
    with tempfile.TemporaryDirectory() as folder:
        while spent[-1] < budget and evaluations < MOST_EVALUATIONS:
            affordable = evaluations * (budget / spent[-1] - 1) if evaluations else 0
            evaluations = min(
                MOST_EVALUATIONS, evaluations + max(10 if evaluations else 20, int(affordable / 2))
            )
            options = {**TRAINING, **SEARCH, **settings, "search.evaluations": evaluations}
            candidates = gecnn.evolve(
                "quick", options, checkpoint=Path(folder, "c.h5"), quiet=True
            ).candidates
            spent = list(
                accumulate(3 * c.flops * IMAGES * len(c.result.curve) * c.trained for c in candidates)
            )
    within = [candidate for candidate, total in zip(candidates, spent, strict=True) if total <= budget]
    (winner,) = top_candidates(within, 1)
    train = [sys.executable, "-m", "gecnn", "train", winner.network, "--json"]
    train += [f"--set={name}={value}" for name, value in TRAINING.items()]
    score = fmean(
        json.loads(subprocess.check_output([*train, f"--seed={s}"]))["fitness"] for s in FRESH_SEEDS
    )
    print(
        f"{engine:6} seed {seed}: {score:.2%} after {len(within)} evaluations, "
        f"{sum(c.trained for c in within)} trainings and {spent[len(within) - 1] / 1e12:.1f} TFLOP: "
        f"{winner.network}",
        flush=True,
    )
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default=os.environ.get("GECNN_DATA", "data"))
    parser.add_argument("--teraflops", type=float, default=10)
    parser.add_argument("--engines", nargs="+", default=ENGINES)
    arguments, cores = parser.parse_args(), multiprocessing.Queue()
    os.environ["GECNN_DATA"] = arguments.data_dir
    for core in (available := os.sched_getaffinity(0)):
        cores.put(core)
    with ProcessPoolExecutor(len(available), initializer=take_core, initargs=(cores,)) as pool:
        futures = {
            e: [pool.submit(contest, e, s, arguments.teraflops * 1e12) for s in SEEDS]
            for e in arguments.engines
        }
    for engine, each in futures.items():
        scores = [future.result() for future in each]
        print(f"{engine:6} mean {fmean(scores):.2%}, from {min(scores):.2%} to {max(scores):.2%}")


if __name__ == "__main__":
    main()
