"""Which GPU each trainer gets, under real launchers and a fake driver."""

import pytest

from tests import jobs
from tests.conftest import require
from tests.jobs import alone, on_each_rank, openmpi, under_mpi
from tests.support import mpich, offline

site, gpus = jobs.site, jobs.gpus  # fixtures


@pytest.fixture(autouse=True)
def nothing_inherited(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def placements(site, launcher, env, settings=None):
    """The (host, rank, CUDA_VISIBLE_DEVICES) of every trainer that scored something, and the job's output."""
    words = [f"word{number}" for number in range(16)]
    done = site.finish(site.score(words, settings, launcher=launcher, env=env))
    assert sorted(word for word, *_ in site.calls()) == sorted(words)
    return sorted({tuple(placement) for _, *placement in site.calls()}), done.stdout


def entries(found):
    return [(rank, entry) for _, rank, entry in found]


@under_mpi
def test_nine_ranks_give_each_of_eight_gpus_one_trainer_and_the_master_none(site, gpus, launch):
    found, out = placements(site, launch(9), gpus(8))
    assert entries(found) == [(rank, str(rank - 1)) for rank in range(1, 9)]
    assert "training on 8 x Fake GPU" in out and "idle" not in out
    workers = {result.worker for result in site.results().values()}
    assert workers == {f"{rank} {host} GPU {entry}" for host, rank, entry in found}


@pytest.mark.parametrize(
    ("launch", "node", "expected"),
    [
        (mpich, "RANK / 3", [("node0", 1, "0"), ("node0", 2, "1"), ("node1", 3, "0"), ("node1", 4, "1")]),
        (openmpi, "RANK % 2", [("node0", 2, "0"), ("node0", 4, "1"), ("node1", 1, "0"), ("node1", 3, "1")]),
    ],
)
def test_on_two_nodes_a_worker_takes_the_gpu_of_its_place_on_its_own(site, gpus, launch, node, expected):
    require(offline(), "namespaces")
    move = on_each_rank(f"hostname node$(({node})); export FAKE_FIRST=$((16 * ({node})))")
    assert placements(site, [*launch(5), "unshare", "--uts", *move], gpus(2))[0] == expected


@pytest.mark.parametrize(
    ("launch", "inherited"),
    [(mpich, "6,3"), (openmpi, "GPU-05050505-0505-0505-0505-050505050505,GPU-0202"), (alone, "4,GPU-0707")],
)
def test_an_inherited_list_of_numbers_or_uuids_is_shared_out(site, gpus, launch, inherited):
    found, _ = placements(site, launch(3), gpus(8) | {"CUDA_VISIBLE_DEVICES": inherited})
    assert sorted(entry for *_, entry in found) == sorted(inherited.split(","))


def test_an_inherited_list_ends_at_its_first_invalid_entry(site, gpus):
    found, _ = placements(site, [], gpus(4) | {"CUDA_VISIBLE_DEVICES": "2,-1,3"})
    assert entries(found) == [(0, "2")]


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ("export CUDA_VISIBLE_DEVICES=$((7 - RANK))", ["6", "5", "4"]),
        ("export CUDA_VISIBLE_DEVICES=0 FAKE_GPUS=1 FAKE_FIRST=$RANK", ["0", "0", "0"]),
    ],
    ids=["by the variable", "by cgroups, where each is number 0"],
)
def test_a_task_that_sees_one_gpu_takes_that_one(site, gpus, binding, expected):
    found, _ = placements(site, [*mpich(4), *on_each_rank(binding)], gpus(8))
    assert entries(found) == list(enumerate(expected, 1))


@under_mpi
def test_workers_beyond_the_gpus_stay_idle_and_are_counted(site, gpus, launch):
    found, out = placements(site, launch(5), gpus(2))
    assert entries(found) == [(1, "0"), (2, "1")]
    assert "idle for want of a GPU of their own: 2 of 4 workers" in out


def test_a_worker_without_a_gpu_stays_idle_beside_one_that_has_one(site, gpus):
    found, _ = placements(site, [*mpich(3), *on_each_rank("export FAKE_GPUS=$((RANK / 2))")], gpus(0))
    assert entries(found) == [(2, "0")]


def test_the_cpu_device_hides_the_gpus_from_every_trainer(site, gpus):
    found, _ = placements(site, mpich(3), gpus(2), {"cluster.device": "cpu"})
    assert entries(found) == [(1, ""), (2, "")]
