"""Everything that needs a GPU: the tests, the speed, reproducibility, accuracy and a search under mpirun.

usage: python -m benchmarks.gpu_check [--data-dir DIR]    (what `make gpu-check` runs)
"""

import argparse
import gc
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, stdev

import torch

import gecnn
from benchmarks.speed.searches import GECNN
from benchmarks.trainability import random_networks
from benchmarks.training import NETWORKS, ExperimentTrainer, make_trainer, time_networks, train_all
from gecnn.grammar.bnf import load_grammar
from gecnn.search.space import NetworkSpace

EPOCHS = 50
H100_SECONDS, SEARCH_ACCURACY = 3.0, 0.68
COMPARED, SEEDS = [NETWORKS[place] for place in (2, 10, 12)], 4
MODERN_NETWORKS, MODERN_EPOCHS, MODERN_FLOPS = 5, 2, 5e8
MODERN = {"search.grammar": "modern", "training.recipe": "modern", "training.flips": True}
STAGE = (
    "Conv2D {0} 3x3 same, MaxPooling2D 2x2, BatchNormalization, Activation silu, Residual, "
    "Conv2D {0} 3x3 same, BatchNormalization, Activation silu, Conv2D {0} 3x3 same, BatchNormalization, End, "
    "Activation silu"
)
STAGES = ", ".join(map(STAGE.format, (128, 384, 512)))
# 9.9M parameters. A separate program with the same recipe took it to 94.25% in 8 epochs on an H100.
LARGE = f"Whitening 2x2 same, Activation silu, {STAGES}, GlobalMaxPooling2D, Dense 10"
LARGE_EPOCHS, LARGE_ACCURACY = 8, 0.93
GPU_TESTS = [f"tests/test_{name}.py" for name in ("kernels", "device_check", "gpu")]
MPIRUN = ["mpirun", "-n", str(torch.cuda.device_count() + 1)]

verdicts: list[bool] = []


def check(sound: bool, claim: str) -> None:
    verdicts.append(sound)
    print(f"{'ok  ' if sound else 'FAIL'} {claim}", flush=True)


def check_start(trainer: ExperimentTrainer) -> None:
    faults = "".join(f"; {notice.text}" for notice in trainer.notices)
    check(not faults, f"the start-up check of the {trainer.experiment.training.recipe} recipe{faults}")


def check_trainer(data_dir: str, folder: Path) -> None:
    check_start(trainer := make_trainer(data_dir, folder, {}))
    results, seconds = time_networks(trainer, EPOCHS)
    if "H100" in trainer.platform:
        check(seconds <= H100_SECONDS, f"{seconds:.2f} s per network, of {H100_SECONDS} allowed on an H100")
    alone, seconds = train_all(make_trainer(data_dir, folder, {"cluster.slots": 1}), NETWORKS, EPOCHS)
    same = [result.weights for result in alone] == [result.weights for result in results]
    check(same, f"the same weights with 8 slots and with 1, which takes {seconds:.2f} s per network")
    plain = make_trainer(data_dir, folder, {}, plain=True)
    both = [
        [r.fitness or 0 for r in train_all(each, COMPARED, EPOCHS, SEEDS)[0]] for each in (trainer, plain)
    ]
    for place, text in enumerate(COMPARED):
        ours, theirs = (scores[place * SEEDS : (place + 1) * SEEDS] for scores in both)
        spread = max(max(scores) - min(scores) for scores in (ours, theirs))
        figures = " against ".join(f"{fmean(scores):.2%} ± {stdev(scores):.2%}" for scores in (ours, theirs))
        check(abs(fmean(ours) - fmean(theirs)) <= spread, f"bfloat16 against float32, {figures}: {text}")


def check_modern(data_dir: str, folder: Path) -> None:
    settings = {**MODERN, "training.augmentation": "full"}
    space = NetworkSpace(load_grammar("modern"), (32, 32, 3), 10, max_flops=MODERN_FLOPS)
    networks, weights = random_networks(space, MODERN_NETWORKS), []
    for slots in 3, 1:
        trainer = make_trainer(data_dir, folder, {**settings, "cluster.slots": slots})
        results, seconds = train_all(trainer, networks, MODERN_EPOCHS)
        accuracies = (f"{result.fitness or 0:.3f}" for result in results)
        print(f"modern, cluster.slots={slots}: {seconds:.2f} s per network; accuracy", *accuracies)
        weights.append([result.weights for result in results])
    same = all(weights[0]) and weights[0] == weights[1]  # a diverged training keeps none
    check(same, f"{len(networks)} modern networks end with the same weights with 3 slots and with 1")


def check_modern_accuracy(data_dir: str, folder: Path) -> None:
    check_start(trainer := make_trainer(data_dir, folder, MODERN))
    (result,), seconds = train_all(trainer, [LARGE], LARGE_EPOCHS, final=True)
    accuracy = result.test or 0
    reached = f"{accuracy:.2%} on the test set in {LARGE_EPOCHS} epochs and {seconds:.1f} s"
    check(accuracy >= LARGE_ACCURACY, f"a modern network reaches {reached}, of {LARGE_ACCURACY:.0%} needed")


def check_search(data_dir: str, folder: Path) -> None:
    path = folder / "checkpoint.h5"
    options = ["--data-dir", data_dir, "--device", "cuda", "--checkpoint", str(path)]
    check(subprocess.run([*MPIRUN, *GECNN, "doctor", *options]).returncode == 0, "doctor under mpirun")
    budget = [str(Path(__file__).with_name("cifar10-tree.toml")), "--hours", "0.035", "--retrain", "2"]
    subprocess.run([*MPIRUN, *GECNN, "evolve", *budget, *options], check=True)
    best = max(candidate.rank_key[1] for candidate in gecnn.load(path).candidates)
    check(
        best >= SEARCH_ACCURACY,
        f"the search reaches {best:.2%} on validation, of {SEARCH_ACCURACY:.0%} needed",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default="data")
    data_dir, started = parser.parse_args().data_dir, time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    if not torch.cuda.is_available():
        sys.exit("gpu-check: torch sees no GPU")
    subprocess.run([*GECNN, "data", "cifar10", "--data-dir", data_dir], check=True)
    tests = [sys.executable, "-m", "pytest", "-q", "-n", "4", *GPU_TESTS]
    check(subprocess.run(tests).returncode == 0, "the tests of the kernels and the GPU trainer")
    with tempfile.TemporaryDirectory() as folder:
        for part in check_trainer, check_modern, check_modern_accuracy, check_search:
            part(data_dir, Path(folder))
            gc.collect()
            torch.cuda.empty_cache()
    print(f"{sum(verdicts)} of {len(verdicts)} checks passed in {time.monotonic() - started:.0f} s")
    print("`make bench` times the peers, and `make gpu-figures` runs the long searches")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
