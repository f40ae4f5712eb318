"""95% confidence intervals of test scores. They cover the luck of which images are in the test set."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from gecnn.records import Result

Z = NormalDist().inv_cdf(0.975)


class Score(NamedTuple):
    value: float
    images: int | None = None  # a checkpoint of format 1 does not tell
    interval: tuple[float, float] | None = None

    @property
    def detail(self) -> str:
        if not self.interval:
            return ""
        return f"{self.images:,} images, 95% interval {self.interval[0]:.2%} to {self.interval[1]:.2%}"

    def __str__(self) -> str:
        return f"{self.value:.2%}" + (f" ({self.detail})" if self.interval else "")


def accuracy_score(accuracy: float, images: int) -> Score:
    """With Wilson's interval."""
    if not images:
        return Score(accuracy)
    weight = Z**2 / images
    centre = (accuracy + weight / 2) / (1 + weight)
    half = math.sqrt(weight * (accuracy * (1 - accuracy) + weight / 4)) / (1 + weight)
    return Score(accuracy, images, (max(0.0, centre - half), min(1.0, centre + half)))


def balanced_score(recalls: Sequence[float], sizes: Sequence[int]) -> Score:
    """With Price and Bonett's interval, which shares two more hits and two more misses among the classes."""
    extra, classes = 2 / len(sizes), len(sizes)
    adjusted = [
        ((recall * size + extra) / (size + 2 * extra), size + 2 * extra)
        for recall, size in zip(recalls, sizes, strict=True)
    ]
    centre, value = fmean(share for share, _ in adjusted), fmean(recalls)
    half = Z * math.sqrt(sum(share * (1 - share) / size for share, size in adjusted)) / classes
    return Score(
        value, sum(sizes), (min(value, max(0.0, centre - half)), max(value, min(1.0, centre + half)))
    )


def scores_of(results: Sequence[Result]) -> tuple[Score, Score | None]:
    """The mean accuracy and balanced accuracy of trainings on one test set, of which there must be one."""
    accuracies = [result.test for result in results if result.test is not None]
    matrices = [result.confusion for result in results if result.confusion]
    sizes, hits = Counter[int](), Counter[int]()
    for truth, prediction, images in (cell for matrix in matrices for cell in matrix):
        sizes[truth] += images
        hits[truth] += images * (truth == prediction)
    counts = [size // len(matrices) for size in sizes.values()]
    balanced = (
        balanced_score([hits[truth] / size for truth, size in sizes.items()], counts) if sizes else None
    )
    return accuracy_score(fmean(accuracies), sum(counts)), balanced
