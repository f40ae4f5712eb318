import json
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.metrics import balanced_accuracy_score
from torch.utils._python_dispatch import TorchDispatchMode

from gecnn.cluster.messages import Passed
from gecnn.data.prepared import Labelled
from gecnn.network.assembly import assemble
from gecnn.records import Outcome
from gecnn.training.batches import Batch, BatchRunner, Split
from gecnn.training.cpu import optimise_for_cpu
from gecnn.training.depthwise import Depthwise, is_slow
from gecnn.training.device import Device
from gecnn.training.fused_learner import FusedLearner
from gecnn.training.modern import ModernLearner
from gecnn.training.modules import Dropout, build, channels_first
from gecnn.training.paper import PaperLearner
from gecnn.training.slots import Slot
from gecnn.training.trainer import Trainer
from tests.conftest import GPU
from tests.support import gecnn, refused
from tests.trainers import (
    DROPOUT,
    EVERYTHING,
    FULL,
    RESIZED,
    VARIED,
    changed,
    in_pieces,
    make_setup,
    new_job,
    patterns,
    reproducible_part,
    results,
    train_context,
)

JOB = new_job(0, DROPOUT, seed=5, epochs=4, test=True, keep_weights=True)


@pytest.fixture
def trainer(tmp_path):
    return Trainer(make_setup(tmp_path), gpu=False)


@pytest.mark.parametrize(("count", "steps"), [(100, 1), (100, 8), (24, 3), (5, 8)])
def test_a_sweep_hands_over_every_image_once_with_its_label(count, steps):
    slot, batches = Slot(), []
    slot.steps_per_call = steps
    split = Split(torch.arange(count).byte().view(-1, 1, 1, 1), torch.arange(count))
    runner = BatchRunner(slot, split, 8, torch.float32, lambda batch: batches.append(batch[:2]))
    runner.order.copy_(order := torch.randperm(count))
    for part in range(len(runner.parts)):
        runner.run(part)
    assert [len(labels) for _, labels in batches] == [len(some) for some in order.split(8)]
    assert torch.cat([labels for _, labels in batches]).equal(order)
    assert torch.cat([images.flatten() for images, _ in batches]).equal(order / 255)


def test_each_epoch_is_another_order_of_all_training_images(trainer, monkeypatch):
    seen = []
    monkeypatch.setattr(PaperLearner, "step", lambda self, batch: seen.append(batch.images))
    results(trainer, changed(JOB, epochs=2))
    first, second = channels_first(trainer.data.train.images / 255).sum((1, 2, 3)), torch.cat(seen)
    for epoch in (epochs := second.sum((1, 2, 3)).chunk(2)):
        torch.testing.assert_close(epoch.sort().values, first.sort().values)
    assert not epochs[0].equal(epochs[1])


@pytest.mark.parametrize("activation", [torch.nn.ELU, torch.nn.SELU])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_faster_elu_matches_torch(activation, dtype):
    input = torch.cat([torch.linspace(-20, 100, 999), -torch.logspace(-3, 0, 9)]).to(dtype).requires_grad_()
    optimise_for_cpu(model := torch.nn.Sequential(activation()), dtype)
    outputs = model(input), activation()(input)
    assert not isinstance(model[0], activation)
    torch.testing.assert_close(*outputs)
    slack = (
        {"atol": 0.01, "rtol": 0.01} if dtype is torch.bfloat16 else {}
    )  # the slope follows from the output
    torch.testing.assert_close(*(torch.autograd.grad(output.sum(), input) for output in outputs), **slack)


@pytest.mark.parametrize("options", ["5 same", "3 strides=2", "2x5 same strides=2x1 dilation=2"])
@pytest.mark.parametrize("channels", [4, 24, 32])
def test_the_faster_depthwise_convolution_matches_torch(options, channels):
    network = assemble([f"DepthwiseConv2D {options} Dense 1"], (9, 12, channels), 1)
    plain = build(network, torch.Generator())[0][-1]
    input = channels_first(torch.randn(2, 9, 12, channels)).requires_grad_()
    torch.nn.init.normal_(plain.bias)
    outputs = Depthwise(plain, torch.float32)(input), plain(input)
    gradients = (torch.autograd.grad(y.square().sum(), (input, *plain.parameters())) for y in outputs)
    assert is_slow(plain)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_a_maximum_taken_before_its_activation_changes_nothing():
    network = assemble(["Conv2D 4 3 tanh MaxPool2D Conv2D 4 1 gelu MaxPool2D Dense 2"], (10, 10, 3), 2)
    plain, optimised = (build(network, torch.Generator().manual_seed(0)) for _ in range(2))
    optimise_for_cpu(optimised, torch.float32)
    images = 5 * torch.randn(9, 3, 10, 10)
    assert len(optimised[0]) == 1 and [*optimised.state_dict()] == [*plain.state_dict()]
    torch.testing.assert_close(optimised(images), plain(images))


def test_dropout_keeps_the_mean_while_training_and_does_nothing_after():
    module = Dropout(0.3, torch.Generator().manual_seed(0))
    output = module(torch.ones(100_000))
    assert output.unique().tolist() == pytest.approx([0, 1 / 0.7], rel=1e-4)
    assert output.mean().item() == pytest.approx(1, abs=0.01)
    assert module.eval()(output).equal(output)


def test_the_saved_weights_give_the_recorded_accuracies(trainer, tmp_path):
    (result,) = results(trainer, JOB)
    model = build(assemble([DROPOUT], (13, 10, 3), 4), torch.Generator()).eval()
    model.load_state_dict(safetensors.torch.load_file(tmp_path / result.weights))
    (validation, _), (test, pairs) = (score(model, *split) for split in (patterns(601, 2), patterns(203, 3)))
    assert validation == pytest.approx(result.fitness, abs=0.01)  # which may have been scored in bfloat16
    assert test == result.test > 0.3
    assert {(truth, guess): count for truth, guess, count in result.confusion} == Counter(pairs)


def score(model, images, labels):
    guesses = model(channels_first(torch.from_numpy(images) / 255)).argmax(1).numpy()
    return (guesses == labels).mean(), list(zip(labels.tolist(), guesses.tolist(), strict=True))


def test_balanced_accuracy_gives_a_rare_class_its_full_share(tmp_path):
    images, labels = patterns(601, 2)
    labels = np.where(np.arange(601) < 560, 0, labels % 3)  # the last class is absent
    setup = make_setup(tmp_path, [patterns(1111, 1), *[Labelled(images, labels)] * 2])
    (result,) = results(Trainer(setup, gpu=False, plain=True), changed(JOB, metric="balanced"))
    truth, guesses = np.repeat(
        [cell[:2] for cell in result.confusion], [cell[2] for cell in result.confusion], 0
    ).T
    with pytest.warns(match="classes not in y_true"):
        assert result.fitness == pytest.approx(balanced_accuracy_score(truth, guesses))
    assert result.fitness > result.test + 0.05


def test_the_papers_recipe_trains_modern_layers_also_on_a_last_batch_of_one_image(tmp_path):
    setup = make_setup(tmp_path, splits=[patterns(count, count) for count in (321, 100, 4)])
    job = changed(JOB, network=EVERYTHING.replace("Dense 12 gelu", "BatchNormalization"))
    (whole,), (pieced, _) = results(Trainer(setup, False), job), in_pieces(setup, job, False, turns=9)
    assert reproducible_part(whole) == reproducible_part(pieced) and whole.fitness > 0.4


def test_a_result_depends_on_its_seed_and_not_on_earlier_jobs(trainer):
    first, other, again = results(trainer, JOB, changed(JOB, key=1, seed=6), changed(JOB, key=2))
    assert reproducible_part(first) == reproducible_part(again) != reproducible_part(other)


def test_a_training_in_pieces_ends_with_the_same_weights(trainer):
    result, pieces = in_pieces(trainer.setup, JOB, gpu=False)
    assert pieces > 5
    assert reproducible_part(result) == reproducible_part(results(trainer, JOB)[0])


def test_a_damaged_state_is_trained_again(trainer, tmp_path):
    trainer.submit(JOB)
    for _ in range(20):
        trainer.advance()
    state = tmp_path / trainer.save()[0].state
    state.write_bytes(state.read_bytes()[:-4] + b"oops")
    resumed, whole = results(
        Trainer(trainer.setup, False), changed(JOB, state=state.name), changed(JOB, key=1)
    )
    assert reproducible_part(resumed) == reproducible_part(whole)


def test_a_training_reports_the_thresholds_it_passes_and_stops_at_one_it_does_not(trainer):
    trainer.submit(changed(JOB, thresholds=((1, 0.1), (3, 0.999))))
    reports = []
    while trainer.busy:
        reports += trainer.advance()
    (result,) = [report.result for report in reports if hasattr(report, "result")]
    assert Passed(0, 1) in reports and Passed(0, 3) not in reports
    assert (result.outcome, len(result.curve), result.test) == (Outcome.STOPPED, 3, None)


class NoReadBack(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}, (
            operation
        )
        return operation(*arguments, **(options or {}))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "text", "settings"),
    [
        (FusedLearner, DROPOUT, {}),
        (PaperLearner, EVERYTHING, {}),
        (ModernLearner, EVERYTHING, {"recipe": "modern", "augmentation": FULL}),
        *(
            (ModernLearner, RESIZED, {"recipe": "modern", **VARIED, "optimiser": name})
            for name in ("adamw", "sgd")
        ),
    ],
)
def test_a_step_reads_nothing_back_so_a_graph_can_capture_it(kind, text, settings):
    generator, network = torch.Generator("cuda" if GPU else "cpu"), assemble([text], (9, 8, 3), 4)
    learner = kind(network, train_context((9, 8, 3), device=generator.device, **settings), generator)
    images, before = torch.rand(2, 3, 9, 8).to(generator.device), learner.master.clone()
    with NoReadBack():
        learner.step(Batch(images, *[torch.arange(2, device=generator.device)] * 2))
        logits = learner.logits(images)
        with pytest.raises(AssertionError):
            logits.sum().item()
    assert not learner.master.equal(before)


def test_train_learns_the_sample(tmp_path):
    output = gecnn(
        "train", "Conv2D 8 5x5 relu, MaxPooling2D 2x2, Dense 10", "--epochs=4", "--json", cwd=tmp_path
    )
    result = json.loads(output.stdout)
    assert len(result["curve"]) == 4 and result["fitness"] > 0.65 and result["test"] > 0.65
    assert not list(tmp_path.iterdir())


def test_train_refuses_a_network_that_does_not_fit(tmp_path):
    assert "does not fit its input of 28x28x1" in refused("train", "Conv2D 8 29, Dense 10", cwd=tmp_path)


@pytest.mark.skipif(GPU, reason="tests/test_gpu.py shows this on the device")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_loop_drives_the_kernels_in_calls_of_several_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(Slot, "steps_per_call", 2)
    interpreter = Device(torch.device("cpu"), torch.float16, True, "")  # it lacks bfloat16
    monkeypatch.setattr("gecnn.training.trainer.open_device", lambda gpu, plain: interpreter)
    splits = [patterns(count, count, image=(5, 4, 3)) for count in (11, 4, 3)]
    setup = make_setup(tmp_path, splits)
    job = changed(
        JOB, network="Conv2D 4 3 elu, MaxPooling2D 2 same, Dropout 0.5, Dense 4", epochs=2, batch_size=4
    )
    (whole,), (pieced, pieces) = results(Trainer(setup, False), job), in_pieces(setup, job, False, turns=2)
    assert whole.outcome is Outcome.OK and pieces > 1
    assert reproducible_part(pieced) == reproducible_part(whole)
