"""The table of training recipes, and the resolved settings of one training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Recipe:
    # Classes are named as MODULE:CLASS, so that reading this table does not import torch.
    learner: str
    fused_learner: str = ""  # for GPUs, on the networks that it supports
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of the settings' own
    adaptive: tuple[str, ...] = ()  # the settings whose defaults follow the data, the device and the hours
    standardises: bool = False  # whether the model starts by standardising its input
    augments: bool = False
    rerun_factor: int = 1  # the epochs of a finalist's rerun, over those of a training in the search
    final_uses_validation: bool = False  # whether final trainings learn from the validation images too


RECIPES = {
    "paper": Recipe(
        learner="gecnn.training.paper:PaperLearner",
        fused_learner="gecnn.training.fused_learner:FusedLearner",
    ),
    "modern": Recipe(
        learner="gecnn.training.modern:ModernLearner",
        defaults={
            "search.grammar": "modern",
            "search.max_flops": None,
            "training.epochs": 6,
            "training.batch_size": None,
            "training.learning_rate": 0.17,
            "training.early_stopping": False,
            "final.reruns": 1,
            "cluster.slots": 3,  # its large batches nearly fill a GPU, and each slot keeps memory for them
        },
        adaptive=("search.max_flops", "training.epochs", "training.batch_size"),
        standardises=True,
        augments=True,
        rerun_factor=4,
        final_uses_validation=True,
    ),
}


@dataclass(frozen=True)
class TrainConfig:
    """How one network is trained. Nothing in it is left to a default."""

    recipe: str
    epochs: int
    batch_size: int
    learning_rate: float
    augmentation: str = "off"
    flips: bool = False
    oversample: bool = False
    metric: str = "accuracy"
    with_validation: bool = False  # those images are trained on too, and so give no fitness
