from pathlib import Path
from random import Random

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar, parse_grammar
from gecnn.network.assembly import assemble
from gecnn.network.vocabulary import check_vocabulary
from gecnn.records import Outcome
from gecnn.search.space import NetworkSpace, express
from gecnn.training.modules import build, channels_first, channels_last
from tests.networks import ANY, draw

GUIDE = (Path(__file__).parents[1] / "docs/grammars.md").read_text()


@pytest.mark.parametrize(
    ("grammar", "image", "count"),
    [
        ("paper", (23, 30, 2), 40),
        ("modern", (57, 30, 3), 20),
        ("mobile", (5, 99, 1), 20),
        (ANY, (13, 10, 4), 300),
    ],
    ids=["paper", "modern", "mobile", "any"],
)
def test_shapes_parameters_and_flops_are_those_of_torch(grammar, image, count):
    for network in draw(grammar, image, count):
        model, values = build(network, torch.Generator()).eval(), channels_first(torch.zeros(1, *image))
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            shapes = [tuple(channels_last(values := module(values)).shape[1:]) for module in model]
        assert tuple(shapes) == network.shapes, network.text
        assert sum(parameter.numel() for parameter in model.parameters()) == network.parameters, network.text
        assert counter.get_total_flops() == network.flops, network.text
        assert assemble([network.text], image, 7) == network


@pytest.mark.parametrize("name", ["modern", "mobile"])
@pytest.mark.parametrize("image", [(1, 1, 1), (28, 28, 1), (17, 300, 3), (1024, 1024, 3)])
def test_every_derivation_of_a_modern_grammar_fits_any_image(name, image):
    space, rng = NetworkSpace(load_grammar(name), image, 3), Random(0)
    genomes = [tuple(rng.choices(range(256), k=50)) for _ in range(50)]
    assert {express(space, genome).outcome for genome in genomes} == {Outcome.OK}


def test_the_manuals_resnet_20_is_canonical_and_has_its_published_size():
    text = " ".join(GUIDE.split("```")[-2].removeprefix("text").split())
    network = assemble([text], (32, 32, 3), 10)
    assert network.text == text
    assert network.parameters == 272_474  # 0.27M in He et al. (2016), here with two projections
    assert network.shapes[-3] == (8, 8, 64)


def test_the_manuals_grammar_gives_only_valid_networks():
    space, rng = (
        NetworkSpace(parse_grammar(GUIDE.split("EOF")[1].removeprefix("'")), (64, 64, 3), 3),
        Random(0),
    )
    check_vocabulary(space.grammar)
    assert {express(space, tuple(rng.choices(range(256), k=200))).outcome for _ in range(30)} == {Outcome.OK}


def test_blocks_compute_what_their_words_say():
    def output(text):
        model = build(assemble([text, "Dense 1"], (2, 2, 1), 1), torch.Generator())
        return channels_last(model[:-1](torch.tensor([[[[1.0, -2], [3, 6]]]]))).flatten().tolist()

    assert output("Residual, Activation relu, End") == [2, -2, 6, 12]
    assert output("Repeat 2, Residual, Activation relu, End, End") == [4, -2, 12, 24]
    assert output("Residual, MaxPooling2D 2, End") == [6 + 2]
    assert output("Parallel sum, Activation relu, Branch, Branch, End") == [3, -4, 9, 18]
    assert output("Parallel concat, GlobalMaxPooling2D, Branch, GlobalAveragePooling2D, End") == [6, 2]


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("conv2d 8 3 stride=2 SAME activation=gelu", "Conv2D 8 3x3 gelu same strides=2x2"),
        (
            "Conv2D 2.0X 3 dilation=2 groups=1 BatchNorm Activation silu",
            "Conv2D 2x 3x3 linear dilation_rate=2x2, BatchNormalization, Activation silu",
        ),
        ("Flatten; Dense 5 linear; Activation relu", "Flatten, Dense 5 relu"),
    ],
)
def test_new_layers_have_one_canonical_text_and_the_head_no_activation(text, canonical):
    assert (
        assemble([text, "Dense 3 softmax, Activation relu"], (9, 9, 1), 10).text == f"{canonical}, Dense 10"
    )


@pytest.mark.parametrize(
    "text",
    [
        "Conv2D 8 3x3 linear, MaxPooling2D 2x2 valid, Dropout 0.5, Dense 10",
        "conv2d 8 (3, 3); maxpool2d; DROPOUT .50; dense 999",
        "Conv2D(kernel_size=3, filters=8) MaxPooling2D(padding=VALID) Dropout(rate=5e-1) Dense(units=1)",
    ],
)
def test_spellings_have_one_canonical_text(text):
    canonical = "Conv2D 8 3x3 linear, MaxPooling2D 2x2 valid, Dropout 0.5, Dense 10"
    assert assemble([text], (9, 9, 1), 10).text == canonical


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Cnv2D 8 3, Dense 10", "did you mean Conv2D"),
        ("Conv2D 8 3 rellu, Dense 10", "did you mean relu"),
        ("Conv2D 8, Dense 10", "lacks its kernel_size"),
        ("Conv2D 0 3, Dense 10", "filters must be a whole number"),
        ("Conv2D 8 3 filters=4, Dense 10", "given filters twice"),
        ("Dropout 1.0, Dense 10", "below 1"),
        ("Dense 2**3", "units must be"),
        ("Dense 10 relu 10", "one value too many"),
        ("Conv2D 8 3", "needs a Dense"),
        ("Conv2D 8 10, Dense 10", "layer 1, Conv2D 8 10x10 linear, does not fit its input of 9x9x1"),
        ("Dense 5, MaxPooling2D, Dense 10", "layer 2"),
        ("Conv2D 8 3, Conv2D 8 3 groups=3, Dense 10", "groups=3, does not fit its input of 7x7x8"),
        ("Conv2D 8 3, BatchNormalization relu, Dense 10", "write Activation relu"),
        ("Conv2D 8 3, Whitening, Dense 10", "is not first"),
        ("Residual, Conv2D 8 3 same, Dense 10", "layer 1, Residual, lacks its End"),
        ("Conv2D 8 3, End, Dense 10", "layer 2, End, has no block"),
        ("Residual, Branch, End, Dense 10", "not directly inside a Parallel"),
        ("Residual, Conv2D 8 3, End, Dense 10", "no shortcut from 9x9x1 to 7x7x8"),
        ("Parallel sum, Conv2D 8 1, Branch, End, Dense 10", "cannot join 9x9x8 and 9x9x1"),
        ("Parallel, Conv2D 8 3, Branch, End, Dense 10", "cannot join 7x7x8 and 9x9x1"),
        ("Residual, Dense 10, End", "must come after every block"),
        ("RepeatUntil 4, Conv2D 8 1, End, Dense 10", "does not shrink"),
        ("Repeat 999999, Repeat 999999, End, End, Dense 10", "limit of 2,000 layers"),
        ("Repeat 200, Conv2D 999x 1, End, Dense 10", "does not fit its input of 9x9x998001"),
        ("Repeat 600, Parallel, Branch, End, End, Dense 10", "limit of 999,999 channels"),
        ("Residual " * 33 + "End " * 33 + "Dense 10", "limit of 32 levels"),
    ],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        assemble([text], (9, 9, 1), 10)


def test_weights_start_glorot_uniform_and_biases_at_zero():
    weights = build(assemble(["Conv2D 64 5, Dense 10"], (9, 9, 3), 10), torch.Generator()).state_dict()
    for name, fans in ("0.0", 75 + 1600), ("1", 1600 + 10):
        limit = (6 / fans) ** 0.5
        assert 0.99 * limit < weights[f"{name}.weight"].abs().max() <= limit
        assert not weights[f"{name}.bias"].any()
