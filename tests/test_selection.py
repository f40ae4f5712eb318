"""Choosing the winner and its length, also where the validation set is tiny."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss

from gecnn.config.experiment import make_experiment
from gecnn.data.folds import assign_folds
from gecnn.records import Candidate, Outcome, Result, Retraining, Stage
from gecnn.search.selection import best_length, choose_finalists, contenders, standings
from gecnn.training.metrics import brier_error


def candidate(index, fitness, score=None, operators=""):
    result = Result(Outcome.OK, fitness, score=score)
    return Candidate(run=0, index=index, genome=(), network=str(index), operators=operators, result=result)


def reruns(rows):
    """By index and length, the fitness in each round."""
    return [
        Retraining(
            run=0, index=index, stage=Stage.SELECTION, repeat=n, epochs=epochs, result=Result(Outcome.OK, v)
        )
        for (index, epochs), values in rows.items()
        for n, v in enumerate(values)
    ]


def test_the_score_ranks_finalists_and_varied_ones_include_the_best_start_and_a_large_network():
    lucky, *others = candidate(0, 0.9, 0.5), *(candidate(n, 0.8, 0.6 + n / 100) for n in (1, 2, 3))
    large = [replace(candidate(n, n / 20), flops=10**7) for n in (5, 6)]
    candidates = [lucky, *others, candidate(4, 0.1, 0.1, "start"), *large]
    assert [c.index for c in choose_finalists(candidates, 4, varied=False)] == [3, 2, 1, 0]
    assert [c.index for c in choose_finalists(contenders(candidates, 4), 4, varied=True)] == [3, 4, 6, 2]


def test_an_easy_fold_that_only_one_finalist_had_does_not_make_it_win():
    finalists, experiment = [candidate(0, 0.99), candidate(1, 0.5)], make_experiment({"final.folds": True})
    rows = standings(finalists, reruns({(0, 50): [0.6, 0.7, 1.0], (1, 50): [0.62, 0.72]}), experiment)
    assert [(row.candidate.index, round(row.score, 6)) for row in rows] == [(1, 0.67), (0, 0.65)]


@pytest.mark.parametrize(("longer", "length"), [(0.75, 5), (0.802, 20), (0.85, None)])
def test_the_final_training_is_longer_than_the_reruns_only_if_they_still_gain(longer, length):
    experiment = make_experiment({"training.epochs": 5, "final.rerun_epochs": [5, 20]})
    rows = standings([candidate(0, 0.99)], reruns({(0, 5): [0.8], (0, 20): [longer]}), experiment)
    assert best_length(rows, experiment) == length


def test_of_two_level_finalists_the_one_that_gains_more_from_length_wins():
    experiment = make_experiment({"training.epochs": 5, "final.rerun_epochs": [5, 20]})
    results = reruns({(0, 5): [0.81], (0, 20): [0.822], (1, 5): [0.79], (1, 20): [0.82]})
    assert standings([candidate(0, 0.9), candidate(1, 0.8)], results, experiment)[0].candidate.index == 1


@pytest.mark.parametrize("balanced", [False, True])
def test_the_smooth_error_is_half_of_scikit_learns_brier_score(balanced):
    logits, labels = torch.randn(9, 3, dtype=torch.float64), torch.tensor([0] * 6 + [1] * 2 + [2])
    weights = np.array([1 / 6] * 6 + [1 / 2] * 2 + [1]) if balanced else None
    expected = brier_score_loss(labels, logits.softmax(1), sample_weight=weights, scale_by_half=True)
    assert brier_error(logits, labels, balanced) == pytest.approx(expected)


def test_the_smooth_score_picks_the_better_of_two_models_on_36_images_more_often():
    generator, labels, wins = torch.Generator().manual_seed(0), torch.zeros(36, dtype=torch.int64), Counter()
    for _ in range(500):
        shared = torch.randn(36, generator=generator)
        margins = [mean + shared + 0.4 * torch.randn(36, generator=generator) for mean in (0.75, 0.6)]
        better, worse = (torch.stack([margin, torch.zeros(36)], 1) for margin in margins)
        wins["accuracy"] += int((margins[0] > 0).sum() > (margins[1] > 0).sum())
        wins["smooth"] += brier_error(better, labels, False) < brier_error(worse, labels, False)
    assert wins["smooth"] > 440 > wins["accuracy"]


def test_folds_keep_groups_whole_and_share_out_each_class():
    units = np.array([*[0] * 8, *[1] * 3, *range(2, 91)])
    labels = (np.arange(100) >= 80).astype(int)
    folds = np.array(assign_folds(units, labels))
    assert len(set(folds[:8])) == len(set(folds[8:11])) == 1
    assert [np.bincount(folds[labels == label]).tolist() for label in (0, 1)] == [[16] * 5, [4] * 5]
    assert assign_folds(units[:12], labels[:12]) == []
