"""The search space: what a genome stands for, and whether that can be trained."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from gecnn.errors import InputError, brief
from gecnn.grammar.mapping import MAX_EXPANSIONS, Genome, Tokens, derive, tokens_text
from gecnn.grammar.rules import Grammar
from gecnn.network.assembly import BadShape, Network, assemble, canonical_text
from gecnn.network.layers import Layer, Shape
from gecnn.records import Outcome


@dataclass(frozen=True)
class Phenotype:
    outcome: Outcome  # OK, or why there is nothing to train
    text: str = ""  # equal texts are one candidate
    reason: str = ""
    layers: tuple[Layer, ...] = ()
    network: Network | None = None
    cost: float = 0  # of a full evaluation, if a function of the user's gives it

    @property
    def parameters(self) -> int:
        return self.network.parameters if self.network else 0

    @property
    def flops(self) -> int:
        return self.network.flops if self.network else 0


class Space(Protocol):
    @property
    def grammar(self) -> Grammar: ...

    def check(self, tokens: Tokens) -> Phenotype: ...


@dataclass(frozen=True)
class NetworkSpace:
    """Derivations read as networks for one kind of image."""

    grammar: Grammar
    image: Shape
    classes: int
    max_parameters: float = float("inf")
    max_flops: float = float("inf")
    fixed: tuple[str, ...] = ()  # training settings that the grammar may not vary

    def check(self, tokens: Tokens) -> Phenotype:
        return check_network(
            tokens, self.image, self.classes, self.max_parameters, self.max_flops, self.fixed
        )


def check_network(
    tokens: Tokens,
    image: Shape,
    classes: int,
    max_parameters: float,
    max_flops: float,
    fixed: Collection[str] = (),
) -> Phenotype:
    try:
        network = assemble(tokens, image, classes, fixed)
    except BadShape as error:
        return Phenotype(Outcome.BAD_SHAPE, canonical_text(error.layers), str(error), error.layers)
    except InputError as error:
        return Phenotype(Outcome.MALFORMED, reason=str(error))
    reason = ""
    if network.parameters > max_parameters:
        reason = f"{network.parameters:,} parameters, and search.max_parameters is {max_parameters:,}"
    elif network.flops > max_flops:
        reason = f"{network.flops:,} FLOPs, and search.max_flops is {max_flops:,}"
    outcome = Outcome.TOO_LARGE if reason else Outcome.OK
    return Phenotype(outcome, network.text, reason, network.layers, network)


@dataclass(frozen=True)
class TokenSpace:
    """Derivations taken as they are, for a fitness function of the user's."""

    grammar: Grammar
    cost: Callable[[Tokens], float] | None = None

    def check(self, tokens: Tokens) -> Phenotype:
        text = tokens_text(tokens)
        try:
            cost = float(self.cost(tokens)) if self.cost else 0
        except Exception as error:
            raise InputError(f"the cost function fails on {brief(text)}: {error!r}") from error
        if self.cost and not 0 < cost < math.inf:
            raise InputError(f"the cost function gives {cost} for {brief(text)}, and not a number above 0")
        return Phenotype(Outcome.OK, text, cost=cost)


def express(space: Space, genome: Genome) -> Phenotype:
    tokens = derive(space.grammar, genome)
    if tokens is None:
        return Phenotype(Outcome.UNMAPPED, reason=f"the derivation passes {MAX_EXPANSIONS} expansions")
    return space.check(tokens)
