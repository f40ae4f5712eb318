"""Where prepared files are kept, and the lock under which each is made once."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gecnn.errors import InputError
from gecnn.locking import file_lock
from gecnn.storage import is_writable, remove_partials

REVISION = 5  # raise it when the same source files would give a different prepared file


@dataclass(frozen=True)
class Places:
    data_dir: Path
    spare_dir: Path

    @property
    def prepared(self) -> Path:
        return self.data_dir / "prepared"

    def outside(self, images: Path | None) -> list[Path]:
        """The folders for a prepared file, with the user's cache in place of any that is among the images."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "gecnn"
        return [
            cache if images and folder.resolve().is_relative_to(images.resolve()) else folder
            for folder in (self.prepared, self.spare_dir)
        ]


def cached(name: str, stamp: object, folders: Sequence[Path], write: Callable[[Path], None]) -> Path:
    """The file for this stamp, in the first folder that has it or can take it."""
    digest = hashlib.sha256(repr((REVISION, stamp)).encode()).hexdigest()
    filename = f"{name}-{digest[:16]}.safetensors"

    def has_file(folder: Path) -> bool:
        return os.access(folder / filename, os.R_OK)

    folder = next((place for place in folders if has_file(place) or is_writable(place)), None)
    if folder is None:
        tried = " or ".join(map(str, dict.fromkeys(folders)))
        raise InputError(f"the prepared file cannot be written to {tried}; choose another --data-dir")
    if not has_file(folder):
        with data_lock(folder, name, rf"{re.escape(name)}-[0-9a-f]{{16}}\.safetensors"):
            if not has_file(folder):
                write(folder / filename)
    return folder / filename


@contextmanager
def data_lock(folder: Path, name: str, written: str) -> Iterator[None]:
    """Wait for whoever is writing this data set, then delete killed jobs' temporary files for `written`.

    The lock only saves work, since each file appears whole. Where it cannot be taken, the work goes on.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(file_lock(folder / f"{name}.lock"))
            remove_partials(folder, written)
        yield
