"""Training settings in a network's text, and the layers that the general grammar adds."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.simulation import made_up_dataset
from gecnn import load
from gecnn.cluster.placement import Placement
from gecnn.config.experiment import make_experiment
from gecnn.config.recipes import OPTIMISERS, Augmentation, TrainConfig
from gecnn.data.prepared import read_items
from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.network import training_settings
from gecnn.network.assembly import assemble
from gecnn.network.vocabulary import check_vocabulary
from gecnn.records import Stage
from gecnn.runner.jobs import make_job
from gecnn.search.known_starts import known_starts
from gecnn.search.space import NetworkSpace
from gecnn.training import optimisers
from gecnn.training.learner import TrainContext
from gecnn.training.modern import ModernLearner
from gecnn.training.modules import build, channels_first
from gecnn.training.trainer import Trainer
from tests.support import gecnn, history
from tests.trainers import (
    MODERN,
    changed,
    in_pieces,
    make_setup,
    new_job,
    patterns,
    reproducible_part,
    results,
)

DATASET, IMAGE = made_up_dataset(40_000, 10_000, 10_000), (32, 32, 3)
OWN = "Resizing 16, Dense 10, Training optimiser=adamw learning_rate=2x shifts=0.0 flips=true turns=true"


def job_for(text, **settings):
    experiment = make_experiment({"data.name": "photos", **settings})
    experiment = DATASET.resolve(experiment, Placement(0, "", None), lambda _: None)
    return make_job(assemble([text], IMAGE, 10, experiment.training.fixed).text, experiment, DATASET)


@pytest.mark.parametrize(
    ("spelling", "text"),
    [
        ("Dense 3 Training", "Dense 10"),
        ("Resizing 32 Dense 3 Training flips=auto", "Dense 10"),
        (
            "training(Turns=TRUE, lr=2.0x) resizing 16 dense 1 Training shifts 0 flips:true optimizer adamw",
            OWN,
        ),
    ],
)
def test_settings_have_one_spelling_and_defaults_leave_a_text_as_it_was(spelling, text):
    assert assemble([spelling], IMAGE, 10).text == assemble([text], IMAGE, 10).text == text


@pytest.mark.parametrize(
    ("alternative", "cause"),
    [
        ("Dense 10 Training 0.1", "takes KEY=VALUE, not '0.1'"),
        ("Dense 10 Training flips=2", "flips must be true or false"),
        ("Dense 10 Training momentum=0.9", "which takes optimiser, learning_rate"),
        ("Dense 10 relu learning_rate=0.1", "training settings follow the word Training"),
        ("Conv2D 4 3 Resizing 8 Dense 10", "Resizing is not first"),
    ],
)
def test_a_slip_in_a_grammars_settings_is_named(alternative, cause):
    with pytest.raises(InputError, match=f"(?s)line 1.*{cause}"):
        check_vocabulary(parse_grammar(f"<n> ::= Dense 10 | {alternative}"))


def test_a_candidates_settings_reach_its_job():
    config = job_for(OWN).config
    assert (config.optimiser, config.learning_rate, config.weight_decay) == ("adamw", 0.008, 0.05)
    assert config.augmentation == Augmentation(flips=True, turns=True)
    assert (
        config.discount
        < job_for("Dense 10").config.discount
        == 1
        < job_for("Dense 1 Training shifts=0").config.discount
    )


def test_a_setting_that_the_user_gives_overrides_the_grammars_and_leaves_the_text():
    job = job_for(
        OWN, **{"training.learning_rate": 0.5, "training.augmentation": "off", "data.image_size": 32}
    )
    assert job.network == "Dense 10, Training optimiser=adamw"
    assert (job.config.learning_rate, job.config.augmentation) == (0.5, Augmentation())
    assert (
        job_for(OWN, **{"training.optimiser": "sgd"}).config.learning_rate
        == 2 * OPTIMISERS["sgd"].learning_rate
    )
    paper = job_for(OWN, **{"training.recipe": "paper"})
    assert (paper.network, paper.config.learning_rate) == (
        "Resizing 16, Dense 10, Training learning_rate=2x",
        0.002,
    )


def test_every_key_of_a_grammar_is_a_setting_that_can_be_fixed():
    names = [setting.name for setting in training_settings.SETTINGS]
    assert {f"training.{name}" for name in names} <= make_experiment(
        {"training.fixed": names}
    ).settings().keys()
    for name in training_settings.OPTIMISERS:
        assert job_for("Dense 10", **{"training.optimiser": name}).config.optimiser in optimisers.OPTIMISERS


def test_a_full_kernel_spans_its_input_after_any_resizing():
    network = assemble(["Resizing 10, Conv2D 5 3xfull, Conv2D 7 fullx1, Dense 2"], (40, 28, 1), 2)
    assert network.shapes == ((10, 7, 1), (8, 1, 5), (1, 1, 7), (2,))
    assert network.parameters == 5 * (3 * 7 + 1) + 7 * (8 * 5 + 1) + 2 * (7 + 1)


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_an_optimiser_agrees_with_torchs_own(name, monkeypatch):
    monkeypatch.setattr(optimisers, "LARGEST_NORM", 1e9)
    torch.manual_seed(0)
    ours, theirs = (weights := torch.randn(50)).clone(), weights.requires_grad_()
    context = TrainContext(TrainConfig("modern", 1, 128, 0.01, name, 0.1), None, 128, torch.float32)
    optimiser = optimisers.OPTIMISERS[name](ours, [], lambda: None, context)
    kind, options = {
        "adamw": (torch.optim.AdamW, {"betas": (0.9, 0.99)}),
        "sgd": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    }[name]
    reference = kind([theirs], lr=0.005, weight_decay=0.1, **options)  # half, as at 45% of the steps left
    for step in range(5):
        theirs.grad = torch.randn(50)
        optimiser.step(128 * theirs.grad, torch.tensor(float(step)), torch.tensor(0.45))
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize("name", ["adamw", "sgd"])
def test_part_of_an_epoch_ends_its_schedule_and_resumes_with_any_optimiser(name, tmp_path, monkeypatch):
    setup, steps, step = make_setup(tmp_path), [], ModernLearner.step
    monkeypatch.setattr(
        ModernLearner, "step", lambda self, batch: (steps.append(self.length), step(self, batch))
    )
    job = new_job(
        0, "Resizing 11, Whitening 2, Conv2D 6 2xfull relu, Dense 4", 0, 1.5, keep_weights=True, **MODERN
    )
    job = changed(
        job, optimiser=name, learning_rate=OPTIMISERS[name].learning_rate, augmentation=Augmentation()
    )
    (whole,) = results(Trainer(setup, False), job)
    assert steps == [34 + 16] * 50 and len(whole.curve) == 2 and whole.fitness > 0.35
    assert reproducible_part(in_pieces(setup, job, False)[0]) == reproducible_part(whole)


@pytest.mark.parametrize(
    ("name", "image", "flops", "count"),
    [
        ("general", (28, 26, 1), 8e6, 5),
        ("general", (224, 224, 3), 2e9, 5),
        ("modern", IMAGE, 48e6, 3),
        ("modern", IMAGE, 5e9, 3),
        ("paper", IMAGE, 8e6, 3),
        ("paper", (4, 4, 1), 1e9, 1),
    ],
)
def test_a_shipped_grammar_starts_from_unlike_networks_within_the_limit(name, image, flops, count):
    space = NetworkSpace(load_grammar(name), image, 10, max_flops=flops)
    starts = [assemble([text], image, 10) for text in known_starts(space)]
    assert len({network.text for network in starts}) == count
    assert all(network.flops <= flops for network in starts)
    assert len(known_starts(replace(space, fixed=("flips", "shifts", "image_size")))) >= min(count, 3)


def test_a_search_of_few_images_reruns_on_folds_and_exports_its_resized_winner(tmp_path):
    images, labels = patterns(160, 0, (40, 36, 3))
    np.savez(tmp_path / "few.npz", x=images, y=labels)
    (tmp_path / "g.bnf").write_text(
        "<n> ::= Resizing 18 Conv2D [4, 6] 3xfull relu Dense 4 Training shifts=0 <f>\n<f> ::= '' | turns=true"
    )
    options = "--data few.npz --grammar g.bnf --epochs 2 --set final.finalists=2 --set final.reruns=2"
    gecnn("evolve", *options.split(), "--evaluations", 3, cwd=tmp_path)
    record = load(tmp_path / "checkpoint.h5")
    reruns = [each for each in record.retrainings if each.stage is Stage.SELECTION]
    assert record.experiment.final.folds and {(each.repeat, each.epochs) for each in reruns} == {
        (0, 2),
        (0, 8),
        (1, 2),
        (1, 8),
    }
    assert all(row["score"] != row["fitness"] for row in history(tmp_path))
    # A fold has a fifth of the 136 images outside the test split, and the validation split has 24.
    assert any(each.result.fitness * 24 % 1 > 1e-6 for each in reruns)
    gecnn("export", cwd=tmp_path)
    (prepared,) = (tmp_path / "data/prepared").glob("*.safetensors")
    tested = [int(item.rpartition("[")[2][:-1]) for item in read_items(prepared, "test")]
    np.savez(tmp_path / "test.npz", x=images[tested], y=labels[tested])
    scores = json.loads(gecnn("evaluate", "model", "test.npz", "--json", cwd=tmp_path).stdout)
    assert scores["accuracy"] == record.finals[0].result.test


@pytest.mark.parametrize(
    "window", ["3 same strides=2", "1x5 same strides=4", "4 same strides=4", "3 same strides=3 dilation=2"]
)
@pytest.mark.parametrize("image", [(1, 1, 16), (8, 1, 48), (1, 8, 48), (2, 2, 48), (3, 3, 8)])
def test_a_stride_past_the_side_of_its_input_has_the_right_gradient_in_bfloat16(window, image):
    network = assemble([f"Conv2D 48 {window}, Dense 2"], image, 2)
    model, images = build(network, torch.Generator().manual_seed(0)), channels_first(torch.randn(19, *image))

    def gradient(half):
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            return torch.autograd.grad(model(images).float().square().sum(), next(model.parameters()))[0]

    assert (gradient(True) - gradient(False)).norm() < 0.05 * gradient(False).norm()
