import re
import socket

import pytest

from tests import jobs
from tests.conftest import require
from tests.jobs import one_message, openmpi, until
from tests.support import mpich, offline, private_tmpfs

site, gpus = jobs.site, jobs.gpus  # fixtures


def failures(done):
    return [line for line in done.stdout.splitlines() if line.startswith("FAIL")]


@pytest.mark.parametrize(("launch", "library"), [(mpich, "MPICH"), (openmpi, "Open MPI")])
def test_a_sound_job_passes_with_its_library_ranks_folders_and_training_steps(site, launch, library):
    done, host = site.run("doctor", "--device", "cpu", launcher=launch(3)), socket.gethostname()
    assert not failures(done) and re.search(rf"MPI: {library} [\d.]+ sees 3 ranks", done.stdout)
    assert f"rank 1: {host} CPU" in done.stdout and f"rank 2: {host} CPU" in done.stdout
    assert "`gecnn data NAME` fetches mnist, fashion-mnist, cifar10, cifar100" in done.stdout
    assert f"{site.checkpoint} would be new" in done.stdout and not site.checkpoint.exists()
    assert re.findall(r"(\w+) recipe: its steps agree", done.stdout) == ["paper", "modern"]


def test_each_ranks_gpu_is_listed_and_one_that_torch_cannot_use_fails(site, gpus):
    env = gpus(8) | {"CUDA_VISIBLE_DEVICES": "5,3"}
    done, host = site.run("doctor", launcher=mpich(4), env=env, status=1), socket.gethostname()
    assert [line for line in done.stdout.splitlines() if "Fake GPU" in line] == [
        f"ok   rank 1: {host} GPU 5 (Fake GPU, {'05' * 16})",
        f"ok   rank 2: {host} GPU 3 (Fake GPU, {'03' * 16})",
        f"ok   rank 3: {host} GPU 5 (Fake GPU, {'05' * 16}), idle without a GPU of its own",
    ]
    assert [line.split(":")[0] for line in failures(done)] == [f"FAIL {host} GPU 5", f"FAIL {host} GPU 3"]
    assert all("cannot use" in line for line in failures(done))
    assert one_message(done) == "gecnn: 2 of the checks failed"


@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_training_that_strays_from_the_reference_fails(site, recipe):
    lame = f"import gecnn.training.{recipe} as module; module.{recipe.title()}Learner.step = lambda *_: None"
    done = site.run("doctor", "--device", "cpu", env=site.inject(lame, "trainer"), status=1)
    [failure] = failures(done)
    assert float(re.search(rf"{recipe} recipe: .* ([\d.]+)% from the reference", failure)[1]) > 50


def test_every_fault_is_listed_and_not_only_the_first(site, gpus):
    site.checkpoint.write_text("something else")
    damaged, no_gpu = failures(site.run("doctor", "--device", "cuda", env=gpus(0), status=1))
    assert "is not a gecnn checkpoint" in damaged and "no GPU is visible" in no_gpu


def test_a_nearly_full_disk_fails(site, gpus):
    require(offline(), "namespaces")
    (site.folder / "small").mkdir()
    options = "--device", "cuda", "--checkpoint", "small/checkpoint.h5"
    done = site.run("doctor", *options, launcher=private_tmpfs("small", "4m"), env=gpus(0), status=1)
    assert "small has only 4 MiB free" in failures(done)[0]


def test_a_checkpoint_in_use_fails(site, gpus):
    search = site.score(["wait"])
    until(site.calls, "the search to start")
    doctor = site.start("doctor", "--device", "cuda", env=gpus(0))
    assert "FAIL another job is using" in doctor.communicate()[0]
    site.open_gate()
    site.finish(search)
