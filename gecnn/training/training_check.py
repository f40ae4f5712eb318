"""Compares short trainings on made-up images: learners with plain PyTorch, and graphs with eager steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gecnn.config.recipes import AUGMENTATION_LEVELS, TrainConfig
from gecnn.network.assembly import Network, assemble
from gecnn.training.batches import Batch, BatchRunner, Split
from gecnn.training.comparison import Comparison
from gecnn.training.device import Device
from gecnn.training.learner import TrainContext, choose_learner
from gecnn.training.modules import build, channels_first
from gecnn.training.paper import EPSILON, PaperLearner
from gecnn.training.slots import CudaSlot, Slot
from gecnn.training.statistics import Statistics

IMAGE, CLASSES, BATCH = (12, 10, 3), 10, 32
STEPS = 18  # a graph of eight steps is replayed twice, and a shorter one ends the epoch
# Of the distance between two models' logits, over their size or their change in training, whichever is less.
TOLERANCE, GRAPH_TOLERANCE = 0.05, 0.02
MISTAKES = 0.2  # the share of its training images that the modern recipe may get wrong; chance is 0.9

SETTINGS = {
    "paper": TrainConfig("paper", 1, BATCH, 0.001),
    "modern": TrainConfig(
        "modern", 1, BATCH, 0.17, augmentation=replace(AUGMENTATION_LEVELS["full"], flips=True)
    ),
}
FUSED = "Conv2D 16 3x3 elu, MaxPooling2D 2x2 same, {} Conv2D 32 3x3 tanh, AveragePooling2D 2x2 same, Dense 10"
NORMALISED = (
    "Whitening 2x2 same, Activation gelu, Conv2D 32 3x3 same strides=2, BatchNormalization, Activation silu, "
    "{} Residual, Conv2D 32 3x3 same, BatchNormalization, End, GlobalAveragePooling2D, Dense 10"
)
NETWORKS = {"paper": (FUSED, NORMALISED), "modern": (NORMALISED,)}  # one for each learner of the recipe


class Logits(NamedTuple):
    before: Tensor
    after: Tensor


@dataclass(frozen=True)
class Trial:
    """One epoch of one network."""

    recipe: str
    network: Network
    split: Split
    seed: int

    def generator(self) -> torch.Generator:
        return torch.Generator(self.split.labels.device).manual_seed(self.seed)


def compare_learner(device: Device, recipe: str, seed: int = 0) -> list[Comparison]:
    """Without graphs. The reference is torch.optim, or else the recipe's own learner in plain float32."""
    trial, slot = _trial(device, recipe, NETWORKS[recipe][0].format(""), seed), Slot()
    slot.device, plain = device.place, replace(device, precision=torch.float32, kernels=False)
    ours = _train(trial, device, slot)
    if issubclass(choose_learner(trial.network, recipe, kernels=False), PaperLearner):
        return [Comparison("a short training", _distance(ours, _train_with_adam(trial)), TOLERANCE)]
    # A fault that the reference shares would still show in the labels.
    mistakes = ours.after.argmax(1) != trial.split.labels.cpu()
    labelling = Comparison("the labelling after a short training", float(mistakes.float().mean()), MISTAKES)
    if device == plain:
        return [labelling]
    return [labelling, Comparison("a short training", _distance(ours, _train(trial, plain, slot)), TOLERANCE)]


def compare_graphs(device: Device, recipe: str, seed: int = 0) -> list[Comparison]:
    """The same steps with and without graphs, with the random draws of dropout and augmentation."""
    slot, comparisons = CudaSlot(), []
    with slot.selected():
        for text in NETWORKS[recipe]:
            trial = _trial(device, recipe, text.format("Dropout 0.3,"), seed)
            slot.captures = False
            eager = _train(trial, device, slot)
            slot.captures = True
            distance = _distance(_train(trial, device, slot), eager)
            comparisons.append(Comparison("a training in graphs", distance, GRAPH_TOLERANCE))
    slot.release()
    return comparisons


def _trial(device: Device, recipe: str, text: str, seed: int) -> Trial:
    """Each class is a colour under noise, which augmentation leaves recognisable."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(BATCH * STEPS) % CLASSES
    colours = torch.cartesian_prod(*[torch.tensor([0, 80, 160])] * IMAGE[2])[::2]
    images = torch.randint(96, (len(labels), *IMAGE), generator=generator) + colours[labels, None, None]
    split = Split(images.to(device.place, torch.uint8), labels.to(device.place))
    return Trial(recipe, assemble([text], IMAGE, CLASSES), split, seed)


def _train(trial: Trial, device: Device, slot: Slot) -> Logits:
    """By the batch runners that a search uses."""
    slot.clear()
    split, generator = trial.split, trial.generator()
    settings, statistics = SETTINGS[trial.recipe], Statistics(split.images)
    context = TrainContext(settings, statistics, len(split.labels), device.precision, device.kernels)
    learner = choose_learner(trial.network, trial.recipe, device.kernels)(trial.network, context, generator)
    start = {name: tensor.clone() for name, tensor in learner.state().items()}
    logits, dtype = torch.zeros(len(split.labels), CLASSES, device=device.place), learner.working.dtype

    def score(batch: Batch) -> None:
        logits.index_copy_(0, batch.indices, learner.logits(batch.images).float())

    training = BatchRunner(slot, split, BATCH, dtype, learner.step, None if learner.fused else generator)
    learner.load(start)  # undoes the warmup
    scoring = BatchRunner(slot, split, len(split.labels), dtype, score)
    scoring.run(0)
    before = logits.clone()
    for part in range(len(training.parts)):
        generator.manual_seed(trial.seed + part)
        training.run(part)
    scoring.run(0)
    return Logits(before.cpu(), logits.cpu())


def _train_with_adam(trial: Trial) -> Logits:
    model, images = build(trial.network, trial.generator()), channels_first(trial.split.images / 255)
    optimiser = torch.optim.Adam(model.parameters(), SETTINGS[trial.recipe].learning_rate, eps=EPSILON)
    before = model(images).detach()
    for some, labels in zip(images.split(BATCH), trial.split.labels.split(BATCH), strict=True):
        optimiser.zero_grad()
        functional.cross_entropy(model(some), labels).backward()
        optimiser.step()
    return Logits(before.cpu(), model(images).detach().cpu())


def _distance(ours: Logits, reference: Logits) -> float:
    scale = min((reference.after - reference.before).norm().item(), reference.after.norm().item())
    return float((ours.after - reference.after).norm() / scale)
