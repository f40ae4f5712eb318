"""The networks of each family, and the size of their trainings."""

from dataclasses import dataclass, replace
from random import Random

from benchmarks.speed.case import CLASSES, Case
from benchmarks.trainability import random_networks
from benchmarks.training import NETWORKS
from gecnn.config.defaults import default_batch
from gecnn.config.experiment import make_experiment
from gecnn.grammar.bnf import load_grammar
from gecnn.network.assembly import Network, assemble
from gecnn.network.layers import Shape
from gecnn.search.space import NetworkSpace

SHAPES = {"mnist": (28, 28, 1), "cifar": (32, 32, 3), "96": (96, 96, 3)}
FAMILIES = "probes", "shallow", "deep", "modern"
DEPTHS = {"shallow": range(6), "deep": range(8, 100), "modern": range(1000)}  # in layers
MOST_DRAWS = 2000


@dataclass(frozen=True)
class Size:
    networks: int  # drawn for each family and shape
    compiled: int  # of a row's networks, for the peers that compile
    images: int  # in an epoch
    max_flops: float  # for 32x32; it grows with the side, as a search's default limit does
    sample_epochs: int
    sample_steps: int | None  # for 32x32, and fewer for larger images; None is a whole epoch


def grammar_of(family: str) -> str:
    return "modern" if family == "modern" else "paper"


def draw(family: str, image: Shape, size: Size, seed: int) -> tuple[Network, ...]:
    if family == "probes":
        return tuple(assemble([text], image, CLASSES) for text in NETWORKS)
    limit, draws = size.max_flops * image[0] / 32, size.networks
    space = NetworkSpace(load_grammar(grammar_of(family)), image, CLASSES, max_flops=limit)
    while draws <= MOST_DRAWS:
        drawn = (assemble([text], image, CLASSES) for text in random_networks(space, draws, seed))
        if len(found := [network for network in drawn if network.depth in DEPTHS[family]]) >= size.networks:
            return tuple(found[: size.networks])
        draws *= 2
    raise SystemExit(f"bench: too few {family} networks have at most {limit:,.0f} FLOPs")


def make_case(family: str, image: Shape, size: Size, seed: int, gpu: bool, half: bool) -> Case:
    """With the batch and the epochs that a search of this family has by default."""
    training = make_experiment({"training.recipe": grammar_of(family)}).training
    batch = min(size.images, training.batch_size or default_batch(size.images, image, gpu))
    steps = size.images // batch
    # Some peers compile again in their second step, which must thus be in the first epoch.
    sample = max(2, size.sample_steps * 32**2 // (image[0] * image[1])) if size.sample_steps else steps
    networks = draw(family, image, size, seed)
    return Case(
        family, networks, batch, training.epochs, steps, size.sample_epochs, min(sample, steps), gpu, half
    )


def subset(case: Case, count: int, seed: int) -> Case:
    if count >= len(case.networks):
        return case
    return replace(case, networks=tuple(Random(seed).sample(case.networks, count)))
