"""Real trainings, recorded to stand in for new ones.

curves.jsonl has 50-epoch CIFAR-10 curves of the paper's grammar and training, from an H100: 88 random
networks, drawn evenly over depths, and 8 designed ones. `flops` are those of one image's training step.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from gecnn.grammar.bnf import parse_grammar
from gecnn.grammar.mapping import Tokens
from gecnn.network.assembly import Network
from gecnn.records import Outcome
from gecnn.search.space import Phenotype


@dataclass(frozen=True)
class Training:
    curve: tuple[float, ...]
    flops: int


def read_trainings(origin: str) -> list[Training]:
    """The `random` or the `designed` ones."""
    rows = map(json.loads, Path(__file__).with_name("curves.jsonl").read_text().splitlines())
    return [Training(tuple(row["validation"]), row["flops"]) for row in rows if row["origin"] == origin]


class Recordings:
    """A space in which a derivation is a training's number and a serial number, so that it never runs out."""

    def __init__(self, trainings: list[Training]) -> None:
        self.trainings = trainings
        self.grammar = parse_grammar(f"<s> ::= [0, {len(trainings) - 1}] [0, 99] [0, 99]")

    def training(self, tokens: Tokens) -> Training:
        return self.trainings[int(tokens[0])]

    def check(self, tokens: Tokens) -> Phenotype:
        forward = self.training(tokens).flops // 3
        return Phenotype(Outcome.OK, " ".join(tokens), network=Network((), (), (), 0, forward))
