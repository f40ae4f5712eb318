import os
import pty
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gecnn.checkpoint.file import load
from tests.support import GECNN, TINY, gecnn, refused

ROOT = Path(__file__).parents[1]
SHORT = ["evolve", *TINY, "--evaluations", "6", "--retrain", "1", "--set", "final.finalists=1"]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    return folder, gecnn(*SHORT, cwd=folder).stdout


def test_a_log_has_plain_timestamped_lines_that_name_the_devices(searched):
    log = searched[1].split("\n\n")[0]
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [ -~]+$", line) for line in log.splitlines())
    assert "a demonstration" in log and "x CPU core" in log and "/6 evaluations" in log


def test_a_terminal_gets_a_live_display(tmp_path):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*GECNN, *SHORT], cwd=tmp_path, env=environment, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        screen = subprocess.run(["cat"], stdin=ours, capture_output=True).stdout.decode()
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"\x1b\[2K[^\n]* best 0\.\d{4}, \d+/\d+ cores busy, \d:\d\d:\d\d left", screen)


@pytest.mark.parametrize("command", ["--help", "status", "history", "decode paper 1,2,3"])
def test_the_short_commands_load_neither_torch_nor_mpi(command, searched):
    imports = gecnn(*command.split(), cwd=searched[0], env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "gecnn.cli" in imports and not re.search(r"\| +(torch|mpi4py|sklearn)\b", imports)


def test_a_search_without_a_launcher_needs_no_mpi_library(tmp_path):
    assert "Winner" in gecnn(*SHORT, cwd=tmp_path, env={"MPI4PY_LIBMPI": "/no/libmpi.so"}).stdout


def test_the_wheel_holds_the_grammar_the_presets_and_the_sample(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    output = gecnn(*SHORT, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")}).stdout
    assert f"from {tmp_path / 'site/gecnn/data'}" in output and "Winner" in output


def test_a_grammar_without_a_valid_network_is_refused_with_the_cause_and_leaves_no_checkpoint(tmp_path):
    (tmp_path / "g.bnf").write_text("<n> ::= Conv2D 8 29 Dense 10 | Conv2D 8 31 Dense 10")
    assert "does not fit its input of 28x28x1" in refused("evolve", "--grammar", "g.bnf", cwd=tmp_path)
    assert not (tmp_path / "checkpoint.h5").exists()


LATE_WARNING = """
import os, signal, gecnn.cli

class Late:
    def __del__(self, kill=os.kill, pid=os.getpid(), number=signal.SIGUSR1):
        kill(pid, number)

late = Late()  # deleted as the interpreter ends, after it has dropped its handlers
gecnn.cli.main()
"""


def test_a_warning_that_comes_as_a_rank_exits_does_not_kill_it(tmp_path):
    assert "no_such" in refused(
        "evolve", "no_such", cwd=tmp_path, program=[sys.executable, "-c", LATE_WARNING]
    )


def test_a_command_that_names_data_gets_the_modern_search_and_not_the_demonstration(tmp_path):
    options = "--evaluations", 1, "--retrain", 0, "--epochs", 1, "--set", "data.train_images=100"
    log = gecnn("evolve", "--data", "fashion-sample", *options, cwd=tmp_path).stdout
    search = load(tmp_path / "checkpoint.h5").experiment.search
    assert "demonstration" not in log and "grammar modern, recipe modern" in log
    assert (search.max_flops, search.max_parameters) == (40e6, 500e6)


@pytest.mark.parametrize("sink", ["| head -1", "> /dev/full"])
def test_a_search_outlives_its_log(sink, tmp_path):
    gecnn(*SHORT, cwd=tmp_path, launcher=["bash", "-c", f'set -o pipefail; "$@" {sink}', "bash"])
    assert load(tmp_path / "checkpoint.h5").stage == "done"


@pytest.mark.parametrize("command", ["history", "history --json", "status", "decode paper 1,2,3"])
def test_a_result_that_meets_a_full_disk_is_an_error(command, searched):
    launcher = "sh", "-c", '"$@" > /dev/full', "sh"
    assert "No space left" in refused(*command.split(), cwd=searched[0], launcher=launcher, status=1)
