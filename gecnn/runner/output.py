"""Standard output, which may be a closed pipe or a full disk."""

import os
import sys


def log(text: str) -> None:
    """Print a line. A log that nobody reads any more, or that has filled its disk, ends no work."""
    try:
        print(text, flush=True)
    except OSError:
        discard_output()


def discard_output() -> None:
    """From here on. Python would otherwise try the failed write again as it exits, and change the status."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
