"""A Gaussian process that guesses how a child would rank among the results so far."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel
from threadpoolctl import ThreadpoolController

from gecnn.search.features import COLUMNS, VIEWS, Features

Array = NDArray[np.float64]

WEIGHTS = (0.3, 0.12, 0.12, 0.3)  # of each view's squared distance, in units of its mean in the data
NOISE = 0.08  # of a merit's variance
OPTIMISM = 1.5  # standard deviations added to a guess


class _Likeness(Kernel):  # type: ignore[misc]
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
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """A context in which sums come out the same, however many cores there are."""
    return _pools().limit(limits=1)


class Surrogate:
    def __init__(
        self, known: Sequence[Features], fitness: Sequence[float], pending: Sequence[Features]
    ) -> None:
        used = np.zeros(len(VIEWS) * COLUMNS, bool)
        for features in (*known, *pending):
            used[features.columns] = True
        (columns,) = used.nonzero()
        # What no result has shown goes to one spare column for each view.
        self.places = np.repeat(len(columns) + np.array(VIEWS), COLUMNS)
        self.places[columns] = np.arange(len(columns))
        self.views = np.append(columns // COLUMNS, VIEWS)
        points = self._matrix([*known, *pending])
        distances = 2 * np.bincount(self.views, points.var(axis=0))
        self.scale = np.sqrt(np.array(WEIGHTS) / np.maximum(distances, 1))[self.views]
        points *= self.scale
        self.fitness = np.sort(fitness)
        merits = self.merit(fitness)
        self.model = GaussianProcessRegressor(_Likeness(), alpha=NOISE, optimizer=None, copy_X_train=False)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            self.model.fit(points[: len(known)], merits)
            if pending:
                # Taking those under way to end as guessed leaves no doubt near them, and so no optimism:
                # parallel picks spread out.
                self.model.fit(points, np.append(merits, self.model.predict(points[len(known) :])))

    def merit(self, fitness: Sequence[float]) -> Array:
        """Ranks suit a fitness of any scale. They are squared, since only the order of the best matters."""
        shares = np.searchsorted(self.fitness, fitness, side="right") / len(self.fitness)
        return np.asarray(
            (shares**2 - 1 / 3) / (4 / 45) ** 0.5
        )  # the mean and variance of an even share's square

    def _matrix(self, rows: Sequence[Features]) -> Array:
        width = len(self.views)
        starts = np.repeat(np.arange(len(rows)) * width, [len(row.columns) for row in rows])
        cells = starts + self.places[np.concatenate([row.columns for row in rows])]
        sums = np.bincount(cells, np.concatenate([row.values for row in rows]), len(rows) * width)
        return sums.astype(np.float64, copy=False).reshape(len(rows), width)

    def promise(self, children: Sequence[Features]) -> Array:
        """Each child's merit if it turns out well."""
        with config_context(assume_finite=True):
            mean, deviation = self.model.predict(self._matrix(children) * self.scale, return_std=True)
        return np.asarray(mean + OPTIMISM * deviation)
