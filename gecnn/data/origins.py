"""Where each split came from."""

from collections.abc import Mapping
from typing import NamedTuple

from gecnn.data.names import SPLITS


class Origin(NamedTuple):
    given: bool  # by the data set; otherwise the split was taken out of the training images
    source: str  # such as "the folder val", or "" if the data set has no splits

    def __str__(self) -> str:
        return f"{'given by' if self.given else 'drawn from'} {self.source or 'the whole data set'}"


def describe_origins(origins: Mapping[str, Origin]) -> str:
    """Such as "validation is drawn from the folder train; test is given by the folder val; train is ..."."""
    train, *others = (origins[name] for name in SPLITS)
    rest = str(train) if all(origin.given for origin in others) else "the rest"
    return f"validation is {others[0]}; test is {others[1]}; train is {rest}"
