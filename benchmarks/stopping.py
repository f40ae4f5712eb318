"""What early stopping saves and what it loses, with recorded learning curves replayed on the search clock.

usage: python -m benchmarks.stopping
"""

import argparse
from random import Random
from statistics import mean

from benchmarks.recordings import Recordings, Training, read_trainings
from gecnn.config.experiment import make_experiment
from gecnn.records import Candidate, Outcome, Result, Thresholds
from gecnn.search.clock import Run
from gecnn.search.engine import Child
from gecnn.search.sampling import RandomEngine


class InOrder(RandomEngine):
    def breed(self, index: int, rng: Random) -> Child:
        return Child((index,))


def train(curve: tuple[float, ...], thresholds: Thresholds) -> Result:
    for epoch, bar in thresholds:
        if max(curve[:epoch]) < bar:
            return Result(Outcome.STOPPED, curve[epoch - 1], curve[:epoch])
    return Result(Outcome.OK, curve[-1], curve)


def replay(trainings: list[Training], lanes: int) -> list[Candidate]:
    space = Recordings(trainings)
    experiment = make_experiment({"training.epochs": len(trainings[0].curve)})
    run = Run(0, experiment, space, InOrder(space, lanes))
    while bred := run.advance(len(trainings)):
        for candidate in bred:
            run.record(candidate.index, train(trainings[candidate.index].curve, candidate.thresholds))
    return run.candidates


def measure(trainings: list[Training], lanes: int, orders: int) -> tuple[float, float]:
    """The mean factor of epochs saved, and the share of orders in which the best network finishes."""
    best = max(trainings, key=lambda training: training.curve[-1])
    saved, kept = [], []
    for seed in range(orders):
        order = Random(seed).sample(trainings, len(trainings))
        results = [candidate.result for candidate in replay(order, lanes) if candidate.result]
        saved.append(sum(len(t.curve) for t in order) / sum(len(result.curve) for result in results))
        kept.append(results[order.index(best)].outcome is Outcome.OK)
    return mean(saved), mean(kept)


def sets(random: list[Training], designed: list[Training]) -> dict[str, list[Training]]:
    good = sorted(random, key=lambda training: -training.curve[-1])[: len(random) // 4]
    return {
        "random": random,
        "their best quarter": good,
        "that and the designed": good + designed,
        "all": random + designed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lanes", type=int, default=8)
    parser.add_argument("--orders", type=int, default=300)
    options = parser.parse_args()
    for name, trainings in sets(read_trainings("random"), read_trainings("designed")).items():
        saved, kept = measure(trainings, options.lanes, options.orders)
        print(
            f"{name:22} {len(trainings):3} networks  {saved:.2f} times fewer epochs  best kept in {kept:.1%}"
        )


if __name__ == "__main__":
    main()
