"""What a training makes of its validation logits: the fitness, a smooth score, and a temperature."""

import math

import torch
from torch import Tensor

TEMPERATURES = 0.01, 100.0
HALVINGS = 14
MOST_LOGITS = 500_000  # that the fit reads


def accuracy(predictions: Tensor, labels: Tensor, balanced: bool) -> float:
    """`balanced` gives the mean over the classes of the share of each that is recognised."""
    recognised = labels[predictions == labels]
    if not balanced:
        return len(recognised) / len(labels)
    sizes = labels.bincount()
    return float((recognised.bincount(minlength=len(sizes)).double() / sizes)[sizes > 0].mean())


def brier_error(logits: Tensor, labels: Tensor, balanced: bool) -> float:
    """Half the Brier score. It equals the error rate where every answer is certain, and varies less."""
    probabilities = logits.softmax(1).double()
    errors = (probabilities.square().sum(1) + 1) / 2 - probabilities.gather(1, labels[:, None])[:, 0]
    weights = 1 / labels.bincount()[labels] if balanced else torch.ones(len(labels))
    return float((errors * weights).sum() / weights.double().sum())


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits that gives the least cross-entropy (Guo et al., 2017).

    As in Platt scaling, the targets allow for one more error than was seen. Otherwise a small set without
    an error would make the model certain of everything.
    """
    count = max(1, MOST_LOGITS // logits.shape[1])
    logits, labels = logits[:count].float().cpu(), labels[:count].cpu()
    true = logits.gather(1, labels[:, None])[:, 0]
    others = (logits.sum(1) - true) / max(1, logits.shape[1] - 1)
    wanted = torch.lerp(true, others, 1 / (len(labels) + 2)).mean()
    low, high = map(math.log, TEMPERATURES)
    for _ in range(HALVINGS):  # the loss is least where the expected logit equals the targets'
        middle = (low + high) / 2
        too_sure = ((logits / math.exp(middle)).softmax(1) * logits).sum(1).mean() > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return math.exp((low + high) / 2)
