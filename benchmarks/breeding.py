"""The time that the tree engine takes for a child as results pile up, and the time of a resume.

    python -m benchmarks.breeding [GRAMMAR]

A noisy formula stands in for training on 32x32 colour images. Times are the process's CPU time.
"""

import argparse
import math
import time
from dataclasses import replace
from random import Random

from gecnn.config.experiment import make_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.records import Candidate, Outcome, Result
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.space import NetworkSpace

TIMED = 200  # children at each mark


def stand_in(candidate: Candidate, rng: Random) -> Result:
    """Highest for networks like the best real ones: 3x3 ReLU convolutions, 450,000 parameters, 200 MFLOPs."""
    distance = abs(math.log(candidate.parameters / 4.5e5)) + abs(math.log(candidate.flops / 2e8))
    liked = min(candidate.network.count("3x3 relu"), 4)
    return Result(Outcome.OK, 0.7 + 0.03 * liked - 0.04 * distance + rng.gauss(0, 0.01))


def breed_until(run: Run, count: int, rng: Random) -> None:
    while len(run.candidates) < count and not run.exhausted:
        for candidate in run.advance(count, most=1):
            run.record(candidate.index, stand_in(candidate, rng))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("grammar", nargs="?", default="paper")
    parser.add_argument("--marks", type=int, nargs="+", default=[1_000, 10_000], help="counts of results")
    options = parser.parse_args()
    space = NetworkSpace(load_grammar(options.grammar), (32, 32, 3), 10)
    experiment, rng = make_experiment({}), Random(0)
    run = Run(0, experiment, space, make_engine(experiment, space))
    for mark in sorted(options.marks):
        breed_until(run, mark + experiment.search.parallel, rng)
        start = time.process_time()
        breed_until(run, len(run.candidates) + TIMED, rng)
        child = (time.process_time() - start) / TIMED
        stored = [replace(candidate) for candidate in run.candidates]
        start = time.process_time()
        Run(0, experiment, space, make_engine(experiment, space), stored)
        resume = time.process_time() - start
        print(
            f"after {mark:6,} results: {child * 1e3:.1f} ms a child, {resume * 1e3:.0f} ms to resume",
            flush=True,
        )


if __name__ == "__main__":
    main()
