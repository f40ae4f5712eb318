"""Tables of networks whose accuracies are known, so that a search of them trains nothing."""

import gzip
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path
from random import Random
from statistics import fmean, median

Tokens = tuple[str, ...]
SHORT = 12 / 200  # NAS-Bench-201's short schedule, as a share of its full one


@dataclass
class Table:
    grammar: str
    accuracies: dict[Tokens, list[float]]  # of several full trainings
    slots: list[list[str]]  # the same space as a vector of choices, for the other searches
    tokens: Callable[[list[str]], Tokens] = tuple
    short: dict[Tokens, float] = field(default_factory=dict)  # the accuracy after a short training
    costs: dict[Tokens, float] = field(default_factory=dict)  # over the median's

    def best(self) -> set[Tokens]:
        ranked = sorted(self.accuracies, key=lambda network: -fmean(self.accuracies[network]))
        return set(ranked[: math.ceil(len(ranked) / 1000)])

    def fitness(self, seed: int) -> Callable[..., float]:
        """A search sees one of a network's full trainings."""

        def fitness(tokens: Tokens, share: float = 1) -> float:
            full = Random(f"{seed} {tokens}").choice(self.accuracies[tokens])
            return full if share == 1 else self.short[tokens]

        return fitness

    def cost(self, tokens: Tokens) -> float:
        return self.costs.get(tokens, 1)


def _grammar(slots: int, choices: list[str]) -> str:
    return f"<network> ::= {'<layer> ' * slots}\n<layer> ::= {' | '.join(choices)}"


def read_table(path: Path) -> Table:
    """A JSON file, perhaps gzipped, whose keys have one character a layer.

    A row has "test_acc", or else "full", "short" and "cost".
    """
    with (gzip.open if path.suffix == ".gz" else open)(path) as file:
        rows = {tuple(name): row for name, row in json.load(file).items()}
    choices, layers = sorted({layer for network in rows for layer in network}), len(min(rows))
    table = Table(
        _grammar(layers, choices),
        {n: row.get("full") or row["test_acc"] for n, row in rows.items()},
        [choices] * layers,
    )
    if "short" in rows[min(rows)]:
        usual = median(row["cost"] for row in rows.values())
        table.short = {network: row["short"] for network, row in rows.items()}
        table.costs = {network: row["cost"] / usual for network, row in rows.items()}
    return table


def widths() -> Table:
    """Five layers of eight widths, shaped like NATS-Bench's size space: 32,768 made-up networks.

    Width pays less and less, a narrow layer holds the next one back, and short trainings favour wide ones.
    """
    rng, choices = Random(0), [str(8 * n) for n in range(1, 9)]
    peaks, weights = ([rng.uniform(*span) for _ in range(5)] for span in ((1.2, 2.4), (0.3, 1)))
    table = Table(_grammar(5, choices), {}, [choices] * 5)
    for network in product(choices, repeat=5):
        logs = [math.log(int(width) / 8) for width in network]
        worth = -sum(w * (x - peak) ** 2 for w, x, peak in zip(weights, logs, peaks, strict=True))
        worth -= 0.3 * sum(max(0, after - before) ** 2 for before, after in pairwise(logs))
        table.accuracies[network] = [worth + rng.gauss(0, 0.04) for _ in range(3)]
        table.short[network] = worth + 0.1 * sum(logs) + rng.gauss(0, 0.15)
        table.costs[network] = 0.5 + sum(int(a) * int(b) for a, b in pairwise(network)) / 10_000
    return table


def stages() -> Table:
    """Two stages of one to three blocks, each stage with a width, and an optimiser: 225,792 networks.

    A block's worth depends on its place and the block before it, and each stage has a best width and depth.
    """
    blocks, widths, optimisers = (
        ["plain", "wide", "split", "gated"],
        ["16", "32", "64", "128"],
        ["sgd", "adam"],
    )
    grammar = (
        "<network> ::= <stage> <stage> <optimiser>\n<stage> ::= <width> <blocks>\n"
        "<blocks> ::= <block> | <block> <block> | <block> <block> <block>\n"
        f"<block> ::= {' | '.join(blocks)}\n<width> ::= {' | '.join(widths)}\n"
        f"<optimiser> ::= {' | '.join(optimisers)}"
    )
    rng = Random(0)

    def stage() -> dict[Tokens, float]:
        width, depth = rng.uniform(0, 3), rng.uniform(1, 3)
        placed = {key: rng.gauss(0, 0.6) for key in product(range(3), blocks)}
        paired = {key: rng.gauss(0, 0.4) for key in product(blocks, blocks)}
        return {
            (widths[w], *body): sum(placed[key] for key in enumerate(body))
            + sum(paired[key] for key in pairwise(body))
            - 0.4 * (w - width) ** 2
            - 0.4 * (n - depth) ** 2
            for w, n in product(range(4), (1, 2, 3))
            for body in product(blocks, repeat=n)
        }

    accuracies = {
        (*first, *second, optimiser): [a + b + 0.5 * bonus + rng.gauss(0, 0.2) for _ in range(3)]
        for (first, a), (second, b) in product(stage().items(), stage().items())
        for bonus, optimiser in enumerate(optimisers)
    }

    def tokens(vector: list[str]) -> Tokens:
        first, second = ((vector[i + 1], *vector[i + 2 : i + 2 + int(vector[i])]) for i in (0, 5))
        return *first, *second, vector[10]

    return Table(grammar, accuracies, [["1", "2", "3"], widths, *[blocks] * 3] * 2 + [optimisers], tokens)


MADE_UP = {"stages": stages, "widths": widths}
