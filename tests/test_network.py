import pytest
import torch
from hypothesis import assume, given, settings
from torch.utils.flop_counter import FlopCounterMode

from gecnn.errors import InputError
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import assemble
from gecnn.records import Outcome
from gecnn.search.space import NetworkSpace, express
from gecnn.training.modules import build, channels_last
from tests.test_grammar import genomes

SPACE = NetworkSpace(load_grammar("paper"), (23, 30, 2), 7, max_parameters=2e6)


@settings(max_examples=40)
@given(genomes)
def test_shapes_parameters_and_flops_are_those_of_torch(genome):
    phenotype = express(SPACE, genome)
    assume(phenotype.outcome is Outcome.OK)
    network, values = phenotype.network, torch.zeros(1, 2, 23, 30)
    model = build(network, torch.Generator())
    with FlopCounterMode(display=False) as counter:
        shapes = [tuple(channels_last(values := module(values)).shape[1:]) for module in model]
    assert tuple(shapes) == network.shapes
    assert sum(parameter.numel() for parameter in model.parameters()) == network.parameters
    assert counter.get_total_flops() == network.flops
    assert assemble([network.text], SPACE.image, SPACE.classes) == network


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
        ("Dense 10 10", "one value too many"),
        ("Conv2D 8 3", "needs a Dense"),
        ("Conv2D 8 10, Dense 10", "layer 1, Conv2D 8 10x10 linear, does not fit its input of 9x9x1"),
        ("Dense 5, MaxPooling2D, Dense 10", "layer 2"),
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
