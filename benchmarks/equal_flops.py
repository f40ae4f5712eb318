"""The three engines with real training on a CPU: part of CIFAR-10, the paper's grammar, equal training FLOPs.

usage: python -m benchmarks.equal_flops [--data-dir DIR] [--teraflops 10] [--engines tree random ge]

Each search goes on until a training would pass the FLOPs. Its best candidate is then trained again with fresh
seeds, and scored on validation. Each core takes one search at a time. Results are kept in --output, and are
not repeated.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from scipy.stats import mannwhitneyu

from gecnn.cluster.messages import Finished, Job
from gecnn.cluster.placement import Placement
from gecnn.cluster.signals import StopSignal
from gecnn.config.experiment import override
from gecnn.config.loading import load_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Result
from gecnn.runner.dataset import open_dataset
from gecnn.runner.jobs import make_job
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.selection import top_candidates
from gecnn.training.trainer import Trainer

ENGINES = {
    "tree": {},
    "random": {"search.engine": "random"},
    "ge": {"search.engine": "ge", "training.early_stopping": False},  # the paper trains each to the end
    "tree-without-starts": {"search.start": []},
}
SEEDS, FRESH_SEEDS = range(100, 120), (1001, 1002)
IMAGES, MOST_EVALUATIONS = 4000, 3000
SETTINGS = {
    "data.name": "cifar10",
    "search.grammar": "paper",
    "data.train_images": IMAGES,
    "data.validation_images": 2000,
    "training.epochs": 6,
    "training.batch_size": 32,
    "search.max_flops": 8e6,
    "search.parallel": 4,
}


def train(trainer: Trainer, job: Job) -> Result:
    trainer.submit(job)
    while True:
        for report in trainer.advance():
            if isinstance(report, Finished):
                return report.result


def contest(engine: str, seed: int, budget: float, data_dir: str) -> dict[str, object]:
    """The run that `gecnn evolve` would make, in this process."""
    experiment = override(load_experiment("quick"), {**SETTINGS, **ENGINES[engine], "search.seed": seed})
    experiment, grammar = override(experiment, {"cluster.data_dir": data_dir}), load_grammar("paper")
    with tempfile.TemporaryDirectory() as folder:
        dataset = open_dataset(experiment, Path(folder), [], StopSignal(), lambda _: None)
        experiment = dataset.resolve(experiment, Placement(0, "", None), lambda _: None, grammar)
        space, trainer = (
            dataset.space(experiment, grammar),
            Trainer(dataset.setup(experiment, Path(folder)), False),
        )
        run, spent, trainings = Run(0, experiment, space, make_engine(experiment, space)), 0.0, 0
        while entered := run.advance(MOST_EVALUATIONS, 1):
            if (candidate := entered[0]).trained:
                job = make_job(candidate.network, experiment, dataset, share=candidate.share)
                result = train(trainer, replace(job, thresholds=candidate.thresholds))
                spent += 3 * candidate.flops * IMAGES * min(job.config.epochs, len(result.curve))
                if spent > budget:
                    break
                run.record(candidate.index, result)
                trainings += 1
        (winner,) = top_candidates(run.candidates, 1)
        again = (
            make_job(winner.network, override(experiment, {"search.seed": s}), dataset) for s in FRESH_SEEDS
        )
        score = fmean(train(trainer, job).fitness for job in again)
    return {"engine": engine, "seed": seed, "score": score, "trainings": trainings, "network": winner.network}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default=os.environ.get("GECNN_DATA", "data"))
    parser.add_argument("--teraflops", type=float, default=10)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES)[:3])
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--output", type=Path, default="runs/equal-flops")
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    paths = {
        (engine, seed): options.output / f"{engine}-{options.teraflops:g}-{seed}.json"
        for seed in options.seeds
        for engine in options.engines
    }
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        due = (key for key, path in paths.items() if not path.exists())
        for future in as_completed(
            [pool.submit(contest, *key, options.teraflops * 1e12, options.data_dir) for key in due]
        ):
            row = future.result()
            paths[row["engine"], row["seed"]].write_text(json.dumps(row))
            print(row, flush=True)
    scores = {
        e: [json.loads(paths[e, s].read_text())["score"] for s in options.seeds] for e in options.engines
    }
    for engine, own in scores.items():
        first = options.engines[0]
        test = f", p = {mannwhitneyu(scores[first], own).pvalue:.2g} against {first}" * (engine != first)
        print(f"{engine}: mean {fmean(own):.2%}, from {min(own):.2%} to {max(own):.2%}{test}")


if __name__ == "__main__":
    main()
