"""Early stopping: the accuracies that a candidate must reach, set by the leaders at the same epochs.

The best networks often start slowly, so a candidate is stopped for a wide gap, and never for its rank.
"""

import math
from statistics import fmean

from gecnn.config.experiment import Experiment
from gecnn.records import Candidate, Thresholds
from gecnn.search.pareto import size, top_k_by_size

LEADERS = 2
# (percent of the epochs, the gap allowed there at an accuracy of 50%)
MARGINS = ((4, 0.15), (8, 0.09), (16, 0.055), (24, 0.03), (50, 0.015))
FIRST_MARGIN = 0.25  # over the epoch, the least margin: the first epochs say little, however few follow


def rungs(epochs: float) -> dict[int, float]:
    """The margin at each epoch after which a training may be stopped."""
    margins: dict[int, float] = {}
    for percent, margin in MARGINS:
        if (epoch := math.ceil(percent * epochs / 100)) < epochs:
            margins.setdefault(epoch, max(margin, FIRST_MARGIN / epoch))
    return margins


def lower_by_margin(accuracy: float, margin: float) -> float:
    """The accuracy that trails by `margin` on the arcsine scale, where noise is the same everywhere.

    So 3 points at 50% are 0.7 points at 99%, and 0.5 points at 1%.
    """
    angle = math.asin(math.sqrt(min(max(accuracy, 0.0), 1.0)))
    return math.sin(max(angle - margin, 0.0)) ** 2


class Stopping:
    def __init__(self, experiment: Experiment) -> None:
        self.epochs, self.objective = experiment.training.epochs, experiment.search.second_objective
        self.margins = rungs(self.epochs)
        self._best: list[Candidate] = []

    def note_result(self, candidate: Candidate) -> None:
        if candidate.result and len(candidate.result.curve) >= self.epochs:
            self._best.append(candidate)

    def thresholds(self, candidate: Candidate) -> Thresholds:
        """With a second objective, a candidate is held only against leaders that are no larger."""
        self._best = top_k_by_size(self._best, self.objective, LEADERS)
        rivals = [c for c in self._best if size(c, self.objective) <= size(candidate, self.objective)]
        curves = [leader.result.curve for leader in top_k_by_size(rivals, None, LEADERS) if leader.result]
        if len(curves) < LEADERS:
            return ()
        thresholds = (
            (epoch, lower_by_margin(fmean(max(curve[:epoch]) for curve in curves), margin))
            for epoch, margin in self.margins.items()
        )
        return tuple((epoch, least) for epoch, least in thresholds if least > 0)
