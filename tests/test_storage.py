"""Locks, temporary files and reads, as they must behave on a cluster's shared file system."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from gecnn import storage
from gecnn.checkpoint import file
from gecnn.data.cache import cached
from gecnn.errors import GecnnError, InputError
from tests.conftest import require

STORED = Path(__file__).with_name("stored") / "format-2.h5"
# On GPFS, no other node sees a job's flock.
ON_ANOTHER_NODE = """
import fcntl, pathlib, sys
from gecnn.checkpoint import file
from gecnn.storage import atomic_file

fcntl.flock, file.LOCK_SECONDS, path = lambda *_: None, 0, pathlib.Path(sys.argv[1])
with file.lock_checkpoint(path), atomic_file(path), atomic_file(file.backup_path(path)):
    print("writing", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "LOCK_SECONDS", 0.1)
    return tmp_path / "checkpoint.h5"


def job_on_another_node(checkpoint):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", ON_ANOTHER_NODE, checkpoint], text=True, **pipes)


def is_free(checkpoint):
    try:
        with file.lock_checkpoint(checkpoint):
            return True
    except InputError as error:
        assert "another job is using" in str(error)
        return False


def partials(folder):
    return sorted(folder.glob("*.partial"))


def leave_partial(path):
    """The temporary file of a writer that was killed."""
    with pytest.raises(KeyboardInterrupt), storage.atomic_file(path) as writing:
        raise KeyboardInterrupt
    (left := Path(writing.name)).touch()
    return left


def test_a_job_on_another_node_holds_the_checkpoint_until_it_is_killed(checkpoint):
    with job_on_another_node(checkpoint) as job:
        assert job.stdout.readline() == "writing\n"
        assert not is_free(checkpoint) and len(partials(checkpoint.parent)) == 2
        job.kill()
    assert is_free(checkpoint) and not partials(checkpoint.parent)


def test_a_second_thread_is_refused_and_leaves_the_lock_held(checkpoint):
    with file.lock_checkpoint(checkpoint), ThreadPoolExecutor() as pool:
        assert not pool.submit(is_free, checkpoint).result()
        assert "another job is using" in job_on_another_node(checkpoint).communicate("")[1]
    assert is_free(checkpoint)


def test_a_job_of_version_0_2_and_a_newer_one_exclude_each_other(checkpoint):
    with Path(f"{checkpoint}.lock").open("w") as lock:
        with file.lock_checkpoint(checkpoint), pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert not is_free(checkpoint)


def test_a_claim_leaves_the_temporary_file_of_a_checkpoint_with_a_longer_name(checkpoint):
    other = leave_partial(checkpoint.with_name("checkpoint.h5.2"))
    assert is_free(checkpoint) and other.exists()


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with storage.atomic_file(path := tmp_path / "report.html") as first:
        first.write(b"first")
        storage.write_atomically(path, b"the second")
        assert path.read_bytes() == b"the second"
    assert path.read_bytes() == b"first"


def test_a_writer_without_a_lock_deletes_only_its_files_abandoned_leftovers(tmp_path):
    old, recent, other = (leave_partial(tmp_path / name) for name in ("model", "model", "notes"))
    for left in old, other:
        os.utime(left, (yesterday := time.time() - 86_400, yesterday))
    storage.write_atomically(tmp_path / "model", b"")
    assert partials(tmp_path) == [recent, other]


def prepare(folder, stamp=0, write=Path.touch):
    return cached("mnist", stamp, [folder], write)


def test_preparing_deletes_what_a_killed_preparation_left(tmp_path):
    leave_partial(prepare(tmp_path, stamp="other settings"))
    prepare(tmp_path)
    assert not partials(tmp_path)


def test_jobs_that_start_together_prepare_once(tmp_path):
    writers = []

    def write(path):
        writers.append(threading.current_thread())
        time.sleep(0.2)
        path.touch()

    with ThreadPoolExecutor(4) as pool:
        [path] = set(pool.map(lambda _: prepare(tmp_path, write=write), range(4)))
    assert path.exists() and len(writers) == 1


def test_data_is_prepared_on_a_file_system_without_locks(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", no_locks)
    assert prepare(tmp_path).exists()


@pytest.fixture
def shared_folder(tmp_path, monkeypatch):
    """A folder that all may write. It is the working folder, since other users cannot reach its parents."""
    require(os.geteuid() == 0, "root, to act as a second user")
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    return Path()


@contextmanager
def as_a_colleague():
    os.setresuid(65534, 65534, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


def test_a_colleagues_lock_files_keep_nobody_from_preparing_data(shared_folder):
    prepare(shared_folder, stamp="other settings")
    for lock in shared_folder.glob("*.lock*"):
        lock.chmod(0o644)
    with as_a_colleague():
        assert prepare(shared_folder).exists()


def test_a_colleagues_unreadable_prepared_file_is_made_again(shared_folder):
    prepare(shared_folder).chmod(0o600)
    with as_a_colleague():
        path = prepare(shared_folder, write=lambda path: storage.write_atomically(path, b"images"))
        assert path.read_bytes() == b"images"


def test_a_colleague_can_take_over_a_checkpoint_once_it_is_free(shared_folder, checkpoint):
    checkpoint = shared_folder / checkpoint.name
    Path(f"{checkpoint}.lock").touch(0o644)
    with file.lock_checkpoint(checkpoint), as_a_colleague():
        assert not is_free(checkpoint)
    with as_a_colleague():
        assert is_free(checkpoint)


def fail_reads(monkeypatch, number, times):
    real, errors = Path.open, [OSError(number, os.strerror(number))] * times

    def failing(*arguments, **options):
        if errors:
            raise errors.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(Path, "open", failing)


def test_a_checkpoint_that_is_replaced_under_its_reader_is_read_again(checkpoint, monkeypatch):
    expected = file.load(shutil.copy(STORED, checkpoint)).fingerprint
    fail_reads(monkeypatch, errno.ESTALE, times=2)
    assert file.load(checkpoint).fingerprint == expected


def test_weights_that_are_replaced_under_their_reader_are_read_again(tmp_path, monkeypatch):
    name = storage.store(tmp_path, "weights", b"tensors")
    fail_reads(monkeypatch, errno.ESTALE, times=2)
    assert storage.fetch(tmp_path, name) == b"tensors"


@pytest.mark.parametrize("number", [errno.EIO, errno.EACCES, errno.ESTALE])
def test_a_read_error_is_not_taken_for_lost_weights(number, tmp_path, monkeypatch):
    name = storage.store(tmp_path, "weights", b"tensors")
    monkeypatch.setattr(storage, "STALE_PAUSES", (0,))
    fail_reads(monkeypatch, number, times=10)
    with pytest.raises(GecnnError, match=f"cannot read .*{name}: {os.strerror(number)}"):
        storage.fetch(tmp_path, name)
