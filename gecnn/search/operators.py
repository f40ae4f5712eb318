"""Mutation and crossover of derivation trees. Each gives a child's genome, or None if it does not apply.

A mutation's function name is recorded in the history.
"""

from collections.abc import Callable
from random import Random

from gecnn.grammar.growing import Grower
from gecnn.grammar.mapping import Genome
from gecnn.grammar.trees import Tree

Mutation = Callable[[Grower, Tree, Random], Genome | None]

STEPS_IN_RANGE = 8  # a value moves by at most an eighth of its rule's values, and by at least one


def value(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Moves one of a list of numbers to a neighbour."""
    if not (nodes := [node for node, rule in enumerate(tree.rules) if grower.orders[rule]]):
        return None
    node = rng.choice(nodes)
    order, rank = grower.orders[tree.rules[node]], grower.ranks[tree.rules[node]][tree.genome[node]]
    step = rng.randint(1, max(1, len(order) // STEPS_IN_RANGE))
    return tree.replace_subtree(
        node, (order[rng.choice([r for r in (rank - step, rank + step) if 0 <= r < len(order)])],)
    )


def switch(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Takes any other alternative at one node, and keeps what still fits below it."""
    if not (nodes := [node for node, rule in enumerate(tree.rules) if len(grower.children[rule]) > 1]):
        return None
    node = rng.choice(nodes)
    alternatives = grower.children[tree.rules[node]]
    choice = (tree.genome[node] + rng.randrange(1, len(alternatives))) % len(alternatives)
    reusable: dict[int, list[Genome]] = {}
    for descendant in tree.descendants(node):
        reusable.setdefault(tree.rules[descendant], []).append(tree.subtree(descendant))
    return tree.replace_subtree(
        node, sum((grower.grow(c, 0, rng, reusable) for c in alternatives[choice]), (choice,))
    )


def subtree(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Grows one subtree anew."""
    if not (nodes := [node for node in tree.descendants(0) if tree.descendants(node)]):
        return None
    node = rng.choice(nodes)
    return tree.replace_subtree(node, grower.grow(tree.rules[node], rng.randint(0, 2), rng))


def insertion(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Puts one more step of a recursion above a node."""
    if not (nodes := [node for node, rule in enumerate(tree.rules) if grower.recursive[rule]]):
        return None
    node = rng.choice(nodes)
    rule = tree.rules[node]
    step = grower.tree(grower.grow(rule, 1, rng), rule)
    if not step or not (
        slots := [descendant for descendant in step.descendants(0) if step.rules[descendant] == rule]
    ):
        return None
    return tree.replace_subtree(node, step.replace_subtree(rng.choice(slots), tree.subtree(node)))


def removal(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Leaves one step of a recursion out."""
    if not (steps := tree.recursion_steps()):
        return None
    outer, inner = rng.choice(steps)
    return tree.replace_subtree(outer, tree.subtree(inner))


def duplication(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Takes one step of a recursion twice. Under <a> ::= <a> <a>, a node can also pair with itself."""
    self_pairs = [
        (node, node)
        for node, r in enumerate(tree.rules)
        if grower.recursive[r] and (r, r) in grower.children[r]
    ]
    if not (steps := tree.recursion_steps() + self_pairs):
        return None
    outer, inner = rng.choice(steps)
    if outer != inner:
        return tree.replace_subtree(inner, tree.subtree(outer))
    rule = tree.rules[outer]
    return tree.replace_subtree(outer, (grower.children[rule].index((rule, rule)), *tree.subtree(outer) * 2))


def spread(grower: Grower, tree: Tree, rng: Random) -> Genome | None:
    """Copies a subtree over another of its rule: what suits one layer often suits the rest."""
    return crossover(tree, tree, rng)


def crossover(tree: Tree, donor: Tree, rng: Random) -> Genome | None:
    """Replaces a subtree with a different one of the same rule from the donor."""
    for node in rng.sample(tree.descendants(0), len(tree.genome) - 1):
        rule, own = tree.rules[node], tree.subtree(node)
        if donor_nodes := [n for n, r in enumerate(donor.rules) if r == rule and donor.subtree(n) != own]:
            return tree.replace_subtree(node, donor.subtree(rng.choice(donor_nodes)))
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
    """The name and the child of a random mutation among those that apply to the tree."""
    for _ in MUTATIONS:
        mutation = rng.choice(MUTATIONS)
        if genome := mutation(grower, tree, rng):
            return mutation.__name__, genome
    return "copy", tree.genome
