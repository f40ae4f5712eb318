"""Jobs whose processes a test can find, disturb and count afterwards."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from gecnn.checkpoint.file import load
from tests import support
from tests.conftest import require
from tests.support import mpich

MARK = "TEST_JOB"  # in the environment of all that a test has started, and of nothing else
SCORED = [sys.executable, Path(__file__).with_name("scored_search.py")]
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",  # probing for other networks takes a second
}


def alone(_ranks=0):
    return []


def openmpi(ranks, choose_library=True):
    """The venv's MPICH is the library unless Open MPI's is chosen."""
    require(shutil.which("mpirun.openmpi"), "Open MPI")
    variables = [f"{name}={value}" for name, value in OPEN_MPI.items()]
    variables += ["MPI4PY_MPIABI=openmpi"] * choose_library
    launcher = "mpirun.openmpi", "--oversubscribe", "--bind-to", "none", "-n", ranks
    return [*support.offline(), "env", *variables, *launcher]


under_mpi = pytest.mark.parametrize("launch", [mpich, openmpi])
alone_and_under_mpi = pytest.mark.parametrize("launch", [alone, mpich, openmpi])


def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)
    return value


def send(pid, number=signal.SIGKILL):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def one_message(done):
    """That of an expected error, without what a launcher adds."""
    assert done.stderr.count("gecnn: ") == 1, done.stderr
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr, done.stderr
    return next(line for line in done.stderr.splitlines() if "gecnn: " in line)


def on_each_rank(script):
    """A prefix that runs shell commands, which know their $RANK, before the rank's program."""
    return ["sh", "-c", f'RANK=${{PMI_RANK:-$OMPI_COMM_WORLD_RANK}}; {script}; exec "$@"', "sh"]


class Member(NamedTuple):
    pid: int
    rank: int | None
    trainer: bool


class Site:
    """A folder in which jobs run, one after the other."""

    def __init__(self, folder):
        self.folder, self.checkpoint = folder, folder / "checkpoint.h5"
        scratch = folder / "tmp"  # for what a killed launcher leaves behind
        scratch.mkdir(parents=True)
        self.env = {MARK: str(folder), "TMPDIR": str(scratch)}
        self.env["OMPI_MCA_btl_vader_backing_directory"] = str(scratch)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()

    def start(self, *arguments, env=None, **options):
        return support.start(*arguments, cwd=self.folder, env=self.env | (env or {}), **options)

    def run(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def refused(self, *arguments, status=2, **options):
        return one_message(self.run(*arguments, status=status, **options))

    def finish(self, process, status=0, seconds=300):
        """Also holds that the job leaves no process behind."""
        done = support.finish(process, status, seconds=seconds)
        until(lambda: not self.members(), "the job's last process to end", 60)
        return done

    def score(self, words, settings=None, checkpoint="checkpoint.h5", **options):
        """Start a search over these words, which scored_search.py knows how to take."""
        (self.folder / "words.bnf").write_text("<word> ::= " + " | ".join(f"'{word}'" for word in words))
        settings = {"search.grammar": "words.bnf", "search.engine": "random", **(settings or {})}
        return self.start(json.dumps(settings), checkpoint, program=SCORED, **options)

    def calls(self):
        """What the fitness function has logged: word, host, rank and visible GPUs."""
        log = self.folder / "calls.log"
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def open_gate(self):
        (self.folder / "gate").touch()

    def record(self):
        return load(self.checkpoint)

    def results(self):
        return {c.network: c.result for c in self.record().candidates if c.result}

    def await_record(self, process, condition):
        return support.await_record(process, self.folder, condition)

    def inject(self, code, where="True"):
        """An environment in which Python first runs `code`, if `where` holds of its `rank` and `trainer`."""
        folder = self.folder / "injected"
        folder.mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(
            "import os, psutil, signal, sys, time\n"
            "trainer = 'gecnn.training.process' in ' '.join(sys.orig_argv)\n"
            "_env = psutil.Process(os.getppid()).environ() if trainer else os.environ\n"
            "rank = int(_env.get('PMI_RANK') or _env.get('OMPI_COMM_WORLD_RANK', 0))\n"
            f"if {where}:\n{textwrap.indent(textwrap.dedent(code), '    ')}\n"
        )
        path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
        return {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}

    def members(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                env = process.environ()
                if env.get(MARK) == str(self.folder):
                    rank = env.get("PMI_RANK") or env.get("OMPI_COMM_WORLD_RANK")
                    trainer = "gecnn.training.process" in " ".join(process.cmdline())
                    found.append(Member(process.pid, int(rank) if rank else None, trainer))
        return sorted(found, key=lambda member: member.pid)

    def rank(self, number):
        return next(m.pid for m in self.members() if m.rank == number and not m.trainer)

    def kill_all(self):
        until(lambda: not [send(member.pid) for member in self.members()], "the job to die")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(scope="session")
def gpus(tmp_path_factory):
    """Gives the environment of a node with so many GPUs, as fake_cuda.c shows them."""
    require(shutil.which("gcc"), "gcc")
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).with_name("fake_cuda.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    return lambda count: {"LD_LIBRARY_PATH": str(folder), "FAKE_GPUS": str(count)}
