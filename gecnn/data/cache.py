"""Where prepared files are kept, and the lock under which each is made once."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gecnn.errors import InputError
from gecnn.storage import is_writable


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
    filename = f"{name}-{hashlib.sha256(repr(stamp).encode()).hexdigest()[:16]}.safetensors"
    folder = next((place for place in folders if (place / filename).exists() or is_writable(place)), None)
    if folder is None:
        tried = " or ".join(map(str, dict.fromkeys(folders)))
        raise InputError(f"the prepared file cannot be written to {tried}; choose another --data-dir")
    if not (folder / filename).exists():
        with FileLock(folder / f"{name}.lock", fallback_to_soft=False):
            if not (folder / filename).exists():
                write(folder / filename)
    return folder / filename
