"""Finds a file by its path or, for those that ship with gecnn, by its bare name."""

import os
from pathlib import Path

from gecnn.errors import InputError, suggest

PACKAGE = Path(__file__).parent


def shipped_files(pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(PACKAGE.glob(pattern))}


def locate(kind: str, name: str, pattern: str) -> Path:
    """The package's file of that name among those that match `pattern`, or else the path `name`."""
    shipped = shipped_files(pattern)
    path = shipped.get(name.casefold(), Path(name).expanduser())
    if not os.path.exists(path):  # noqa: PTH110, since Path.exists raises for a name that is too long
        raise InputError(
            f"the {kind} {name!r} is neither a file nor one of {', '.join(shipped)}{suggest(name, shipped)}"
        )
    return path
