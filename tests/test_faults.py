"""What a search does when a candidate, a worker or a rank goes wrong."""

import json
import os
import re
import signal
import time

import pytest

from gecnn.records import Outcome, Stage
from gecnn.results.history import row
from tests import jobs
from tests.jobs import Site, alone, one_message, openmpi, send, under_mpi, until
from tests.support import TINY, mpich

site, gpus = jobs.site, jobs.gpus  # fixtures

WORDS = ["a", "bb", "wait", "cccc"]
IMPATIENT = {"cluster.hang_seconds": 10}
SHORT_START = "import gecnn.cluster.mpi; gecnn.cluster.mpi.START_TIMEOUT = 6"
# With the imports and MPI_Init behind them, the ranks are level however loaded the machine is.
LEVEL = "import gecnn.api, gecnn.cli, gecnn.runner.single, gecnn.cluster.mpi; gecnn.cluster.mpi.join()"


def over(site, *units):
    """The command of a search through networks that differ in the units of one layer."""
    rules = "<net> ::= 'Conv2D 1 1x1 relu, Dense' <units> ', Dense 10'\n<units> ::= "
    (site.folder / "units.bnf").write_text(rules + " | ".join(f"'{count}'" for count in units))
    options = "--grammar", "units.bnf", "--engine", "random", "--retrain", 0, "--set", "final.finalists=1"
    limits = "--set", "search.max_flops=1e12", "--set", "search.max_parameters=1e9"
    return "evolve", *TINY, *options, *limits, "--set", "training.early_stopping=false"


def by_units(site):
    return {int(re.search(r"Dense (\d+),", text)[1]): result for text, result in site.results().items()}


def assert_resumable(site):
    site.open_gate()
    site.finish(site.score(WORDS))
    assert {word: result.fitness for word, result in site.results().items()} == {w: len(w) for w in WORDS}


def start_and_reach_the_gate(site, launcher, settings=None, **options):
    process = site.score(WORDS, settings, launcher=launcher, **options)
    site.await_record(process, lambda _: any(word == "wait" for word, *_ in site.calls()))
    return process


BAD_NETWORKS = """
import ctypes, resource
from gecnn.training.loop import Loop

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30,) * 2)
begin, run = Loop.__init__, Loop.run

def remember_units(loop, job, network, *rest):
    begin(loop, job, network, *rest)
    loop.units = network.shapes[-2][0]

def misbehave(loop):
    for turn, report in enumerate(run(loop)):
        if turn == 2 and loop.units == 13:
            loop.learner.master.data.fill_(float("nan"))
        if turn == 2 and loop.units == 14:
            ctypes.string_at(0)
        if turn == 2 and loop.units == 15:
            time.sleep(600)
        if loop.units == 16:
            time.sleep(0.4)
        yield report

Loop.__init__, Loop.run = remember_units, misbehave
"""


def test_lack_of_memory_a_nan_a_crash_and_a_hang_are_recorded_and_the_search_goes_on(site):
    command = *over(site, 11, 12, 13, 14, 15, 16, 600_000), "--set", "cluster.hang_seconds=5"
    done = site.run(*command, launcher=mpich(3), env=site.inject(BAD_NETWORKS, "trainer"))
    results = by_units(site)
    assert {units: (result.outcome, result.reason[:40]) for units, result in results.items()} == {
        11: (Outcome.OK, ""),
        12: (Outcome.OK, ""),
        13: (Outcome.DIVERGED, "the loss became NaN in epoch 1"),
        14: (Outcome.FAILED, "crashed: Segmentation fault"),
        15: (Outcome.FAILED, "hung: no step finished in 5 s (cluster.h"),
        16: (Outcome.OK, ""),
        600_000: (Outcome.FAILED, results[600_000].reason[:40]),
    }
    assert results[600_000].reason.startswith("out of memory: ")
    assert results[16].seconds > 5, "slow, but never silent for as long as a hang"
    assert "1 x crashed: Segmentation fault" in done.stdout and "retired" not in done.stdout


CROWDED = """
import torch
from gecnn.training.slots import Slot
from gecnn.training.trainer import Trainer

begin, advance = Trainer.__init__, Trainer.advance

def with_slots_on_the_cpu(trainer, setup, gpu, **_):
    begin(trainer, setup, False)
    trainer.free = [Slot() for _ in range(setup.cluster.slots)]

def with_room_for_two(trainer):
    if len(trainer.active) > 2:
        open("ran out", "w").close()
        raise torch.OutOfMemoryError("CUDA out of memory")
    return advance(trainer)

Trainer.__init__, Trainer.advance = with_slots_on_the_cpu, with_room_for_two
"""


def test_a_candidate_that_lacked_memory_only_beside_others_gets_its_normal_result(site, gpus):
    env = gpus(1) | {"CUDA_VISIBLE_DEVICES": "0"} | site.inject(CROWDED, "trainer")
    site.run(*over(site, 11, 12, 13, 14), "--device", "cuda", env=env)
    assert (site.folder / "ran out").exists()
    with Site(site.folder / "roomy") as roomy:
        roomy.run(*over(roomy, 11, 12, 13, 14), launcher=mpich(2))
    assert [row(c) for c in site.record().candidates] == [row(c) for c in roomy.record().candidates]
    assert {result.outcome for result in site.results().values()} == {Outcome.OK}


BROKEN_DEVICE = """
from gecnn.training.paper import PaperLearner

def fail(*_):
    raise RuntimeError("CUDA error: uncorrectable ECC error encountered")

PaperLearner.step = fail
"""


def test_a_worker_on_which_a_known_good_network_fails_retires_and_its_job_moves(site):
    env = site.inject(BROKEN_DEVICE, "trainer and rank == 1")
    done = site.run(*over(site, 11, 12, 13), launcher=openmpi(3), env=env)
    assert re.search(r"Worker 1 .* retired: even a known-good network fails .*ECC error", done.stdout)
    assert [(r.outcome, r.worker.split()[0]) for r in site.results().values()] == [(Outcome.OK, "2")] * 3


@pytest.mark.parametrize("launch", [alone, mpich])
def test_with_no_worker_left_the_job_fails_resumably_and_blames_no_candidate(site, launch):
    process = site.score(WORDS, launcher=launch(3), env=site.inject("os._exit(9)", "trainer"))
    message = one_message(site.finish(process, status=1))
    assert "no worker is left" in message and "its trainer does not start (crashed: exit status 9)" in message
    assert not site.results()
    assert_resumable(site)


def test_a_worker_that_cannot_start_a_process_retires(site):
    env = site.inject("sys.executable = '/no/such/python'", "rank == 1")
    site.open_gate()
    done = site.finish(site.score(WORDS, launcher=mpich(3), env=env))
    assert "retired: cannot start a trainer: No such file" in done.stdout
    assert [result.outcome for result in site.results().values()] == [Outcome.OK] * len(WORDS)


def test_a_trainers_disk_error_is_not_held_against_the_candidate(site):
    code = """
    from gecnn.training.fitness import FitnessEvaluator
    FitnessEvaluator.advance = lambda _: open("/dev/full", "wb", buffering=0).write(b"kernel")
    """
    done = site.finish(site.score(WORDS, launcher=mpich(2), env=site.inject(code, "trainer")), status=1)
    assert "no worker is left" in done.stderr and not site.results()


def test_a_fitness_function_may_exit_be_killed_or_raise_anything(site):
    process = site.score(["exit", "killed", "garbled", "talk"], launcher=mpich(2))
    site.await_record(process, lambda record: record.stage is Stage.DONE)
    site.open_gate()
    assert "said by the fitness function" in site.finish(process).stdout
    assert {word: result.reason for word, result in site.results().items()} == {
        "exit": "crashed: exit status 3",
        "killed": "killed by SIGKILL, as happens when memory runs out",
        "garbled": r"ValueError: a\0b\udcff",
        "talk": "",
    }


def test_a_hung_fitness_function_is_ended_with_the_programs_that_it_runs(site):
    site.finish(site.score(["hang", "a"], {"cluster.hang_seconds": 3}))
    assert site.results()["hang"].reason.startswith("hung") and site.results()["a"].fitness == 1


def test_a_job_that_is_suspended_for_longer_than_a_hang_takes_nothing_for_hung(site):
    process = site.score(["wait"], {"cluster.hang_seconds": 6})
    until(site.calls, "the trainer to start")
    os.killpg(process.pid, signal.SIGSTOP)
    site.open_gate()
    time.sleep(7)
    process.send_signal(signal.SIGCONT)  # the supervisor first, so that it sees a silent trainer
    time.sleep(0.5)
    os.killpg(process.pid, signal.SIGCONT)
    site.finish(process)
    assert len(site.calls()) == 1 and site.results()["wait"].fitness == 4


def test_a_candidate_whose_trainer_is_killed_thrice_gets_its_normal_result(site):
    process = site.score(["wait"], launcher=mpich(2))
    for attempt in range(1, 4):
        until(lambda attempt=attempt: len(site.calls()) == attempt, "another try")
        send(next(member.pid for member in site.members() if member.trainer))
    site.open_gate()
    site.finish(process)
    assert site.results()["wait"].fitness == 4 and len(site.calls()) == 4


@under_mpi
@pytest.mark.parametrize("rank", [0, 2])
def test_a_killed_rank_ends_the_job(site, launch, rank):
    process = start_and_reach_the_gate(site, launch(3))
    send(site.rank(rank))
    assert site.finish(process, status=None, seconds=60).returncode not in (0, 75)
    assert_resumable(site)


@pytest.mark.parametrize("launch", [alone, mpich, openmpi])
def test_ranks_and_trainers_do_not_outlive_a_killed_launcher(site, launch):
    process = start_and_reach_the_gate(site, launch(3))
    for member in site.members():
        if member.rank is None and not member.trainer:
            send(member.pid)
    site.finish(process, status=-signal.SIGKILL, seconds=60)
    assert_resumable(site)


@pytest.mark.parametrize(("launch", "rank"), [(mpich, 0), (openmpi, 2)])
def test_a_stopped_rank_ends_the_job(site, launch, rank):
    process = start_and_reach_the_gate(site, launch(3), IMPATIENT)
    send(site.rank(rank), signal.SIGSTOP)
    assert f"rank {rank} has been silent for 10 s" in site.finish(process, status=None, seconds=90).stderr
    assert process.returncode not in (0, 75)
    assert_resumable(site)


@pytest.mark.parametrize(
    ("launch", "rank", "where"),
    [
        (mpich, 1, "gecnn.cluster.placement.visible_gpus"),
        (openmpi, 0, "socket.gethostname"),
        (mpich, 0, "gecnn.search.controller.SearchController.note_result"),
        (openmpi, 2, "gecnn.cluster.supervisor.Supervisor._handle_report"),
    ],
)
def test_an_exception_on_one_rank_ends_the_job(site, launch, rank, where):
    module = re.match(r"[a-z.]+(?=\.)", where)[0]
    env = site.inject(f"import {module}; {where} = lambda *_: 1 / 0", f"rank == {rank} and not trainer")
    site.open_gate()
    done = site.finish(site.score(WORDS, launcher=launch(3), env=env), status=None, seconds=60)
    assert done.returncode not in (0, 75)
    assert "ZeroDivisionError" in done.stderr and f"rank {rank} failed" in done.stderr
    assert_resumable(site)


@under_mpi
def test_a_broken_install_on_one_rank_ends_the_job(site, launch):
    env = site.inject("sys.modules['pydantic'] = None", "rank == 1")
    done = site.finish(site.start("evolve", launcher=launch(3), env=env), status=None, seconds=60)
    assert done.returncode not in (0, 75) and "ModuleNotFoundError" in done.stderr


@pytest.mark.parametrize(("launch", "fault"), [(mpich, "os._exit(0)"), (openmpi, "time.sleep(600)")])
def test_a_rank_that_never_reaches_mpi_ends_the_job(site, launch, fault):
    env = site.inject(f"if rank == 1: {fault}\n{SHORT_START}")
    done = site.finish(site.score(WORDS, launcher=launch(2), env=env), status=None, seconds=90)
    assert done.returncode not in (0, 75) and "_wait_for_every_rank_to_start" in done.stderr


@pytest.mark.parametrize(
    ("rank", "module", "function"),
    [(0, "checkpoint.file", "lock_checkpoint"), (1, "cluster.mpi", "place_worker")],
)
def test_a_rank_that_stops_before_the_roll_call_ends_the_job(site, rank, module, function):
    stop = f"gecnn.{module}.{function} = lambda *_: signal.raise_signal(signal.SIGSTOP)"
    env = site.inject(f"{LEVEL}; {SHORT_START}\nif rank == {rank}: {stop}")
    done = site.finish(site.score(WORDS, launcher=mpich(2), env=env), status=None, seconds=90)
    assert done.returncode not in (0, 75) and f"rank {rank} has been silent" in done.stderr


def test_neither_a_master_that_is_slow_to_get_the_data_nor_a_rank_without_work_seems_dead(site):
    code = f"""
    {LEVEL}; {SHORT_START}; gecnn.cluster.mpi.MIN_TIMEOUT = 6
    from gecnn.cluster.scheduler import Scheduler
    from gecnn.runner.dataset import prepare
    dispatch = Scheduler.dispatch

    def idle_first(scheduler):
        until = time.monotonic() + 7
        while time.monotonic() < until:
            list(scheduler.receive(0.1))
        dispatch(scheduler)

    gecnn.runner.dataset.prepare = lambda *arguments: time.sleep(7) or prepare(*arguments)
    Scheduler.dispatch = idle_first
    """
    options = "--epochs", 1, "--device", "cpu", "--set", "cluster.hang_seconds=6", "--json"
    env = site.inject(code, "not trainer")
    done = site.run("train", "Conv2D 1 1x1 relu, Dense 10", *options, launcher=mpich(3), env=env)
    assert len(json.loads(done.stdout)["curve"]) == 1


def test_a_record_that_an_exception_left_half_changed_is_not_saved(site):
    code = """
    from gecnn.search.controller import SearchController
    SearchController.note_result = lambda campaign, *_: campaign.runs[0].candidates.pop(0).no_such_field
    """
    site.open_gate()
    assert "no_such_field" in site.finish(site.score(WORDS, env=site.inject(code, "not trainer")), 1).stderr
    indices = [candidate.index for candidate in site.record().candidates]
    assert indices == list(range(len(indices)))
    assert_resumable(site)


def test_a_file_system_that_cannot_flush_a_folder_will_do(site):
    code = """
    import errno, stat
    flush = os.fsync

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        flush(descriptor)

    os.fsync = files_only
    """
    site.finish(site.score(["a"], env=site.inject(code)))
    assert site.record().stage is Stage.DONE
