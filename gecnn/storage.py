"""Files that are whole or absent, whenever the process dies."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gecnn.errors import GecnnError

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes | memoryview, writer: str = "") -> None:
    with atomic_file(path, writer) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path, writer: str = "") -> Iterator[BinaryIO]:
    """Write, flush to the disk, then rename. Writers that no lock keeps apart give a name each."""
    partial = path.with_name(f"{path.name}{writer}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some network file systems cannot flush a folder
                raise
        finally:
            os.close(folder)
    except OSError as error:
        raise unwritable(path, error) from error


def unwritable(path: Path, error: OSError) -> GecnnError:
    return GecnnError(
        f"cannot write {path}: {error.strerror}. Make room or mend the folder, then run the command again"
    )


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def store(folder: Path, kind: str, content: bytes) -> str:
    """Write tensors under a name that holds their SHA-256, so that no write replaces other content."""
    name = f"{kind}-{hashlib.sha256(content).hexdigest()}.safetensors"
    write_atomically(folder / name, content, f".{os.urandom(4).hex()}")
    return name


def fetch(folder: Path, name: str) -> bytes | None:
    """What `store` wrote, or None if that is missing, unreadable or damaged."""
    try:
        content = (folder / name).read_bytes()
    except OSError:
        return None
    return content if hashlib.sha256(content).hexdigest() in name else None
