"""Evolve convolutional networks from a BNF grammar. docs/python.md describes `evolve` and `load`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gecnn.errors import GecnnError, InputError, Interrupted

if TYPE_CHECKING:
    from gecnn.api import evolve, load

__version__ = "0.3.0"
__all__ = ["GecnnError", "InputError", "Interrupted", "evolve", "load"]


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that the short commands start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'gecnn' has no attribute {name!r}")
    return getattr(import_module("gecnn.api"), name)
