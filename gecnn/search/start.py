"""Turns the networks that a user already has into genomes of the grammar."""

from gecnn.errors import InputError
from gecnn.grammar.mapping import Genome, parse_genome, parse_tokens
from gecnn.grammar.reverse_mapping import find_genome
from gecnn.grammar.rules import Grammar
from gecnn.network.layers import LAYER_SPECS, Layer
from gecnn.network.reading import LAYER_KEY, NAMES, WORD, read_layers, starts_layer
from gecnn.records import Outcome
from gecnn.search.space import Phenotype, Space, TokenSpace, express

Reading = tuple[int, tuple[str, ...]]  # the layers complete, and the words of the one after them


def start_genomes(space: Space, entries: tuple[str, ...]) -> list[Genome]:
    """One genome for each distinct network, in the order given."""
    genomes: dict[str, Genome] = {}
    for number, entry in enumerate(entries, 1):
        try:
            genome = _genome(space, entry)
            genomes.setdefault(_valid(express(space, genome)).text, genome)
        except InputError as error:
            raise InputError(f"search.start, entry {number} ({entry[:200]!r}): {error}") from None
    return list(genomes.values())


def _genome(space: Space, entry: str) -> Genome:
    # Where tokens are numbers too, they come first, and brackets mark a genome.
    is_tokens = isinstance(space, TokenSpace)
    begins_with_token = is_tokens and entry.strip().partition(" ")[0] in space.grammar.lines
    if any(map(str.isdigit, entry)) and not any(map(str.isalpha, entry)) and not begins_with_token:
        return parse_genome(entry)
    if not is_tokens:
        return _LayerReader(_valid(space.check((entry,))).layers).genome(space.grammar)
    if genome := _from_tokens(space.grammar, entry):
        return genome
    raise InputError(f"the grammar {space.grammar.source} cannot derive these tokens")


def _valid(phenotype: Phenotype) -> Phenotype:
    if phenotype.outcome is not Outcome.OK:
        raise InputError(phenotype.reason)
    return phenotype


def _from_tokens(grammar: Grammar, text: str) -> Genome | None:
    try:
        tokens = parse_tokens(text)
    except ValueError as error:
        raise InputError(str(error).lower()) from None
    return find_genome(
        grammar,
        0,
        lambda read, token: read + 1 if tokens[read : read + 1] == (token,) else None,
        lambda read: read == len(tokens),
    )


class _LayerReader:
    """Follows a derivation's words for as long as they can still spell the given layers."""

    def __init__(self, layers: tuple[Layer, ...]) -> None:
        self.layers, self.furthest = layers, 0
        self.output = max(place for place, layer in enumerate(layers) if layer.kind == "Dense")

    def genome(self, grammar: Grammar) -> Genome:
        start: Reading = 0, ()
        if genome := find_genome(grammar, start, self.step, self.ends):
            return genome
        place = min(self.furthest, len(self.layers) - 1)
        raise InputError(
            f"the grammar {grammar.source} cannot derive it; it gets no further than layer {place + 1}, "
            f"{self.layers[place].text}"
        )

    def step(self, reading: Reading, token: str) -> Reading | None:
        place, words = reading
        for word in WORD.findall(token.casefold()):
            if words and starts_layer(word, words):
                if not self._spells(place, words):
                    return None
                place, words = place + 1, ()
            if word != LAYER_KEY:
                if place == len(self.layers) or not self._may_follow(place, words, word):
                    return None
                words += (word,)
        return place, words

    def ends(self, reading: Reading) -> bool:
        return reading[0] == len(self.layers) - 1 and self._spells(*reading)

    def _fits(self, place: int, name: str, value: object) -> bool:
        free = place == self.output and name in ("units", "activation")
        return value is not None if free else value == self.layers[place].values[name]

    def _may_follow(self, place: int, words: tuple[str, ...], word: str) -> bool:
        kind = LAYER_SPECS[self.layers[place].kind]
        if not words:
            return NAMES.get(word) is kind
        return len(words) <= 2 * len(kind.arguments) and any(
            word in (argument.name, *argument.aliases)
            or self._fits(place, argument.name, argument.parse(word))
            for argument in kind.arguments
        )

    def _spells(self, place: int, words: tuple[str, ...]) -> bool:
        try:
            layers = read_layers(words)
        except InputError:
            return False
        if spells := bool(layers) and all(self._fits(place, *item) for item in layers[0].values.items()):
            self.furthest = max(self.furthest, place + 1)
        return spells
