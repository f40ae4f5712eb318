"""Files that are whole or absent, whenever the process dies."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gecnn.errors import GecnnError

PARTIAL = ".partial"
ABANDONED_SECONDS = 3600  # a temporary file that has not changed for so long has no writer
STALE_PAUSES = (0, 0.1, 0.5, 2)  # seconds before each further attempt to read


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with atomic_file(path) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Write under a temporary name, flush to the disk, then rename."""
    partial = partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_partials(path.parent, re.escape(path.name), ABANDONED_SECONDS)
        try:
            with partial.open("xb") as file:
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


def partial_path(path: Path) -> Path:
    """A temporary name beside `path` that no other writer has, on any node."""
    return path.with_name(f"{path.name}.{os.urandom(6).hex()}{PARTIAL}")


def remove_partials(folder: Path, names: str, idle_seconds: float = 0) -> None:
    """Delete what killed writers left of the files whose names match the regular expression.

    Without `idle_seconds`, the caller must hold the lock that keeps their other writers out.
    """
    pattern = re.compile(rf"({names})(\.[0-9a-f]{{12}})?{re.escape(PARTIAL)}")
    for left in folder.glob(f"*{PARTIAL}"):
        with suppress(OSError):  # it may be gone already, or belong to another user
            recent = idle_seconds and time.time() - left.stat().st_mtime < idle_seconds
            if pattern.fullmatch(left.name) and not recent:
                (shutil.rmtree if left.is_dir() else os.unlink)(left)


def retry_if_stale(read: Callable[[], bytes]) -> bytes:
    """On NFS, a read fails with ESTALE if another node replaces the file. Opening it again succeeds."""
    for pause in STALE_PAUSES:
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return read()


def unwritable(path: Path, error: OSError) -> GecnnError:
    return GecnnError(
        f"cannot write {path}: {error.strerror}. Make room or fix the folder, then run the command again"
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
    write_atomically(folder / name, content)
    return name


def fetch(folder: Path, name: str) -> bytes | None:
    """What `store` wrote, or None if that is missing or damaged. A read error proves neither."""
    try:
        content = retry_if_stale((folder / name).read_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise GecnnError(
            f"cannot read {folder / name}: {error.strerror}. Run the command again once it can be read, "
            "or delete that file to have its training done again"
        ) from error
    return content if hashlib.sha256(content).hexdigest() in name else None
