"""Picks, from networks that are known to be good, those with which a new search can start."""

import tomllib
from pathlib import Path

from gecnn.errors import InputError
from gecnn.records import Outcome
from gecnn.search.space import NetworkSpace
from gecnn.search.start import start_genomes

MOST = 5


def known_starts(space: NetworkSpace) -> list[str]:
    """Of each family that the grammar can derive, the largest member within the limits."""
    families = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["family"]
    starts: list[str] = []
    for family in families:
        for size in family["sizes"]:
            member = space.check((family["network"].format(*size),))
            if member.outcome is Outcome.OK and member.text not in starts and _derives(space, member.text):
                starts.append(member.text)
                break
    return starts[:MOST]


def _derives(space: NetworkSpace, text: str) -> bool:
    try:
        return bool(start_genomes(space, (text,)))
    except InputError:
        return False
