"""The table of training recipes, and the resolved settings of one training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Recipe:
    # Classes are named as MODULE:CLASS, so that reading this table does not import torch.
    learner: str
    fused_learner: str = ""  # for GPUs, on the networks that it supports
    defaults: Mapping[str, Any] = field(default_factory=dict)  # in place of the settings' own
    adapts: bool = False  # whether its sizes follow the data and the device, even without hours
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
        adapts=True,
        standardises=True,
        augments=True,
        rerun_factor=4,
        final_uses_validation=True,
    ),
}


class Optimiser(NamedTuple):
    learning_rate: float
    weight_decay: float


# Of the modern recipe. Muon's rate is for a batch of 1,000, and the others' for one of 128.
OPTIMISERS = {
    "muon": Optimiser(0.17, 2e-3),
    "adam": Optimiser(0.004, 0.0),
    "adamw": Optimiser(0.004, 0.05),
    "sgd": Optimiser(0.1, 5e-4),
}
LABEL_SMOOTHING = 0.2


@dataclass(frozen=True)
class Augmentation:
    """Lengths are shares of an image's side."""

    shifts: float = 0.0
    flips: bool = False
    vertical_flips: bool = False
    turns: bool = False
    cutout: float = 0.0
    cutmix: bool = False
    jitter: float = 0.0

    @property
    def symmetries(self) -> int:
        """How many kinds of movement leave an image's class as it is."""
        return (self.shifts > 0) + self.flips + self.vertical_flips + self.turns


AUGMENTATION_LEVELS = {
    "off": Augmentation(),
    "shifts": Augmentation(shifts=2 / 32),
    "long_shifts": Augmentation(shifts=4 / 32),
    "cutout": Augmentation(shifts=4 / 32, cutout=12 / 32),
    "full": Augmentation(shifts=4 / 32, cutout=12 / 32, cutmix=True, jitter=0.2),
}
FOLDS, FEW_FOR_FOLDS = 5, 300  # which back a drawn validation split of fewer images than that
SLICES = 100  # of a training, which it can skip to meet a deadline


@dataclass(frozen=True)
class TrainConfig:
    """How one network is trained and scored. Nothing in it is left to a default."""

    recipe: str
    epochs: float
    batch_size: int
    learning_rate: float
    optimiser: str = "muon"  # this and the next three are the modern recipe's
    weight_decay: float = OPTIMISERS["muon"].weight_decay
    label_smoothing: float = LABEL_SMOOTHING
    augmentation: Augmentation = Augmentation()
    oversample: bool = False
    metric: str = "accuracy"
    smooth_score: bool = False  # whether the score comes from probabilities, and not from the fitness
    discount: float = 1.0  # the factor on the score's error
    with_validation: bool = False  # those images are trained on too, and so give no fitness
    fold: int | None = None  # of the training and validation images, which takes the latter's place
    validation_images: int | None = None  # how many are scored, if not all
    skipped: tuple[int, ...] = ()  # slices
