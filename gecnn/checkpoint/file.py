"""The checkpoint on disk: written whole under a lock, with a checksum and a spare copy."""

import gc
import hashlib
import io
import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import h5py

from gecnn.checkpoint.layout import FORMAT, read_record, write_record
from gecnn.errors import InputError
from gecnn.locking import file_lock
from gecnn.records import Record
from gecnn.storage import is_writable, remove_partials, retry_if_stale, write_atomically

USER_BLOCK = 512  # HDF5 ignores these first bytes
MAGIC = b"gecnn checkpoint\n"
LOCK_SECONDS = 2  # for a job that was just killed to be gone


def backup_path(path: Path) -> Path:
    return path.with_name(path.name + ".bak")


def files_folder(path: Path) -> Path:
    """Where the weights and the states of unfinished trainings are."""
    return path.with_name(path.name + ".files")


def _checksum_block(body: bytes | memoryview) -> bytes:
    return (MAGIC + f"sha256 {hashlib.sha256(body).hexdigest()}\n".encode()).ljust(USER_BLOCK, b"\0")


def is_checkpoint(path: Path) -> bool:
    with suppress(OSError, ValueError, RuntimeError):
        if path.expanduser().is_file():
            with path.expanduser().open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def save(path: Path, record: Record) -> None:
    buffer = io.BytesIO()  # HDF5 can crash on a write error, so it never meets the disk
    with h5py.File(buffer, "w", userblock_size=USER_BLOCK) as file:
        write_record(file, record)
    content = buffer.getbuffer()
    content[:USER_BLOCK] = _checksum_block(content[USER_BLOCK:])
    write_atomically(path, content)
    write_atomically(backup_path(path), content)


def load(path: Path) -> Record:
    """Safe while a search runs, since the file is only ever replaced whole."""
    path = path.expanduser()
    try:
        content = retry_if_stale(lambda: _verified(path))
    except FileNotFoundError:
        raise InputError(f"there is no checkpoint at {path}; `gecnn evolve` starts one") from None
    except OSError as error:
        raise InputError(f"cannot read the checkpoint {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} {error}. {_remedy(path)}") from None
    with h5py.File(io.BytesIO(content), "r") as file:
        if (version := file.attrs["format_version"]) > FORMAT:
            raise InputError(
                f"{path} has the newer format {version} ({file.attrs['written_by']}), and this gecnn reads "
                f"formats up to {FORMAT}; upgrade gecnn"
            )
        with _without_garbage_collection():
            return read_record(file)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Going over the growing lists again and again would take a third of a large record's reading."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _verified(path: Path) -> bytes:
    """Checked before HDF5 parses anything."""
    with path.open("rb") as file:
        head = file.read(USER_BLOCK)
        if not MAGIC.startswith(head[: len(MAGIC)]):
            raise ValueError("is not a gecnn checkpoint, or its start is damaged")
        body = file.read()
    if head != _checksum_block(body):
        raise ValueError("is damaged, truncated or edited: its checksum does not match")
    return head + body


def _remedy(path: Path) -> str:
    try:
        retry_if_stale(lambda: _verified(backup_path(path)))
    except (OSError, ValueError):
        return "It has no good spare copy; name another file, or move this one away to start again"
    return f"To go on from the last good copy: {shlex.join(['cp', str(backup_path(path)), str(path)])}"


@contextmanager
def lock_checkpoint(path: Path) -> Iterator[None]:
    """Be the only job that writes this checkpoint. The kernel frees the lock however the job ends."""
    if not is_writable(path.parent):
        raise InputError(f"cannot write in {path.parent}; choose another folder with --checkpoint")
    lock = path.with_name(path.name + ".lock")
    with ExitStack() as stack:
        try:
            if path.is_dir():
                raise InputError(
                    f"the checkpoint {path} is a folder; name a file, as in {path}/checkpoint.h5"
                )
            stack.enter_context(file_lock(lock, LOCK_SECONDS))
        except TimeoutError:
            raise InputError(
                f"another job is using {path}; wait for it or choose another --checkpoint. If this is one "
                "MPI job, its ranks cannot see each other, and `gecnn doctor` under the same launcher "
                "says why"
            ) from None
        except OSError as error:
            raise InputError(
                f"cannot lock {lock}: {error}; choose another folder with --checkpoint"
            ) from error
        for written in path, backup_path(path):
            remove_partials(path.parent, re.escape(written.name))
        yield
