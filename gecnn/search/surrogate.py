"""A Gaussian process that predicts how a child would rank among the results so far."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn import config_context
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel
from threadpoolctl import ThreadpoolController

from gecnn.search.features import COLUMNS, GROUPS, Features

Array = NDArray[np.float64]

WEIGHTS = (0.3, 0.12, 0.12, 0.3)  # of each group's squared distance, in units of its mean in the data
NOISE = 0.08  # as a share of the rank scores' variance
RUNG_CORRELATION = 0.7  # between a candidate's results on neighbouring rungs


class Point(NamedTuple):
    """A candidate's training on one rung."""

    features: Features
    rung: int


class RBF(Kernel):  # type: ignore[misc]
    """The RBF kernel through a matrix product, which is many times faster than scikit-learn's own."""

    def __init__(self) -> None:
        """scikit-learn reads a kernel's settings from this signature."""

    def __call__(self, X: Array, Y: Array | None = None, eval_gradient: bool = False) -> Array:
        Y = X if Y is None else Y
        squares = np.einsum("ij,ij->i", X, X)[:, None] + np.einsum("ij,ij->i", Y, Y)
        return np.asarray(np.exp(2 * (X @ Y.T) - squares))

    def diag(self, X: Array) -> Array:
        return np.ones(len(X))

    def is_stationary(self) -> bool:
        return True


@cache
def _threadpools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """Limits BLAS to one thread, so that results do not depend on the number of cores."""
    return _threadpools().limit(limits=1)


class Surrogate:
    """One process holds all rungs. The rung is one more coordinate, so short results inform long ones."""

    def __init__(self, known: Sequence[Point], fitness: Sequence[float], pending: Sequence[Point]) -> None:
        used = np.zeros(len(GROUPS) * COLUMNS, bool)
        for point in (*known, *pending):
            used[point.features.columns] = True
        (columns,) = used.nonzero()
        # Features that no known or pending candidate has share one spare column for each group.
        self.column_map = np.repeat(len(columns) + np.array(GROUPS), COLUMNS)
        self.column_map[columns] = np.arange(len(columns))
        self.groups = np.append(columns // COLUMNS, GROUPS)
        matrix = self._matrix([*known, *pending])
        distances = 2 * np.bincount(self.groups, matrix.var(axis=0))
        self.scale = np.sqrt(np.array(WEIGHTS) / np.maximum(distances, 1))[self.groups]
        points = self._coordinates(matrix, [*known, *pending])
        rungs, values = np.array([point.rung for point in known]), np.array(fitness)
        self.fitness = {rung: np.sort(values[rungs == rung]) for rung in set(rungs.tolist())}
        scores = np.zeros(len(known))
        for rung in self.fitness:
            scores[rungs == rung] = self.rank_score(values[rungs == rung], rung)
        self.model = GaussianProcessRegressor(RBF(), alpha=NOISE, optimizer=None, copy_X_train=False)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            self.model.fit(points[: len(known)], scores)
            if pending:
                # Kriging believer: pending candidates count as observed at their predicted mean. That lowers
                # the uncertainty near them, so parallel picks spread out.
                self.model.fit(points, np.append(scores, self.model.predict(points[len(known) :])))

    def rank_score(self, fitness: Sequence[float] | Array, rung: int) -> Array:
        """Normal scores of the ranks among the rung's results, which suit a fitness of any scale."""
        known = self.fitness[rung]
        ranks = (np.searchsorted(known, fitness) + np.searchsorted(known, fitness, side="right")) / 2
        return np.asarray(ndtri(np.clip(ranks, 0.5, len(known) - 0.5) / len(known)))

    def _matrix(self, points: Sequence[Point]) -> Array:
        width, rows = len(self.groups), [point.features for point in points]
        starts = np.repeat(np.arange(len(rows)) * width, [len(row.columns) for row in rows])
        cells = starts + self.column_map[np.concatenate([row.columns for row in rows])]
        sums = np.bincount(cells, np.concatenate([row.values for row in rows]), len(rows) * width)
        return sums.astype(np.float64, copy=False).reshape(len(rows), width)

    def _coordinates(self, matrix: Array, points: Sequence[Point]) -> Array:
        step = math.sqrt(-math.log(RUNG_CORRELATION))
        return np.column_stack([matrix * self.scale, [step * point.rung for point in points]])

    def upper_confidence_bound(self, points: Sequence[Point], kappa: float) -> Array:
        """The acquisition function: each point's predicted rank score plus `kappa` standard deviations."""
        with config_context(assume_finite=True):
            mean, deviation = self.model.predict(
                self._coordinates(self._matrix(points), points), return_std=True
            )
        return np.asarray(mean + kappa * deviation)
