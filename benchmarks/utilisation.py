"""How busy the real master keeps 8 simulated GPUs.

usage: python -m benchmarks.utilisation [--seeds 5] [--only-modern]

A step takes 60 us plus its FLOPs at 200 TFLOP/s, times a log-normal error that the clock cannot know. The
first row is the whole of `cifar10-modern`, with made-up accuracies that favour large networks. The others are
searches with the paper's recipe that replay recorded learning curves.
"""

import argparse
import math
from random import Random
from statistics import fmean

from benchmarks.recordings import Recordings, read_trainings
from benchmarks.simulation import Made, SimulatedPool, made_up_dataset, new_search, simulate
from gecnn.cluster.messages import Job
from gecnn.config.experiment import make_experiment, override
from gecnn.config.loading import load_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import assemble
from gecnn.records import Record

GPUS, EVALUATIONS = 8, 1000
CIFAR10 = made_up_dataset(40_000, 10_000, 10_000)


def seconds(job: Job, step_flops: float, images: int) -> float:
    """`step_flops` are those of one image. The error is the network's own, and so the same in its reruns."""
    step = 60e-6 + step_flops * job.config.batch_size / 200e12
    return (
        job.config.epochs * images / job.config.batch_size * step * Random(job.network).lognormvariate(0, 0.3)
    )


def modern(seed: int) -> SimulatedPool:
    def train(job: Job) -> Made:
        flops, epochs = assemble([job.network], (32, 32, 3), 10).flops, job.config.epochs
        error = 0.9 * (flops * epochs) ** -0.1 * Random(job.seed).lognormvariate(0, 0.1)
        images = 50_000 if job.config.with_validation else 40_000
        return Made((1 - error,) * math.ceil(epochs), seconds(job, 3 * flops, images))

    pool = SimulatedPool(train, GPUS, gpu=True)
    experiment = override(load_experiment("cifar10-modern"), {"search.seed": seed})
    simulate(*new_search(experiment, load_grammar("modern"), CIFAR10, pool), pool, CIFAR10)
    return pool


def recorded(space: Recordings, runs: int, lanes: int, stopping: bool, seed: int) -> SimulatedPool:
    def train(job: Job) -> Made:
        training = space.training(tuple(job.network.split()))
        return Made(training.curve, seconds(job, training.flops, 40_000))

    search = {"engine": "random", "runs": runs, "parallel": lanes, "evaluations": EVALUATIONS, "seed": seed}
    settings = {"training.early_stopping": stopping, "final.finalists": 1, "final.retrain": 0}
    experiment = make_experiment({f"search.{key}": value for key, value in search.items()} | settings)
    pool = SimulatedPool(train, GPUS, gpu=True)
    simulate(Record(experiment, space.grammar.text, "simulated"), space, pool)
    return pool


def describe(name: str, pools: list[SimulatedPool]) -> None:
    busy, used = ([getattr(pool, kind) / pool.time / GPUS for pool in pools] for kind in ("busy", "work"))
    print(
        f"{name}: {fmean(busy):.0%} busy, {fmean(used):.0%} of the throughput ({min(used):.0%} to "
        f"{max(used):.0%} over {len(pools)} seeds), in {fmean(pool.time for pool in pools):,.0f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only-modern", action="store_true")
    options = parser.parse_args()
    seeds, space = range(options.seeds), Recordings(read_trainings("random"))
    describe("cifar10-modern", [modern(seed) for seed in seeds])
    for runs, lanes in () if options.only_modern else ((5, 16), (1, 64), (1, 16)):
        for stopping in False, True:
            name = f"{runs} x {lanes} lanes, early stopping {'on' if stopping else 'off'}"
            describe(name, [recorded(space, runs, lanes, stopping, seed) for seed in seeds])


if __name__ == "__main__":
    main()
