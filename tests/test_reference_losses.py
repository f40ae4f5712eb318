"""A few steps of each recipe give the losses that they gave in 0.2.0, so numerical drift fails a test."""

import json
from pathlib import Path

import pytest
import torch

from gecnn.config.recipes import RECIPES
from gecnn.network.assembly import assemble
from gecnn.training.batches import Batch
from gecnn.training.learner import choose_learner
from gecnn.training.modules import channels_first
from tests.trainers import DROPOUT, EVERYTHING, FULL, MODERN, patterns, train_context

STORED = json.loads((Path(__file__).with_name("stored") / "losses.json").read_text())
CASES = {"paper": (DROPOUT, {}), "modern": (EVERYTHING, {**MODERN, "augmentation": FULL})}


@pytest.mark.parametrize("recipe", RECIPES)
def test_six_steps_in_float32_give_the_stored_losses(recipe):
    (text, settings), data = CASES[recipe], patterns(20, 0)
    network, context = assemble([text], (13, 10, 3), 4), train_context((13, 10, 3), **settings)
    learner = choose_learner(network, recipe, kernels=False)(
        network, context, torch.Generator().manual_seed(0)
    )
    images, labels, losses = channels_first(torch.tensor(data.images) / 255), torch.tensor(data.labels), []
    for indices in (torch.arange(30) % 20).split(5):
        learner.step(Batch(images[indices], labels[indices], indices))
        losses.append(float(torch.nn.functional.cross_entropy(learner.logits(images), labels)))
    assert losses == pytest.approx(STORED[recipe], rel=1e-4)  # other vector instructions round differently
