from itertools import combinations, product

import torch

from gecnn.config.experiment import make_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import BadShape, assemble
from gecnn.network.equivalence import functional_key
from gecnn.records import Outcome, Result
from gecnn.search.clock import Run
from gecnn.search.engines import make_engine
from gecnn.search.space import NetworkSpace
from gecnn.training.modules import build


def test_poolings_have_one_functional_key_exactly_when_they_compute_the_same():
    for side, kind in product((1, 2, 3, 4, 7), ("MaxPooling2D", "AveragePooling2D")):
        images, found = torch.rand(16, 1, side, 2), []
        for pool in [
            "Dropout 0",
            *(f"{kind} {n}x1 {padding}" for n in range(1, 7) for padding in ("valid", "same")),
        ]:
            try:
                network = assemble([f"{pool}, Dense 2"], (side, 2, 1), 2)
            except BadShape:
                continue
            found.append((functional_key(network), build(network, torch.Generator())[0](images)))
        for (first, output), (second, other) in combinations(found, 2):
            assert (first == second) == (output.shape == other.shape and output.allclose(other))


def test_the_tree_engine_does_not_spend_trainings_on_pooling_a_single_pixel():
    """Once the best networks end in one pixel, any number of further poolings is free and harmless."""
    space = NetworkSpace(load_grammar("paper"), (32, 32, 3), 10)
    experiment, networks = make_experiment({"search.parallel": 8, "training.early_stopping": False}), []
    run = Run(0, experiment, space, make_engine(experiment, space))
    while bred := run.advance(80):
        for candidate in bred:
            networks.append(network := assemble([candidate.network], space.image, 10))
            side = min(shape[0] for shape in network.shapes if len(shape) == 3)
            fitness = 1 / side - abs(network.parameters - 170_000) / 1e7
            run.record(candidate.index, Result(Outcome.OK, fitness))
    with_no_ops = sum(len(network.layers) > len(functional_key(network)) for network in networks[20:])
    assert len(set(map(functional_key, networks))) == 80 and with_no_ops < 10, with_no_ops
