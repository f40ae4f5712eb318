"""Changes to a derivation tree. Each gives a child's genome, or None if the tree has no place for it."""

from collections.abc import Callable
from random import Random

from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import Genome
from gecnn.grammar.trees import Tree

Mutation = Callable[[Grower, Tree, Random], Genome | None]

STEPS_IN_RANGE = 8  # a step through ordered values spans at most this part of them, or one value


def value(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Moves one of a list of numbers to a neighbour."""
    if not (nodes := [node for node, rule in enumerate(tree.rules) if grower.orders[rule]]):
        return None
    node = rng.choice(nodes)
    order, rank = grower.orders[tree.rules[node]], grower.ranks[tree.rules[node]][tree.genome[node]]
    step = rng.randint(1, max(1, len(order) // STEPS_IN_RANGE))
    return tree.graft(
        node, (order[rng.choice([r for r in (rank - step, rank + step) if 0 <= r < len(order)])],)
    )


def switch(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Takes any other alternative at one node, and keeps what still fits below it."""
    if not (nodes := [node for node, rule in enumerate(tree.rules) if len(grower.children[rule]) > 1]):
        return None
    node = rng.choice(nodes)
    alternatives = grower.children[tree.rules[node]]
    choice = (tree.genome[node] + rng.randrange(1, len(alternatives))) % len(alternatives)
    spare: dict[int, list[Genome]] = {}
    for lower in tree.below(node):
        spare.setdefault(tree.rules[lower], []).append(tree.subtree(lower))
    return tree.graft(node, sum((grower.grow(c, 0, rng, spare) for c in alternatives[choice]), (choice,)))


def subtree(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Grows one subtree anew."""
    if not (nodes := [node for node in tree.below(0) if tree.below(node)]):
        return None
    node = rng.choice(nodes)
    return tree.graft(node, grower.grow(tree.rules[node], rng.randint(0, 2), rng))


def insertion(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Puts one more step of a recursion above a node."""
    if not (nodes := [node for node, rule in enumerate(tree.rules) if grower.recursive[rule]]):
        return None
    node = rng.choice(nodes)
    rule = tree.rules[node]
    step = grower.tree(grower.grow(rule, 1, rng), rule)
    if not step or not (holes := [lower for lower in step.below(0) if step.rules[lower] == rule]):
        return None
    return tree.graft(node, step.graft(rng.choice(holes), tree.subtree(node)))


def removal(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Leaves one step of a recursion out."""
    if not (steps := tree.nested()):
        return None
    outer, inner = rng.choice(steps)
    return tree.graft(outer, tree.subtree(inner))


def duplication(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Takes one step of a recursion twice. Under <a> ::= <a> <a>, a node can also pair with itself."""
    lone = [
        (node, node)
        for node, r in enumerate(tree.rules)
        if grower.recursive[r] and (r, r) in grower.children[r]
    ]
    if not (steps := tree.nested() + lone):
        return None
    outer, inner = rng.choice(steps)
    if outer != inner:
        return tree.graft(inner, tree.subtree(outer))
    rule = tree.rules[outer]
    return tree.graft(outer, (grower.children[rule].index((rule, rule)), *tree.subtree(outer) * 2))


def spread(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Copies a subtree over another of its rule: what suits one layer often suits the rest."""
    return crossover(tree, tree, rng)


def crossover(tree: Tree, donor: Tree, rng: Random) -> Genome | None:
    """Replaces a subtree with a different one of the same rule from the donor."""
    for node in rng.sample(tree.below(0), len(tree.genome) - 1):
        rule, own = tree.rules[node], tree.subtree(node)
        if gifts := [n for n, r in enumerate(donor.rules) if r == rule and donor.subtree(n) != own]:
            return tree.graft(node, donor.subtree(rng.choice(gifts)))
    return None


# Each mutation as often as its weight.
MUTATIONS: tuple[Mutation, ...] = (
    *[value] * 2,
    *[switch] * 4,
    *[spread] * 2,
    subtree,
    insertion,
    removal,
    duplication,
)


def mutate(grower: Grower, tree: Tree, rng: Random) -> tuple[str, Genome]:
    """The name and the child of a random mutation among those that the tree has a place for."""
    for _ in MUTATIONS:
        mutation = rng.choice(MUTATIONS)
        if genome := mutation(grower, tree, rng):
            return mutation.__name__, genome
    return "copy", tree.genome
