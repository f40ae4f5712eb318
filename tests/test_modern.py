"""The modern recipe: its parts against their definitions, and its trainings against the promises."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from benchmarks.simulation import made_up_dataset
from benchmarks.training import make_trainer, train_all
from gecnn.checkpoint.file import load
from gecnn.checkpoint.resume import resume
from gecnn.cluster.placement import Gpu, Placement
from gecnn.config.defaults import default_batch, resolve_recipe
from gecnn.config.experiment import make_experiment, override
from gecnn.config.loading import load_experiment
from gecnn.config.recipes import Augmentation
from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import assemble
from gecnn.network.layers import LAYER_SPECS
from gecnn.records import Outcome, Record, Result, Stage
from gecnn.search.space import NetworkSpace, express
from gecnn.search.start import start_genomes
from gecnn.training.augmentation import Augmenter
from gecnn.training.batches import Batch
from gecnn.training.builders import BUILDERS, ModuleSpec
from gecnn.training.modern import ModernLearner
from gecnn.training.modules import Normalisation, build, channels_first
from gecnn.training.muon import Muon
from gecnn.training.paper import PaperLearner
from gecnn.training.statistics import Statistics
from gecnn.training.trainer import Trainer
from tests.networks import draw
from tests.support import gecnn, history, mpich
from tests.test_controller import WIDTHS, play, width
from tests.trainers import (
    DROPOUT,
    EVERYTHING,
    FULL,
    MODERN,
    changed,
    in_pieces,
    make_setup,
    new_job,
    patterns,
    reproducible_part,
    results,
    train_context,
)

SETTINGS = {"training.recipe": "modern"}
SMALL = [patterns(count, count) for count in (330, 100, 50)]
JOB = new_job(0, EVERYTHING, seed=5, epochs=2, test=True, keep_weights=True, batch_size=16, **MODERN)
ZERO = torch.tensor(0)


def augment(images, epoch=0, step=0, **settings):
    augmenter = Augmenter(Augmentation(**settings), len(images), torch.Generator().manual_seed(0))
    return augmenter(images, torch.eye(len(images)), torch.arange(len(images)), ZERO + epoch, ZERO + step)


def test_shifts_are_the_crops_of_a_reflected_image_and_never_a_mirror_image():
    image = torch.rand(1, 2, 32, 16)
    padded = functional.pad(image, (1, 1, 2, 2), mode="reflect")[0]
    crops = {padded[:, y : y + 32, x : x + 16].numpy().tobytes() for y in range(5) for x in range(3)}
    assert {
        each.numpy().tobytes() for each in augment(image.expand(200, -1, -1, -1), shifts=1 / 16)[0]
    } == crops


def test_each_image_is_mirrored_in_every_other_epoch():
    images = torch.rand(100, 3, 4, 5)
    first, second = (augment(images, flips=True, epoch=epoch)[0] for epoch in (0, 1))
    assert first.equal(second.flip(3))
    assert 30 < (first == images).flatten(1).all(1).sum() < 70


@pytest.mark.parametrize(
    ("settings", "side", "moves"),
    [
        ({"vertical_flips": True}, 4, [torch.clone, lambda x: x.flip(1)]),
        ({"turns": True}, 4, [lambda x, k=k: x.rot90(k, (1, 2)) for k in range(4)]),
        ({"turns": True}, 5, [lambda x, k=k: x.rot90(k, (1, 2)) for k in (0, 2)]),
    ],
)
def test_vertical_flips_and_turns_give_exactly_their_images(settings, side, moves):
    image = torch.rand(2, 4, side)
    seen = {each.numpy().tobytes() for each in augment(image.expand(100, -1, -1, -1), **settings)[0]}
    assert seen == {move(image).numpy().tobytes() for move in moves}


def test_cutout_takes_a_whole_box_from_each_image():
    holes = augment(torch.ones(300, 1, 32, 64), cutout=12 / 32)[0] == 0
    assert holes.sum((1, 2, 3)).unique().tolist() == [12 * 24]
    assert holes.any(0).any(1).all() and holes.any(0).any(2).all()


@pytest.mark.parametrize("step", [0, 1])
def test_cutmix_shares_the_labels_as_it_shares_the_pixels(step):
    images, targets = augment(torch.eye(3).view(3, 3, 1, 1).expand(3, 3, 20, 30), step=step, cutmix=True)
    torch.testing.assert_close(images.mean((2, 3)), targets)
    assert bool(targets[0, 0] < 1) == bool(step)


def test_whitened_patches_are_uncorrelated_and_of_unit_variance():
    images = (torch.rand(200, 8, 8, 1) * 100 + torch.rand(200, 8, 8, 3) * 60 + 40).byte()
    model = build(assemble(["Whitening 2x3, Dense 2"], (8, 8, 3), 2), torch.Generator(), standardised=True)
    Statistics(images).initialise(model)
    standard = model[0](channels_first(images / 255))
    torch.testing.assert_close(
        torch.std_mean(standard, (0, 2, 3)), (torch.ones(3), torch.zeros(3)), atol=1e-3, rtol=0
    )
    components, negatives = model[1](standard).movedim(1, -1).flatten(0, 2).chunk(2, 1)
    torch.testing.assert_close(components.T @ components / len(components), torch.eye(18), atol=0.01, rtol=0)
    torch.testing.assert_close(negatives, -components)


def test_muon_moves_each_matrix_along_its_own_gradient_made_orthogonal():
    torch.manual_seed(0)
    weights = [torch.randn(6, 4, 3, 3), torch.randn(6, 36), torch.randn(36, 4)]
    muon, flat = Muon(weights, 0.5, torch.float32), torch.cat([weight.flatten() for weight in weights])
    gradient = torch.randn_like(flat) * torch.tensor([1e3, 1e-3, 1]).repeat_interleave(
        torch.tensor([216, 216, 144])
    )
    muon.step(flat, gradient.clone(), torch.zeros_like(flat), torch.tensor(0.1))
    for old, new, part in zip(weights, flat.split(216), gradient.split(216), strict=True):
        old, (left, _, right) = old.flatten(1), torch.linalg.svd(part.view(len(old), -1), full_matrices=False)
        change = old * len(old) ** 0.5 / old.norm() - new.view_as(old)
        lengths = left.T @ change @ right.T / 0.05 / (3 if len(old) == 36 else 1)
        torch.testing.assert_close(lengths, torch.eye(len(lengths)), atol=0.35, rtol=0)


@pytest.mark.parametrize(
    ("images", "side", "on_cpu", "on_gpu"),
    [(50_000, 32, 200, 1000), (3000, 28, 75, 75), (100, 32, 14, 14), (5, 8, 5, 5), (50_000, 224, 16, 44)],
)
def test_the_batch_suits_the_data_and_the_kind_of_device(images, side, on_cpu, on_gpu):
    assert [default_batch(images, (side, side, 3), gpu) for gpu in (False, True)] == [on_cpu, on_gpu]


@pytest.mark.parametrize("grammar", ["modern", "mobile"])
def test_random_networks_beat_chance(grammar, tmp_path):
    settings = {"data.train_images": 400, "data.validation_images": 200, **SETTINGS}
    trainer = make_trainer(str(tmp_path), tmp_path, {"data.name": "fashion-sample", **settings})
    networks = [n.text for n in draw(grammar, (28, 28, 1), 60, 10) if n.flops < 30e6][:2]
    scores = [result.fitness for result in train_all(trainer, networks, 1)[0]]
    assert len(scores) == 2 and min(scores) > 0.25  # chance is 0.1


def test_a_deep_narrow_network_survives_its_first_large_batches(real_data, tmp_path):
    unit = "Conv2D {} 3 same {} BatchNormalization Activation relu ".format
    stages = "".join(unit(width, "strides=2") + unit(width, "") * 2 for width in (16, 32, 32))
    text = f"Whitening 2 same Activation relu {stages} GlobalAveragePooling2D Dense 10"
    settings = {"data.name": "mnist", "data.train_images": 12_000, "data.validation_images": 500}
    trainer = make_trainer(str(real_data), tmp_path, {**settings, **SETTINGS, "training.batch_size": 1000})
    assert train_all(trainer, [text], 1)[0][0].fitness > 0.8


@pytest.mark.parametrize("text", [DROPOUT, "Dense 4"])
def test_networks_without_normalisation_learn_too(text, tmp_path):
    setup = make_setup(tmp_path)
    assert (
        results(
            Trainer(setup, False),
            changed(JOB, network=text, epochs=4, augmentation=Augmentation(), batch_size=26),
        )[0].fitness
        > 0.5
    )


def test_a_batch_of_one_image_trains(tmp_path):
    setup = make_setup(tmp_path, [patterns(8, 0)] * 3)
    job = changed(JOB, network="Conv2D 4 3, GlobalMaxPooling2D, BatchNormalization, Dense 4", batch_size=1)
    assert results(Trainer(setup, False), job)[0].outcome is Outcome.OK


@pytest.mark.parametrize("with_validation", [False, True])
def test_a_training_in_pieces_ends_with_the_same_weights(tmp_path, with_validation):
    setup = make_setup(tmp_path, SMALL)
    job = changed(JOB, with_validation=with_validation, augmentation=FULL)
    (whole,), (pieced, pieces) = results(Trainer(setup, False), job), in_pieces(setup, job, False, turns=15)
    assert whole.outcome is Outcome.OK and pieces > 1
    assert reproducible_part(pieced) == reproducible_part(whole)


@pytest.mark.parametrize(("with_validation", "count"), [(False, 330), (True, 430)])
def test_only_a_final_training_meets_the_validation_images_and_none_the_test_images(
    tmp_path, monkeypatch, with_validation, count
):
    seen = set()
    monkeypatch.setattr(
        ModernLearner, "step", lambda self, batch: seen.update(batch.images.sum((1, 2, 3)).tolist())
    )
    job = changed(JOB, network="Dense 4", epochs=9, with_validation=with_validation)
    (result,) = results(Trainer(make_setup(tmp_path, SMALL), False), job)
    everything = torch.cat([channels_first(torch.from_numpy(split.images) / 255) for split in SMALL])
    assert seen == set(everything[:count].sum((1, 2, 3)).tolist())
    assert (result.fitness is None, result.curve == ()) == (with_validation,) * 2


def test_the_longer_reruns_alone_choose_the_winner():
    def score(candidate, trial):
        fitness = width(candidate) / 10 if trial is candidate else 0.9 - width(candidate) / 100
        return Result(Outcome.OK, fitness, (fitness,))

    experiment = make_experiment({"search.engine": "random", "training.recipe": "modern"})
    assert width(play(experiment, WIDTHS, score).winner) == 3


@pytest.mark.parametrize(
    ("settings", "grammar", "recipe"),
    [
        ({}, "paper", "paper"),
        ({"data.name": "cifar10"}, "modern", "modern"),
        ({"data.name": "cifar10", "training.recipe": "paper"}, "paper", "paper"),
        ({"data.name": "cifar10", "search.grammar": "paper"}, "paper", "paper"),
        ({"data.name": "cifar10", "search.grammar": "mine.bnf"}, "mine.bnf", "paper"),
        ({"search.grammar": "my-modern.bnf", "training.flips": True}, "my-modern.bnf", "modern"),
        ({"data.name": "./Photos", "search.grammar": "my-paper.bnf"}, "my-paper.bnf", "paper"),
        ({"data.name": "./Photos"}, "general", "modern"),
        ({"data.name": "./Photos", "search.grammar": "mine.bnf"}, "mine.bnf", "modern"),
        ({"data.name": "./Photos", "search.grammar": "paper"}, "paper", "paper"),
        ({"search.grammar": "mobile"}, "mobile", "modern"),
        ({"search.grammar": "modern", "training.recipe": "paper"}, "modern", "paper"),
    ],
)
def test_the_recipe_follows_what_the_grammar_holds(settings, grammar, recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.bnf").write_text("<n> ::= Conv2D 4 3 Flatten Dense 10\n<unused> ::= BatchNormalization")
    for name in "modern", "paper":
        Path(f"my-{name}.bnf").write_text(load_grammar(name).text)
    experiment = override(make_experiment({"search.seed": 3}), settings)
    experiment = resolve_recipe(experiment, load_grammar(experiment.search.grammar))
    assert (experiment.search.grammar, experiment.training.recipe) == (grammar, recipe)
    assert experiment.training.learning_rate == {"paper": 0.001, "modern": 0.17}[recipe]


@pytest.mark.parametrize(("layer", "recipe"), [("Dropout 0.5", "paper"), ("batchnorm", "modern")])
def test_the_recipe_of_one_network_follows_its_layers(layer, recipe):
    experiment = resolve_recipe(make_experiment({"data.name": "mnist"}), f"Conv2D 4 3, {layer}, Dense 10")
    assert experiment.training.recipe == recipe


def resolved(experiment, gpu=False, uneven=False):
    dataset, worker = made_up_dataset(9000, 2000, 2000), Placement(0, "", Gpu("", "", "") if gpu else None)
    dataset = replace(dataset, header=replace(dataset.header, uneven=uneven))
    grammar = load_grammar(experiment.search.grammar)
    return dataset.resolve(experiment, worker, lambda text: None, grammar)


@pytest.mark.parametrize(
    ("preset", "settings", "flips"),
    [
        ("cifar10-modern", {}, True),
        ("cifar10-modern", {"data.name": "mnist"}, False),
        ("cifar10-modern", {"data.name": "digits/"}, False),
        ("cifar10-modern", {"data.name": "pets/", "training.flips": True}, True),
        ("mnist-modern", {}, False),
        ("cifar10", {}, False),
    ],
)
def test_flips_are_on_only_where_they_are_known_to_be_safe_or_asked_for(preset, settings, flips):
    assert resolved(override(load_experiment(preset), settings)).training.flips is flips


def test_flips_are_refused_for_digits_and_for_the_papers_recipe():
    for preset, cause in ("mnist-modern", "digit"), ("cifar10", "--recipe modern"):
        with pytest.raises(InputError, match=cause):
            resolve_recipe(override(load_experiment(preset), {"training.flips": True}), load_grammar("paper"))


def test_the_data_the_device_and_the_hours_resolve_what_was_left_open():
    own = make_experiment({"data.name": "photos"})
    assert [resolved(own, uneven=uneven).training.metric for uneven in (False, True)] == [
        "accuracy",
        "balanced",
    ]
    hurried, rushed = (override(own, {"search.hours": hours}) for hours in (0.1, 0.02))
    limits = [resolved(each).search.max_flops for each in (rushed, hurried, own)]
    assert limits == sorted(set(limits)) and limits[-1] < resolved(own, True).search.max_flops
    assert (
        resolved(rushed).training.epochs
        < resolved(hurried).training.epochs
        < resolved(own).training.epochs
        == 6
    )
    assert resolved(rushed).search.rungs == (0.25, 1)
    given = resolved(override(rushed, {"training.epochs": 6}))
    assert (given.training.epochs, given.search.rungs) == (6, (0.25, 1))
    long = resolved(override(rushed, {"training.epochs": 60}))
    assert long.search.rungs == (1 / 64, 1 / 16, 1 / 4, 1)  # so that dozens of children still fit
    assert resolved(override(own, {"search.max_flops": 77})).search.max_flops == 77


def test_the_modern_preset_has_its_large_sizes_on_gpus_only():
    preset = override(load_experiment("cifar10-modern"), {"final.finalists": 2})
    sizes = [
        (each.search.max_flops, each.training.batch_size, each.final_epochs, each.final.finalists)
        for each in (resolved(preset, gpu) for gpu in (False, True))
    ]
    assert sizes == [(120e6, 83, 22, 2), (5e9, 225, 400, 2)]
    record = Record(make_experiment(resolved(preset, True).settings()), load_grammar("modern").text, "data")
    assert resume(Path("c.h5"), record, preset, {}).experiment == record.experiment
    longer = override(load_experiment("cifar10-modern"), {"final.finalists": 2})
    longer._on_gpus["final.epochs"] = 500
    with pytest.raises(InputError, match=r"final\.epochs is 400"):
        resume(Path("c.h5"), record, longer, {})
    assert resume(Path("c.h5"), record, preset, {"final.finalists": 1}).experiment.final.finalists == 1


def test_a_file_that_names_no_grammar_resumes_a_search_with_the_stored_one():
    stored = resolved(make_experiment({"data.name": "mnist", "training.recipe": "paper"}))
    record = Record(make_experiment(stored.settings()), load_grammar("paper").text, "data")
    assert resume(Path("c.h5"), record, make_experiment({"data.name": "mnist"}), {}).experiment == stored


class Gain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1))

    def forward(self, input):
        return input * self.gain


@pytest.mark.parametrize("kind", [PaperLearner, ModernLearner])
def test_every_parameter_of_every_kind_of_layer_moves(kind, monkeypatch):
    """Dropout is built as a module that no recipe knows."""
    monkeypatch.setitem(BUILDERS, "Dropout", lambda _: ModuleSpec(Gain, (), {}))
    text = EVERYTHING.replace(
        "GlobalAveragePooling2D",
        "AveragePooling2D 2 same, Parallel, GlobalMaxPooling2D, "
        "Branch, GlobalAveragePooling2D, Branch, RepeatUntil 1, MaxPooling2D 2 same, End, Flatten, End",
    )
    network = assemble([f"Resizing 12, {text}, Training flips=true"], (13, 10, 3), 4)
    assert {layer.kind for layer in network.layers} == set(LAYER_SPECS)
    recipe = "modern" if kind is ModernLearner else "paper"
    learner = kind(network, train_context((13, 10, 3), recipe=recipe), torch.Generator().manual_seed(0))
    before, data = learner.weights(), patterns(20, 0)
    for _ in range(3):
        learner.step(
            Batch(
                channels_first(torch.tensor(data.images) / 255), torch.tensor(data.labels), torch.arange(20)
            )
        )
    after, modules = learner.weights(), dict(learner.model.named_modules())
    still = [name for name, _ in learner.model.named_parameters() if after[name].equal(before[name])]
    scales = [f"{name}.weight" for name, module in modules.items() if isinstance(module, Normalisation)]
    assert any(name.endswith("gain") for name in after)
    assert still == (scales if recipe == "modern" else [])  # that recipe holds them at 1


@pytest.mark.parametrize("recipe", ["modern", "paper"])
def test_a_resume_keeps_what_was_resolved_also_under_the_first_commands_file(recipe):
    named = make_experiment({"data.name": "photos", "search.hours": 0.01, "training.recipe": recipe})
    stored = make_experiment(resolved(named, uneven=True).settings())
    record = Record(stored, load_grammar("modern").text, "data")
    assert resume(Path("c.h5"), record, named, {}).experiment == stored
    with pytest.raises(InputError, match=r"epochs is 0\.\d+, not 6"):
        resume(Path("c.h5"), record, named, {"training.epochs": 6})


def test_a_search_keeps_its_rules_when_the_shipped_grammar_has_changed():
    named, then = load_experiment("mnist-modern"), "<net> ::= BatchNormalization Dense 10"
    record = Record(make_experiment(named.settings()), then, "data")
    assert resume(Path("c.h5"), record, named, {"search.grammar": "modern"}).grammar == then
    with pytest.raises(InputError, match="has other rules than general"):
        resume(Path("c.h5"), record, named, {"search.grammar": "general"})


@pytest.mark.parametrize("name", ["general", "modern", "mobile"])
def test_a_search_can_start_from_a_modern_networks_text(name):
    space, texts = (
        NetworkSpace(load_grammar(name), (32, 32, 3), 7),
        [n.text for n in draw(name, (32, 32, 3), 4)],
    )
    assert [express(space, genome).text for genome in start_genomes(space, tuple(texts))] == texts


def test_a_modern_search_has_one_history_on_any_ranks_and_across_an_extension(tmp_path):
    options = "--grammar modern --epochs 1 --retrain 1 --set final.epochs=3 --set search.parallel=2"
    options += " --set data.train_images=200 --set data.validation_images=100 --set final.finalists=2"
    for name, ranks, counts in ("alone", 0, (3, 6)), ("launched", 2, (6,)):
        (folder := tmp_path / name).mkdir()
        for count in counts:
            gecnn("evolve", *options.split(), "--evaluations", count, cwd=folder, launcher=mpich(ranks))
    assert history(tmp_path / "alone") == history(tmp_path / "launched")
    first, second = (load(tmp_path / name / "checkpoint.h5").retrainings for name in ("alone", "launched"))
    assert [reproducible_part(again.result) for again in first] == [
        reproducible_part(again.result) for again in second
    ]
    assert [(again.stage, len(again.result.curve)) for again in first] == [(Stage.SELECTION, 3)] * 2 + [
        (Stage.FINAL, 0)
    ]
    assert json.loads(gecnn("status", "--json", cwd=folder).stdout)["test"]["mean"] > 0.3
