"""Makes the job for a training, for `evolve`, `train`, `export` and `doctor` alike."""

from gecnn.cluster.messages import Job
from gecnn.config.defaults import default_augmentation, default_batch
from gecnn.config.experiment import Experiment
from gecnn.config.recipes import TrainConfig
from gecnn.records import Stage, stage_epochs
from gecnn.runner.dataset import Dataset
from gecnn.seeds import derive_seed


def make_job(
    network: str,
    experiment: Experiment,
    dataset: Dataset | None,
    stage: Stage = Stage.SEARCH,
    run: int = 0,
    repeat: int = 0,
) -> Job:
    """There is no data set with a fitness function, or in a check of the device."""
    training, recipe, final = experiment.training, experiment.recipe, stage is Stage.FINAL
    epochs, with_validation = stage_epochs(experiment, stage), final and recipe.final_uses_validation
    batch, augmentation = training.batch_size, str(training.augmentation)
    if dataset and not batch:  # a search of format 2 left it open, and had a GPU's on any device
        images = dataset.sizes["train"] + dataset.sizes["validation"] * with_validation
        batch = default_batch(images, dataset.header.image, gpu=True)
    if augmentation == "auto":
        augmentation = default_augmentation(epochs) if recipe.augments else "off"
    config = TrainConfig(
        recipe=training.recipe,
        epochs=epochs,
        batch_size=batch or 1,
        learning_rate=training.learning_rate,
        augmentation=augmentation,
        flips=bool(training.flips),
        oversample=bool(training.oversample),
        metric=training.metric or "accuracy",
        with_validation=with_validation,
    )
    return Job(network, config, derive_seed(experiment.search.seed, run, stage, repeat, network), test=final)
