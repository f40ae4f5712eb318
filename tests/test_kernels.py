"""The Triton kernels against plain PyTorch: on a GPU if there is one, else in Triton's interpreter."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from gecnn.network.assembly import assemble
from gecnn.training.batches import Batch
from gecnn.training.builders import ACTIVATIONS, make, plans
from gecnn.training.fused import POOLS
from gecnn.training.fused_learner import FusedLearner
from gecnn.training.fused_normalisation import ActivatedNormalisation
from gecnn.training.kernels.activations import ALL_CODES, CODES
from gecnn.training.kernels.adam import adam_step
from gecnn.training.kernels.dropout import dropout
from gecnn.training.kernels.loss import loss_gradient
from gecnn.training.kernels.normalisation import normalise
from gecnn.training.kernels.patches import patch_convolution
from gecnn.training.kernels.stem import apply_stem
from gecnn.training.kernels.sums import column_sums
from gecnn.training.kernels.tail import Tail, apply_tail
from gecnn.training.modern import ModernLearner
from gecnn.training.modules import build, channels_first, channels_last, restore
from gecnn.training.paper import PaperLearner
from tests.conftest import GPU
from tests.trainers import train_context

DEVICE = "cuda" if GPU else "cpu"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter computes masked lanes too


@pytest.fixture(autouse=True)
def exact():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def noise(*shape):
    return torch.randn(shape, device=DEVICE, requires_grad=True)


def assert_same_function(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradient = torch.randn_like(theirs)
    gradients = (torch.autograd.grad(output, inputs, gradient) for output in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-4)


def both_poolings(kind, window, padding, activation, input, bias):
    pool = make(plans(assemble([f"{kind} {window} {padding} Dense 1"], input.shape[1:], 1).nodes)[0])
    plain = channels_last(
        pool(make(ACTIVATIONS[activation])(channels_first(input + (0 if bias is None else bias))))
    )
    return apply_tail(input, bias, Tail(activation, POOLS[kind], window, padding)), plain


@pytest.mark.parametrize("activation", CODES)
@pytest.mark.parametrize("channels", [3, 48, 384])
def test_bias_and_activation_match_torch(activation, channels):
    input, bias = noise(2, 3, 5, channels), noise(channels)
    plain = make(ACTIVATIONS[activation])(input + bias)
    assert_same_function(apply_tail(input, bias, Tail(activation)), plain, (input, bias))


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    ("shape", "window", "activation"),
    [
        ((2, 7, 5, 3), (2, 2), "relu"),
        ((3, 9, 13, 48), (4, 4), "selu"),
        ((1, 5, 4, 384), (2, 3), "tanh"),
        ((2, 7, 15, 16), (6, 6), "elu"),
        ((2, 6, 7, 1), (3, 1), "sigmoid"),
        ((1, 17, 19, 2), (17, 17), "linear"),
    ],
)
def test_pooling_after_bias_and_activation_matches_torch(kind, padding, shape, window, activation):
    input, bias = noise(*shape), noise(shape[-1])
    assert_same_function(*both_poolings(kind, window, padding, activation, input, bias), (input, bias))


def test_a_tie_gives_the_gradient_to_the_first_cell_as_in_torch():
    input = torch.randint(2, (2, 6, 9, 5), device=DEVICE).float().requires_grad_()
    assert_same_function(*both_poolings("MaxPooling2D", (4, 4), "same", "linear", input, None), (input,))


def test_the_backward_pass_covers_more_windows_than_it_has_programs(monkeypatch):
    monkeypatch.setattr("gecnn.training.kernels.tail.PARTIAL_SUMS", 2)
    input, bias = noise(3, 11, 9, 64), noise(64)
    assert_same_function(
        *both_poolings("AveragePooling2D", (2, 2), "same", "elu", input, bias), (input, bias)
    )


@pytest.mark.parametrize(
    ("kind", "window", "padding", "expected"),
    [
        # Seven cells, -1 to -7. `same` by 2 pads one after; by 4 one after; by 6 two before and three after.
        ("MaxPooling2D", 2, "valid", [-1, -3, -5]),
        ("MaxPooling2D", 2, "same", [-1, -3, -5, -7]),
        ("MaxPooling2D", 6, "same", [-1, -5]),
        ("AveragePooling2D", 4, "valid", [-2.5]),
        ("AveragePooling2D", 4, "same", [-2.5, -6]),
        ("AveragePooling2D", 6, "same", [-2.5, -6]),
        ("AveragePooling2D", 3, "same", [-1.5, -4, -6.5]),
        ("AveragePooling2D", 10, "same", [-4]),
    ],
)
def test_pooling_follows_the_definition_in_keras(kind, window, padding, expected):
    cells = -torch.arange(1.0, 8.0, device=DEVICE)
    for shape, size in ((1, 7, 1, 1), (window, 1)), ((1, 1, 7, 1), (1, window)):
        for output in both_poolings(kind, size, padding, "linear", cells.view(shape), None):
            assert output.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shape", "window"),
    [((2, 9, 7, 3), (3, 3)), ((3, 8, 11, 1), (5, 2)), ((1, 4, 5, 48), (3, 3)), ((1, 3, 2, 384), (1, 2))],
)
def test_patches_times_filters_is_a_convolution(shape, window):
    images, filters = noise(*shape).detach(), noise(5, *window, shape[-1])
    rows = functional.pad(filters.flatten(1), (0, -filters[0].numel() % 16))
    plain = channels_last(functional.conv2d(channels_first(images), channels_first(filters)))
    assert_same_function(patch_convolution(images, rows, window), plain, (filters,))


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    ("shape", "filters", "size", "window", "activation"),
    [
        ((2, 9, 7, 3), 5, (3, 3), (2, 2), "relu"),
        ((3, 14, 17, 3), 130, (5, 5), (4, 3), "selu"),
        ((9, 9, 12, 1), 48, (1, 2), (2, 2), "tanh"),
        ((1, 15, 19, 2), 16, (7, 6), (6, 6), "linear"),
    ],
)
def test_the_stem_matches_torch(shape, filters, size, window, activation, padding, monkeypatch):
    monkeypatch.setattr("gecnn.training.kernels.stem.PARTIAL_SUMS", 2)
    images, weight, bias = noise(*shape).detach(), noise(filters, *size, shape[-1]), noise(filters)
    rows = functional.pad(weight.flatten(1), (0, -weight[0].numel() % 16)) / 4
    convolved = channels_last(functional.conv2d(channels_first(images), channels_first(weight / 4)))
    plain = both_poolings("MaxPooling2D", window, padding, activation, convolved, bias)[1]
    ours = apply_stem(images, rows, bias, size, Tail(activation, POOLS["MaxPooling2D"], window, padding))
    assert_same_function(ours, plain, (weight, bias))


@pytest.mark.parametrize(
    ("activation", "shape"),
    [*((name, (3, 5, 4, 24)) for name in ALL_CODES), ("gelu", (2, 1, 1, 3)), ("silu", (5, 6, 7, 130))],
)
def test_normalisation_with_its_activation_matches_torch(activation, shape, monkeypatch):
    monkeypatch.setattr("gecnn.training.kernels.normalisation.PARTIAL_SUMS", 2)
    input, ours = noise(*shape), torch.nn.BatchNorm2d(shape[-1], momentum=0.3, device=DEVICE)
    ours.weight, ours.bias = (torch.nn.Parameter(noise(shape[-1])) for _ in range(2))
    theirs = copy.deepcopy(ours)
    theirs.weight, theirs.bias = ours.weight, ours.bias
    plain = channels_last(make(ACTIVATIONS[activation])(theirs(channels_first(3 * input + 20))))
    assert_same_function(normalise(3 * input + 20, ours, activation), plain, (input, ours.weight, ours.bias))
    torch.testing.assert_close(
        (ours.running_mean, ours.running_var), (theirs.running_mean, theirs.running_var)
    )


@pytest.mark.parametrize(("kind", "recipe"), [(ModernLearner, "modern"), (PaperLearner, "paper")])
def test_fused_normalisations_train_to_the_weights_of_plain_ones(kind, recipe):
    text = "Conv2D 6 3, BatchNorm, Activation gelu, Residual, Conv2D 9 3 same, BatchNorm, End, Dense 5"
    network, context = assemble([text], (6, 5, 3), 5), train_context((6, 5, 3), device=DEVICE, recipe=recipe)
    plain, fused = (
        kind(network, replace(context, kernels=kernels), torch.Generator(DEVICE).manual_seed(1))
        for kernels in (False, True)
    )
    images, labels = context.statistics.sample(5), torch.arange(5, device=DEVICE)
    for learner in plain, fused, plain, fused:
        learner.step(Batch(images, labels, labels))
    assert sum(isinstance(module, ActivatedNormalisation) for module in fused.model.modules()) == 3
    torch.testing.assert_close(fused.master, plain.master, atol=3e-4, rtol=0)
    exported = restore(network, fused.weights(), recipe == "modern", images.device)
    torch.testing.assert_close(
        (exported(images), fused.logits(images)), (plain.logits(images),) * 2, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("shape", [(1, 3), (130, 48), (257, 33)])
def test_column_sums_match_torch(shape):
    matrix = noise(*shape).detach()
    torch.testing.assert_close(column_sums(matrix, torch.float32), matrix.sum(0), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("batch", "classes", "width"), [(37, 10, 16), (5, 100, 112), (1, 2, 16), (3, 1000, 1008)]
)
def test_the_loss_gradient_matches_torch_and_spares_padding(batch, classes, width):
    logits, labels = 30 * noise(batch, width), torch.randint(classes, (batch,), device=DEVICE)
    (plain,) = torch.autograd.grad(functional.cross_entropy(logits[:, :classes], labels), logits)
    torch.testing.assert_close(loss_gradient(logits.detach(), labels, classes), plain)


def test_adam_matches_torch():
    plain = noise(2500)
    master, optimiser = plain.detach().clone(), torch.optim.Adam([plain], 0.01, eps=1e-7)
    working, moments = master.half(), (torch.zeros_like(master), torch.zeros_like(master))
    for step in range(1, 8):
        plain.grad = torch.randn_like(plain) * torch.logspace(-8, 1, 2500, device=DEVICE)
        optimiser.step()
        steps = torch.tensor(step, dtype=torch.int32, device=DEVICE)
        adam_step(master, working, plain.grad, moments, steps, 0.01, (0.9, 0.999), 1e-7)
    torch.testing.assert_close(master, plain.detach())
    assert working.equal(master.half())


@pytest.mark.parametrize("rate", [0.0, 0.3, 0.9])
def test_dropout_scales_what_it_keeps_and_draws_anew_each_step(rate):
    input, key = noise(7, 9, 11, 48), torch.tensor(2**61 + 5, device=DEVICE)
    first, again, later = (
        dropout(input, rate, key, torch.tensor(step, dtype=torch.int32, device=DEVICE)) for step in (3, 3, 4)
    )
    kept = first != 0
    assert_same_function(first, input * kept / (1 - rate), (input,))
    assert first.equal(again)
    assert kept.float().mean().item() == pytest.approx(1 - rate, abs=0.01)
    for other in later != 0, kept.flatten().roll(1024).view_as(kept):
        assert (kept & other).float().mean().item() == pytest.approx((1 - rate) ** 2, abs=0.01)


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("Conv2D 6 3x2 tanh, MaxPooling2D 2 same, AveragePooling2D 2 same, Dense 7, Dense 5", (9, 8, 3)),
        ("Conv2D 4 3 elu, Conv2D 20 3 selu, AveragePooling2D 2 valid, Dropout 0, Dense 5", (9, 10, 1)),
        ("AveragePooling2D 2, Conv2D 4 1 sigmoid, Dense 5", (6, 5, 2)),
        ("Dense 5", (3, 4, 9)),
    ],
)
def test_a_fused_network_trains_to_the_weights_of_the_plain_one(text, image):
    network = assemble([text], image, classes=5)
    context = train_context(image, learning_rate=0.01)
    plain = PaperLearner(network, context, torch.Generator(DEVICE).manual_seed(1))
    fused = FusedLearner(network, context, torch.Generator(DEVICE).manual_seed(1))
    images, labels = channels_first(noise(5, *image).detach()), torch.arange(5, device=DEVICE)
    before = plain.logits(images)
    for learner in plain, fused, plain, fused:
        learner.step(Batch(images, labels, None))
    assert (plain.logits(images) - before).abs().max() > 0.02
    torch.testing.assert_close(fused.weights(), plain.weights(), atol=3e-4, rtol=0)
    exported = build(network, torch.Generator(DEVICE)).eval()
    exported.load_state_dict(fused.weights())
    torch.testing.assert_close(exported(images), fused.logits(images), atol=1e-4, rtol=1e-4)
