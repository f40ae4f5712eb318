"""Makes the job for a training, for `evolve`, `train`, `export` and `doctor` alike."""

from dataclasses import fields, replace
from typing import Any

from gecnn.cluster.messages import Job
from gecnn.config.defaults import default_augmentation, default_batch
from gecnn.config.experiment import Experiment
from gecnn.config.recipes import (
    AUGMENTATION_LEVELS,
    FOLDS,
    LABEL_SMOOTHING,
    OPTIMISERS,
    Augmentation,
    TrainConfig,
)
from gecnn.network.assembly import stated_settings
from gecnn.network.layers import Values
from gecnn.network.reading import read_layers
from gecnn.records import Stage
from gecnn.runner.dataset import Dataset
from gecnn.seeds import derive_seed

# Short trainings do not overfit, and so cannot show what shifts, flips and turns are worth in the long final
# one. Each of them multiplies a candidate's error by this, so it is dropped only where it does real harm.
SYMMETRY_DISCOUNT = 0.97
LEAST_VALIDATED = 1000  # images, on which a short training is scored


def make_job(
    network: str,
    experiment: Experiment,
    dataset: Dataset | None,
    stage: Stage = Stage.SEARCH,
    run: int = 0,
    repeat: int = 0,
    epochs: float | None = None,
    share: float = 1,
) -> Job:
    """There is no data set with a fitness function, or in a check of the device."""
    training, recipe, final = experiment.training, experiment.recipe, stage is Stage.FINAL
    epochs = share * (epochs or (experiment.final_epochs if final else training.epochs))
    with_validation, batch, validated = (
        final and recipe.final_uses_validation,
        experiment.batch_for(epochs),
        None,
    )
    if dataset and not batch:  # a search of format 2 left it open, and had a GPU's on any device
        images = dataset.sizes["train"] + dataset.sizes["validation"] * with_validation
        batch = default_batch(images, dataset.header.image, gpu=True)
    if dataset and stage is Stage.SEARCH and (share < 1 or epochs < 1):  # so scoring takes a sixth at most
        validated = max(LEAST_VALIDATED, round(epochs * dataset.sizes["train"] / 2))
    own = stated_settings(read_layers([network])) if dataset else {}
    usual = _augmentation(experiment, epochs, dataset.sizes["train"] if dataset else 0)
    augmentation = replace(usual, **{f.name: own[f.name] for f in fields(Augmentation) if f.name in own})
    is_short = stage is Stage.SEARCH or experiment.rerun_epochs == (training.epochs,)
    config = TrainConfig(
        recipe=training.recipe,
        epochs=epochs,
        batch_size=batch or 1,
        **_optimisation(experiment, own),
        augmentation=augmentation,
        oversample=bool(training.oversample),
        metric=training.metric or "accuracy",
        smooth_score=training.smooth_score,
        discount=SYMMETRY_DISCOUNT ** (is_short * (augmentation.symmetries - usual.symmetries)),
        with_validation=with_validation,
        fold=repeat % FOLDS if stage is Stage.SELECTION and experiment.final.folds else None,
        validation_images=validated,
        skipped=experiment.final.skipped[repeat] if final and repeat < len(experiment.final.skipped) else (),
    )
    seed = derive_seed(experiment.search.seed, run, stage, repeat, network)
    return Job(network, config, seed, share=share if experiment.search.rungs[1:] else None, test=final)


def _augmentation(experiment: Experiment, epochs: float, images: int) -> Augmentation:
    training, level = experiment.training, str(experiment.training.augmentation)
    if level == "auto":
        level = default_augmentation(epochs, images) if experiment.recipe.augments else "off"
    given = {field.name: getattr(training, field.name) for field in fields(Augmentation)}
    return replace(AUGMENTATION_LEVELS[level], **{name: v for name, v in given.items() if v is not None})


def _optimisation(experiment: Experiment, own: Values) -> dict[str, Any]:
    training = experiment.training
    optimiser = own.get("optimiser", training.optimiser or "muon")
    rate, decay = OPTIMISERS[optimiser]
    if optimiser == "muon" or "learning_rate" in training.fixed:  # or else it is the default of Muon
        rate = training.learning_rate
    decay = decay if training.weight_decay is None else training.weight_decay
    smoothing = LABEL_SMOOTHING if training.label_smoothing is None else training.label_smoothing
    return {
        "optimiser": optimiser,
        "learning_rate": _scaled(rate, own.get("learning_rate")),
        "weight_decay": _scaled(decay, own.get("weight_decay")),
        "label_smoothing": own.get("label_smoothing", smoothing),
    }


def _scaled(usual: float, stated: float | str | None) -> float:
    if isinstance(stated, str):
        return usual * float(stated.removesuffix("x"))
    return usual if stated is None else stated
