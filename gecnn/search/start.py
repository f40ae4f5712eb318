"""Turns the networks that a user already has into genomes of the grammar."""

from typing import NamedTuple

from gecnn.errors import InputError
from gecnn.grammar.mapping import Genome, parse_genome, parse_tokens
from gecnn.grammar.reverse_mapping import find_genome
from gecnn.grammar.rules import Grammar
from gecnn.network.assembly import stated_settings
from gecnn.network.layers import LAYER_SPECS, Layer
from gecnn.network.reading import (
    LAYER_KEY,
    NAMES,
    WORD,
    MissingValue,
    read_arguments,
    read_layers,
    starts_layer,
)
from gecnn.network.training_settings import AUTO, TRAINING
from gecnn.records import Outcome
from gecnn.search.space import NetworkSpace, Phenotype, Space, TokenSpace, express


class Reading(NamedTuple):
    layers: int = 0  # that are complete
    words: tuple[str, ...] = ()  # of the one after them
    settings: frozenset[str] = frozenset()  # the names of those that earlier Training words have given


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
    if isinstance(space, NetworkSpace):
        return _LayerReader(_valid(space.check((entry,))).layers, space.fixed).genome(space.grammar)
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

    def __init__(self, layers: tuple[Layer, ...], fixed: tuple[str, ...]) -> None:
        self.settings, self.fixed, self.furthest = stated_settings(layers), fixed, 0
        self.layers = layers[: len(layers) - bool(self.settings)]
        self.output = max(place for place, layer in enumerate(layers) if layer.kind == "Dense")

    def genome(self, grammar: Grammar) -> Genome:
        if genome := find_genome(grammar, Reading(), self.step, self.ends):
            return genome
        cause = "it has these layers, but not with these training settings"
        if self.furthest < len(self.layers):
            cause = f"it gets no further than layer {self.furthest + 1}, {self.layers[self.furthest].text}"
        raise InputError(f"the grammar {grammar.source} cannot derive it; {cause}")

    def step(self, reading: Reading, token: str) -> Reading | None:
        for word in WORD.findall(token.casefold()):
            if reading.words and starts_layer(word, reading.words):
                if not (closed := self._close(reading)):
                    return None
                reading = closed
            if word != LAYER_KEY:
                place, words = reading.layers, (*reading.words, word)
                if NAMES.get(words[0]) is LAYER_SPECS[TRAINING]:
                    if self._settings_in(words) is None:
                        return None
                elif place == len(self.layers) or not self._may_follow(place, reading.words, word):
                    return None
                reading = reading._replace(words=words)
        return reading

    def ends(self, reading: Reading) -> bool:
        return self._close(reading) == Reading(len(self.layers), (), frozenset(self.settings))

    def _close(self, reading: Reading) -> Reading | None:
        """After the last word of a layer, or of some settings."""
        place, words, settings = reading
        if words and NAMES[words[0]] is LAYER_SPECS[TRAINING]:
            return Reading(place, (), settings | (self._settings_in(words) or set()))
        return Reading(place + 1, (), settings) if words and self._spells(place, words) else None

    def _settings_in(self, words: tuple[str, ...]) -> set[str] | None:
        """The names of those that the words give, or None if any has another value than is wanted."""
        try:
            values = read_arguments(*words)
        except MissingValue:
            values = read_arguments(*words[:-1])
        except InputError:
            return None
        values = {name: value for name, value in values.items() if name not in self.fixed}
        fit = all(value == self.settings.get(name, AUTO) for name, value in values.items())
        return values.keys() & self.settings if fit else None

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
