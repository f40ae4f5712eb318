"""Expected errors: each reaches the user as one message and an exit status."""

import difflib
from collections.abc import Iterable
from pathlib import Path

MAX_ERRORS = 20  # in one message


class GecnnError(Exception):
    """The work could not be done, for a cause that the message names."""

    status = 1


class InputError(GecnnError):
    """Something that the user gave cannot be used."""

    status = 2


class Interrupted(GecnnError):
    """A signal stopped the work, and the same command continues it."""

    status = 75  # EX_TEMPFAIL


def brief(text: str, length: int = 120) -> str:
    """A user's text, at a length that a message can hold."""
    return text if len(text) <= length else f"{text[: length - 3]}..."


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known name of which the word is a plausible misspelling or the start, if there is one."""
    word, names = brief(word.casefold()), {brief(name.casefold()): name for name in known}
    # The lower cutoff allows one wrong letter in a word of three.
    matches = difflib.get_close_matches(word, names, n=1, cutoff=0.7 if len(word) > 3 else 0.65)
    if not matches and len(word) > 2:
        matches = sorted(name for name in names if name.startswith(word))
    return names[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to a misspelt one, or nothing."""
    return f"; did you mean {name}?" if (name := nearest(word, known)) else ""


def read_text(path: Path, limit: int = 1_000_000) -> str:
    """The text of a user's file of at most `limit` characters."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    if len(text) > limit:
        raise InputError(f"{path} is longer than the limit of {limit:,} characters")
    return text
