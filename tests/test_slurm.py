"""The shipped sbatch scripts under a real Slurm of two nodes. Their GPUs are pretended, so cores train."""

import copy
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gecnn.checkpoint.file import load
from tests import jobs
from tests.conftest import require
from tests.support import TINY, finish, history, offline, start

ROOT = Path(__file__).parents[1]
SMALL = [*TINY, "--data", "fashion-sample", "--runs", "1", "--retrain", "1"]
SEARCH = [*SMALL, "--evaluations", "80"]
ENDLESS = [*SMALL, "--evaluations", "100000"]
SRUN = {"GECNN_LAUNCHER": "srun --mpi=pmi2"}
MPIRUN = Path(sys.executable).with_name("mpirun")

gpus = jobs.gpus  # a fixture


class Job:
    def __init__(self, slurm, folder, name, arguments, options=(), env=None, scripts=ROOT / "slurm"):
        self.slurm, self.folder, self.runs = slurm, folder, folder / "runs" / name
        script = os.path.relpath(scripts / f"{name}.sbatch", folder.parent)
        sbatch = ["sbatch", "--parsable", "--ntasks-per-node=2", "--chdir", folder, *options]
        self.id = slurm(*sbatch, script, *arguments, cwd=folder.parent, env=env).strip()

    def array_task(self, number):
        task = copy.copy(self)
        task.id, task.runs = f"{self.id}_{number}", self.runs / str(number)
        return task

    @property
    def log(self):
        path = self.folder / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def field(self, name):
        return re.search(rf"\b{name}=(\S*)", self.slurm("scontrol", "show", "job", self.id))[1]

    def ended(self):
        return self.field("JobState") in ("COMPLETED", "FAILED", "CANCELLED")

    def wait_for(self, condition):
        deadline = time.monotonic() + 200
        while not condition():
            assert time.monotonic() < deadline and (not self.ended() or condition()), self.log
            time.sleep(0.1)

    def await_start(self, number):
        self.wait_for(lambda: f"start {number} on" in self.log)

    def trainings(self):
        path = self.runs / "checkpoint.h5"
        return sum(bool(c.result and c.result.curve) for c in load(path).candidates) if path.exists() else 0

    def warn(self):
        """What `--signal=B:USR1` does near the time limit, which Slurm looks at only twice a minute."""
        self.slurm("scancel", "--batch", "--signal=USR1", self.id)

    def preempt(self):
        self.slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true", cwd=self.folder)

    def outcome(self):
        """Slurm's last word: the state, the exit status and the number of restarts."""
        self.wait_for(self.ended)
        return self.field("JobState"), int(self.field("ExitCode").split(":")[0]), int(self.field("Restarts"))


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Runs a command inside the cluster's network, and gives its output."""
    require(offline() and shutil.which("slurmd"), "root, and the Slurm that `make test` installs")
    home = tmp_path_factory.mktemp("slurm")
    cluster = start(
        *("sh", "-c", 'echo "$SLURM_CONF" && cat'),
        launcher=offline(),
        program=[ROOT / "tests/with-slurm.sh"],
        cwd=home,
        env={"NODES": "2"},
    )
    configuration = cluster.stdout.readline().strip()
    assert configuration, cluster.communicate()
    # None of the settings of a real cluster that the tests may be running on.
    usual = {key: value for key, value in os.environ.items() if not re.match("SBATCH|SLURM|GECNN", key)}
    usual["SLURM_CONF"] = configuration
    if not (ROOT / ".venv").exists():
        usual["GECNN_VENV"] = sys.prefix

    def run(*command, cwd=home, env=None, stdin=None):
        entered = ["nsenter", f"--net=/proc/{cluster.pid}/ns/net", *command]
        return subprocess.check_output(
            entered, cwd=cwd, env=usual | (env or {}), input=stdin, text=True, timeout=120
        )

    yield run
    finish(cluster)


@pytest.fixture
def submit(slurm, tmp_path):
    """Submits by a relative path, from outside the checkout, to run in a folder with an awkward name."""
    folder = tmp_path / "my $earch"
    folder.mkdir()
    yield lambda name, *arguments, **more: Job(slurm, folder, name, arguments, **more)
    slurm("scancel", "--me")


def results(folder):
    keys = "run", "index", "genome", "network", "outcome", "fitness", "epochs", "reused"
    (final,) = load(folder / "checkpoint.h5").retrainings
    return [[row[key] for key in keys] for row in history(folder)], final.result.test


def test_a_warned_and_preempted_job_ends_with_the_history_of_an_uninterrupted_one(submit, tmp_path):
    job, uninterrupted = submit("cifar10", *SEARCH), start("evolve", "cifar10", *SEARCH, cwd=tmp_path)
    job.wait_for(job.trainings)
    job.warn()
    job.wait_for(lambda: "requeueing" in job.log)
    saved = job.trainings()
    job.wait_for(lambda: "resuming" in job.log)
    job.preempt()
    assert job.outcome() == ("COMPLETED", 0, 2), job.log
    assert "stopped by SIGUSR1" in job.log and "start 1 on" in job.log
    assert 0 < saved < job.trainings()

    finish(uninterrupted)
    assert results(job.runs) == results(tmp_path)


def test_a_warning_in_the_first_moments_requeues_up_to_the_bound(submit):
    job = submit("mnist", *ENDLESS, env={"GECNN_REQUEUES": "1"})
    for number in 1, 2:
        job.await_start(number)
        job.warn()
    assert job.outcome() == ("FAILED", 75, 1), job.log
    assert job.log.count("stopped by SIGUSR1") == 2 and "submit it again" in job.log


@pytest.mark.parametrize(
    ("arguments", "env", "status", "message"),
    [
        (["--grammar", "no such; $(grammar)"], {}, 2, "no such; $(grammar)"),
        (["--engine", "ge", "--set", "search.max_parameters=1"], {}, 1, "was valid and finished"),
        ([], {"GECNN_VENV": "nowhere"}, 2, "check GECNN_VENV"),
        ([], {"GECNN_REQUEUES": "many"}, 2, "must be a whole number"),
    ],
)
def test_an_error_does_not_requeue(submit, arguments, env, status, message):
    job = submit("mnist", *SEARCH, *arguments, env=env)
    assert job.outcome() == ("FAILED", status, 0), job.log
    assert message in job.log.splitlines()[-1 if env else -2]


def test_a_cancelled_job_on_two_nodes_stays_cancelled(submit, slurm):
    job = submit("mnist", *ENDLESS, "--checkpoint", "my own/search.h5", options=["--nodes=2"])
    own = job.folder / "my own/search.h5"
    job.wait_for(own.exists)
    slurm("scancel", job.id)
    state, _, restarts = job.outcome()
    assert (state, restarts) == ("CANCELLED", 0) and "requeueing" not in job.log, job.log
    assert "training on 1 x CPU core (node1), 2 x CPU core (node2)" in job.log
    assert load(own).experiment.search.evaluations == 100000 and not job.runs.exists()


def test_a_job_under_srun_comes_back_after_the_notice_of_preemption(submit):
    job = submit("mnist", *ENDLESS, options=["--partition=grace"], env=SRUN)
    job.wait_for(lambda: "training on" in job.log)
    job.preempt()
    job.wait_for(lambda: "resuming" in job.log)
    assert "stopped by SIGTERM" in job.log and "requeueing" in job.log
    # The script goes by this field, so it must not outlive the pre-emption.
    assert job.field("PreemptTime") == "None"


def test_array_tasks_have_their_own_seeds_and_checkpoints_and_requeue_alone(submit):
    array = submit("mnist", *ENDLESS, options=["--array=3-4"])
    first, last = array.array_task(3), array.array_task(4)  # the last has the id of the whole array
    for task, seed in (first, 3), (last, 4):
        task.wait_for((task.runs / "checkpoint.h5").exists)
        assert load(task.runs / "checkpoint.h5").experiment.search.seed == seed
    last.warn()
    last.wait_for(lambda: last.field("Restarts") == "1")
    assert (first.field("JobState"), first.field("Restarts")) == ("RUNNING", "0")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["--checkpoint", "s%a.h5"], "--seed 7 --checkpoint runs/mnist/7/checkpoint.h5 --checkpoint s7.h5"),
        (["--checkpoint=one.h5"], "--checkpoint runs/mnist/7/checkpoint.h5 --checkpoint=one.h5"),
    ],
)
def test_an_array_task_gets_a_seed_only_with_a_checkpoint_of_its_own(submit, given, expected):
    task = submit("mnist", *given, options=["--array=7"], env={"GECNN_LAUNCHER": "true"}).array_task(7)
    task.await_start(1)
    assert f"gecnn evolve mnist {expected}\n" in task.log


@pytest.mark.parametrize("export", ["NONE", "HOME,A=1"])
def test_the_ranks_get_the_site_settings_whatever_sbatch_exports(submit, tmp_path, export):
    scripts = shutil.copytree(ROOT / "slurm", tmp_path / "slurm")
    (scripts / "site.sh").write_text(f"export GECNN_VENV='{sys.prefix}' GECNN_LAUNCHER='srun --mpi=pmi2'")
    options = ["--nodes=2", "--ntasks-per-node=1", f"--export={export}"]
    job = submit("mnist", "--grammar", "absent.bnf", options=options, scripts=scripts)
    assert job.outcome() == ("FAILED", 2, 0), job.log
    assert re.search("^gecnn: .*absent.bnf", job.log, re.MULTILINE), job.log


def scored(folder, *words):
    """The shell command of a search without torch, whose calls.log shows where each word was scored."""
    folder.mkdir(exist_ok=True)
    (folder / "words.bnf").write_text("<word> ::= " + " | ".join(f"'{word}'" for word in words))
    settings = {"search.grammar": "words.bnf", "search.engine": "random"}
    return shlex.join(map(str, [*jobs.SCORED, json.dumps(settings), "checkpoint.h5"]))


def trainers(folder):
    """The host, rank and GPU of each trainer that scored something."""
    return {tuple(json.loads(line)[1:]) for line in (folder / "calls.log").read_text().splitlines()}


def submit_and_await_start(slurm, *options, **more):
    job = slurm("sbatch", "--parsable", *options, **more).strip()
    jobs.until(lambda: not slurm("squeue", "--noheader", "--states=PENDING", "--job", job), "the job's start")
    return job


@pytest.mark.parametrize(
    ("busy", "option", "prefix", "node1", "node2"),
    [
        (range(3), "--gpus-per-node=2", "", "34", "01"),
        (range(1, 8), "--gpus=3", "", "0", "01"),
        (range(1), "--gpus-per-node=4", "CUDA_VISIBLE_DEVICES=2,3", "23", "23"),
    ],
    ids=["other numbers on each node", "fewer on the first node", "narrowed by the user"],
)
def test_under_hydra_each_node_uses_its_own_gpus(slurm, gpus, tmp_path, busy, option, prefix, node1, node2):
    # Slurm hands out the lowest numbers, so a placeholder takes those below the busy ones for a moment.
    placeholder, other = (
        submit_and_await_start(slurm, "--nodelist=node1", f"--gpus-per-node={count}", "--wrap=sleep 600")
        for count in (busy.start, len(busy))
    )
    slurm("scancel", placeholder)
    launch = shlex.join([str(MPIRUN), "-n", "6", *jobs.on_each_rank("export FAKE_FIRST=$((RANK / 3 * 16))")])
    search = scored(tmp_path, *(f"word{number}" for number in range(16)))
    options = "--nodes=2", "--ntasks-per-node=3", option, f"--wrap={prefix} {launch} {search}"
    job = submit_and_await_start(slurm, *options, cwd=tmp_path, env=gpus(8))
    jobs.until(lambda: job not in slurm("squeue", "--format=%i"), "the job's end")
    slurm("scancel", other)
    expected = {("node1", gpu) for gpu in node1} | {("node2", gpu) for gpu in node2}
    assert {(host, gpu) for host, _, gpu in trainers(tmp_path)} == expected


def srun_pty(slurm, folder, *arguments, typed=""):
    """`script` supplies the terminal, without which srun ignores --pty."""
    srun = shlex.join(["srun", "-n", "3", "--pty", *arguments])
    return slurm(
        "script", "--quiet", "--return", "--command", srun, "/dev/null", cwd=folder, stdin=typed + "\n"
    )


def ranks(folder):
    return {rank for _, rank, _ in trainers(folder)}


@pytest.mark.parametrize("mpi", ["none", "pmi2", "pmix"])
def test_a_command_typed_in_an_srun_shell_runs_alone(slurm, tmp_path, mpi):
    typed = f"{scored(tmp_path, 'a', 'mpi')}; exit"
    srun_pty(slurm, tmp_path, f"--mpi={mpi}", "bash", "--norc", typed=typed)
    assert {c.network: c.result.fitness for c in load(tmp_path / "checkpoint.h5").candidates} == {
        "a": 1,
        "mpi": 1,
    }


def test_launchers_and_sbatch_work_from_an_srun_shell(slurm, tmp_path):
    commands = {
        "mpirun": f"SLURM_OVERLAP=1 {MPIRUN} -n 3 sh search.sh",
        "fork": f"{MPIRUN} -launcher fork -n 3 sh search.sh",
        "srun": "srun --overlap --mpi=pmi2 -n 3 sh search.sh",
        "sbatch": "sbatch --wait --wrap 'sh search.sh'",
    }
    for name, command in commands.items():
        search = scored(tmp_path / name, *"abcdef")
        (tmp_path / name / "search.sh").write_text(search)
        (tmp_path / name / "launch.sh").write_text(command)
    typed = f"for name in {' '.join(commands)}; do (cd $name && sh launch.sh </dev/null); done; exit"
    srun_pty(slurm, tmp_path, "--mpi=pmi2", "bash", "--norc", typed=typed)
    found = {name: ranks(tmp_path / name) for name in commands}
    assert found == {"mpirun": {1, 2}, "fork": {1, 2}, "srun": {1, 2}, "sbatch": {0}}


def test_srun_with_a_terminal_still_launches_a_wrapper_script(slurm, tmp_path):
    (tmp_path / "wrapper.sh").write_text(f"{scored(tmp_path, *'abcdef')}\necho done")
    srun_pty(slurm, tmp_path, "--mpi=pmi2", "bash", "wrapper.sh")
    assert ranks(tmp_path) == {1, 2}


def test_srun_without_mpi_support_is_refused_from_an_srun_shell(slurm, tmp_path):
    typed = f"srun --overlap --mpi=none -n 3 {scored(tmp_path, 'a')}; exit 0"
    out = srun_pty(slurm, tmp_path, "--mpi=none", "bash", "--norc", typed=typed)
    assert "it started 3 ranks (SLURM_STEP_NUM_TASKS)" in out
