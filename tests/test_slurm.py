"""The shipped sbatch scripts under a real Slurm of two nodes. Their GPUs are pretended, so cores train."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gecnn.checkpoint.file import load
from tests.conftest import require
from tests.support import TINY, finish, history, offline, start

ROOT = Path(__file__).parents[1]
SMALL = [*TINY, "--data", "fashion-sample", "--runs", "1", "--retrain", "1"]
SEARCH = [*SMALL, "--evaluations", "80"]
ENDLESS = [*SMALL, "--evaluations", "100000"]
SRUN = {"GECNN_LAUNCHER": "srun --mpi=pmi2"}


class Job:
    def __init__(self, slurm, folder, name, arguments, options=(), env=None):
        self.slurm, self.folder, self.runs = slurm, folder, folder / "runs" / name
        script = os.path.relpath(ROOT / "slurm" / f"{name}.sbatch", folder.parent)
        sbatch = ["sbatch", "--parsable", "--ntasks-per-node=2", "--chdir", folder, *options]
        self.id = slurm(*sbatch, script, *arguments, cwd=folder.parent, env=env).strip()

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

    def run(*command, cwd=home, env=None):
        entered = ["nsenter", f"--net=/proc/{cluster.pid}/ns/net", *command]
        return subprocess.check_output(entered, cwd=cwd, env=usual | (env or {}), text=True)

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
