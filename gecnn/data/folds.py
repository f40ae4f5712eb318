"""Folds for cross-validation, which keep copies and groups together as the splits do."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from gecnn.config.recipes import FOLDS


def assign_folds(units: NDArray[np.int64], labels: NDArray[np.int64]) -> list[int]:
    """Each image's fold, or nothing if there are fewer units than folds. Images of one unit share a fold.

    The largest units are placed first, each in the fold that has the fewest images of its classes.
    """
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for unit, label in zip(units.tolist(), labels.tolist(), strict=True):
        members[unit][label] += 1
    if len(members) < FOLDS:
        return []
    held, places = [Counter[int]() for _ in range(FOLDS)], {}
    for unit, classes in sorted(members.items(), key=lambda item: -item[1].total()):
        loads = [(sum(fold[label] for label in classes), fold.total()) for fold in held]
        places[unit] = loads.index(min(loads))
        held[places[unit]] += classes
    return [places[unit] for unit in units.tolist()]
