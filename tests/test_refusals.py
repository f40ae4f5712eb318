"""Each refusal is one message that names the remedy, and leaves the last good checkpoint as it is."""

import shutil
import subprocess
from pathlib import Path

import h5py
import pytest

from gecnn.checkpoint import file
from gecnn.errors import InputError
from gecnn.records import Outcome, Stage
from tests import jobs, support
from tests.conftest import require
from tests.jobs import (
    Site,
    alone,
    alone_and_under_mpi,
    one_message,
    openmpi,
    under_mpi,
    until,
)
from tests.support import mpich, private_tmpfs

site, gpus = jobs.site, jobs.gpus  # fixtures

WORDS = ["a", "bb", "ccc"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("finished")) as site:
        site.finish(site.score(WORDS))
    return site.checkpoint


@pytest.fixture
def disk(site):
    """A file system of 1 MiB that only jobs under the prefix see, and the path to it from outside."""
    require(support.offline(), "namespaces")
    (site.folder / "disk").mkdir()
    command = [*private_tmpfs("disk", "1m"), "sh", "-c", "echo && exec cat"]
    with subprocess.Popen(command, cwd=site.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        inside = Path(f"/proc/{holder.pid}/cwd/disk")
        yield ["nsenter", "--target", holder.pid, "--mount", "--wd"], inside


def fill(folder):
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(2**21))


def test_open_mpis_launcher_with_the_mpich_library_is_refused(site):
    message = site.refused("evolve", launcher=openmpi(3, choose_library=False))
    assert "the launcher does not match the MPI library" in message and "MPI4PY_LIBMPI" in message
    assert not site.checkpoint.exists()


def test_mpichs_launcher_with_the_open_mpi_library_is_refused(site):
    require(shutil.which("mpirun.openmpi"), "Open MPI")
    message = site.refused("evolve", launcher=mpich(3), env={"MPI4PY_MPIABI": "openmpi"})
    assert "it started 3 ranks (PMI_SIZE), but Open MPI" in message and not site.checkpoint.exists()


def test_a_launcher_without_any_mpi_library_is_refused(site):
    message = site.refused("evolve", launcher=mpich(3), env={"MPI4PY_LIBMPI": "/no/libmpi.so"})
    assert "finds no MPI library" in message


@under_mpi
@pytest.mark.parametrize(
    ("option", "words"),
    [("--evalutions=3", "No such option"), ("--set=search.sed=1", "did you mean search.seed")],
)
def test_a_bad_option_is_refused_once_for_all_ranks(site, launch, option, words):
    assert words in site.refused("evolve", option, launcher=launch(3))


def test_a_misspelt_command_is_refused_once_for_all_ranks(site):
    assert "'evolv'" in site.refused("evolv", launcher=mpich(3))


@alone_and_under_mpi
def test_the_cuda_device_without_a_gpu_is_refused(site, gpus, launch):
    message = site.refused("evolve", "--device", "cuda", launcher=launch(3), env=gpus(0))
    assert "no GPU is visible" in message and "--device cpu" in message
    assert not site.checkpoint.exists()


def test_a_second_job_on_a_checkpoint_is_refused_and_the_first_goes_on(site):
    first = site.score(["wait", "a"])
    until(site.calls, "the first job to start")
    second = support.finish(site.start("evolve", launcher=mpich(3)), status=2)
    assert f"another job is using {site.checkpoint}" in one_message(second)
    site.open_gate()
    site.finish(first)
    assert site.record().stage is Stage.DONE


@pytest.mark.parametrize(
    ("launch", "spoil"),
    [
        (mpich, lambda content: content[:-2000] + bytes([content[-2000] ^ 1]) + content[-1999:]),
        (alone, lambda content: content[: len(content) // 2]),
        (alone, lambda content: b""),
        (alone, lambda content: bytes(4096) + content[4096:]),
    ],
    ids=["one bit", "truncated", "empty", "first block lost"],
)
def test_a_damaged_checkpoint_is_refused_with_a_command_that_mends_it(tmp_path, finished, launch, spoil):
    with Site(tmp_path / "a user's folder") as site:
        shutil.copy(file.backup_path(finished), site.folder)
        site.checkpoint.write_bytes(damaged := spoil(finished.read_bytes()))
        message = site.refused("evolve", launcher=launch(3))
        assert "damaged" in message and site.checkpoint.read_bytes() == damaged
        subprocess.run(message.split("last good copy: ")[1], shell=True, check=True)
        site.finish(site.score(WORDS))
    assert site.record().candidates == file.load(finished).candidates and not site.calls()


def test_no_changed_byte_and_no_cut_goes_unnoticed(site, finished):
    content = finished.read_bytes()
    for place in [*range(0, 600, 7), *range(600, len(content), 211)]:
        for damaged in content[:place], content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]:
            site.checkpoint.write_bytes(damaged)
            with pytest.raises(InputError, match=r"damaged.*no good spare copy"):
                site.record()


def test_a_foreign_file_is_refused_and_kept_until_it_is_moved_away(site):
    with h5py.File(site.checkpoint, "w") as keras:
        keras["model_weights"] = [1.0, 2.0]
    content = site.checkpoint.read_bytes()
    for command in "evolve", "status":
        message = site.refused(command)
        assert "is not a gecnn checkpoint" in message and "move this one away" in message
    assert site.checkpoint.read_bytes() == content
    site.checkpoint.rename(site.folder / "keras.h5")
    site.finish(site.score(WORDS))


def test_a_newer_format_is_refused_and_kept(site):
    env = site.inject("import gecnn.checkpoint.layout as layout; layout.FORMAT += 1", "not trainer")
    site.finish(site.score(WORDS, env=env))
    content = site.checkpoint.read_bytes()
    message = site.refused("evolve", launcher=mpich(2))
    assert "newer format" in message and "upgrade gecnn" in message
    assert site.checkpoint.read_bytes() == content


@pytest.mark.parametrize(
    ("path", "words"),
    [("tmp", "is a folder"), ("words.bnf/checkpoint.h5", "cannot write in"), ("x" * 300, "name too long")],
    ids=["a folder", "below a file", "too long"],
)
def test_a_path_that_cannot_be_a_checkpoint_is_refused(site, path, words):
    (site.folder / "words.bnf").touch()
    assert words in site.refused("evolve", "--checkpoint", path)


def test_a_read_only_folder_is_refused(site, disk):
    inside, _ = disk
    support.finish(site.start(launcher=inside, program=["mount", "-o", "remount,ro", "disk"]))
    message = site.refused("evolve", "--checkpoint", "disk/checkpoint.h5", launcher=[*inside, *mpich(3)])
    assert "cannot write in" in message and "--checkpoint" in message


def test_a_full_disk_is_found_before_any_candidate(site, disk):
    inside, folder = disk
    fill(folder)
    process = site.score(WORDS, checkpoint="disk/checkpoint.h5", launcher=[*inside, *mpich(3)])
    assert "No space left on device. Make room" in one_message(site.finish(process, status=1))
    assert not site.calls() and not list(folder.glob("*.partial"))


@pytest.mark.parametrize("launch", [mpich, openmpi])
def test_a_disk_that_fills_ends_the_job_with_its_last_checkpoint_intact(site, disk, launch):
    (inside, folder), words = disk, [*WORDS, "wait"]
    options = {"checkpoint": "disk/checkpoint.h5", "launcher": [*inside, *launch(3)]}
    process = site.score(words, **options)
    support.await_record(process, folder, lambda record: sum(bool(c.result) for c in record.candidates) == 3)
    content = (folder / "checkpoint.h5").read_bytes()
    spare = folder / "checkpoint.h5.bak"
    until(lambda: spare.read_bytes() == content, "the save to end")
    fill(folder)
    site.open_gate()
    assert "No space left on device" in one_message(site.finish(process, status=1))
    assert (folder / "checkpoint.h5").read_bytes() == content and not list(folder.glob("*.partial"))
    (folder / "filler").unlink()
    site.finish(site.score(words, **options))
    assert [c.result.outcome for c in file.load(folder / "checkpoint.h5").candidates] == [Outcome.OK] * 4


def test_a_disk_without_room_for_the_weights_fails_the_job_and_not_the_training(site, disk):
    inside, folder = disk
    (site.folder / "data").mkdir()
    (site.folder / "one.bnf").write_text("<net> ::= 'Conv2D 1 1x1 relu, Dense 512, Dense 10'")
    options = "--grammar", "one.bnf", "--set", "search.max_parameters=1e6", "--checkpoint=disk/checkpoint.h5"
    message = site.refused("evolve", *support.TINY, *options, launcher=[*inside, *mpich(2)], status=1)
    assert "cannot write" in message and "weights-" in message and "No space left" in message
    record = file.load(folder / "checkpoint.h5")
    assert record.stage is Stage.FINAL and not record.retrainings[0].result
    assert not list(folder.glob("*.files/*"))


def test_many_processes_prepare_a_data_set_once(site):
    # Each waits for the others once it has found the prepared file missing.
    together = """
    import glob
    from gecnn.data import cache
    lock = cache.file_lock

    def meet(*arguments):
        open(f"arrived-{os.getpid()}", "w").close()
        while len(glob.glob("arrived-*")) < 5:
            time.sleep(0.01)
        return lock(*arguments)

    cache.file_lock = meet
    """
    env = site.inject(together)
    processes = [site.start("data", "fashion-sample", env=env) for _ in range(5)]
    outputs = [support.finish(process).stdout for process in processes]
    [prepared] = site.folder.glob("data/prepared/*.safetensors*")
    assert sum("preparing" in out for out in outputs) == 1
    assert all(f"prepared as {prepared}" in out for out in outputs)


def test_a_file_system_without_locks_is_refused(site):
    code = """
    import errno, fcntl

    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    fcntl.flock = no_locks
    """
    message = site.refused("evolve", env=site.inject(code))
    assert "cannot lock" in message and "--checkpoint" in message and not site.checkpoint.exists()
