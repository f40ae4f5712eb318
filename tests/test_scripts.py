"""Lints the shell scripts and the container files, and holds the files that come in pairs together."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require

ROOT = Path(__file__).parents[1]
PATTERNS = ".ci/run", "containers/*.sh", "scripts/*.sh", "slurm/*.sh", "slurm/*.sbatch", "tests/*.sh"
DEFINITION = (ROOT / "apptainer.def").read_text()


def passes(*command, stdin=None):
    done = subprocess.run(command, cwd=ROOT, input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def shellcheck(*arguments, stdin=None):
    require(shutil.which("shellcheck"), "shellcheck, which `make test` installs as root")
    passes("shellcheck", "--external-sources", *arguments, stdin=stdin)


def section(name):
    return re.search(rf"^%{name}\n((?: .*\n)+)", DEFINITION, re.MULTILINE)[1]


def test_the_shell_scripts_are_clean():
    shellcheck(*(script for pattern in PATTERNS for script in ROOT.glob(pattern)))


@pytest.mark.parametrize("name", ["post", "environment", "runscript"])
def test_the_shell_in_the_apptainer_definition_is_clean(name):
    shellcheck("--shell=sh", "-", stdin=section(name).replace("/opt/gecnn/", ""))


def test_the_dockerfile_is_clean():
    tally = Path(sys.executable).with_name("tally")
    require(tally.exists(), "tally-cli, from the dev extra")
    # The slow checks would ask a registry about the base.
    passes(tally, "lint", "--slow-checks=off", "--fail-level=info", "Dockerfile")


def test_both_images_take_the_same_arguments():
    docker = re.findall(r"^ARG (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    apptainer = section("arguments").split()
    assert apptainer == ["BOOTSTRAP=docker", *docker]
    assert {*re.findall(r"{{ (\w+) }}", DEFINITION)} == {default.split("=")[0] for default in apptainer}


def test_both_images_get_the_same_files():
    docker = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert docker == section("files").split()[::2]
    assert [name for name in docker if not (ROOT / name).exists()] == []


def test_the_sbatch_scripts_differ_only_in_their_experiment():
    cifar10, mnist = ((ROOT / f"slurm/{name}.sbatch").read_text() for name in ("cifar10", "mnist"))
    assert cifar10.replace("cifar10", "mnist").replace("CIFAR-10", "MNIST") == mnist
    modern = (ROOT / "slurm/cifar10-modern.sbatch").read_text()
    assert cifar10.replace("cifar10", "cifar10-modern").replace("paper's", "modern") == modern


def test_the_sbatch_scripts_ask_for_a_master_eight_gpus_and_a_warning():
    options = re.findall(r"^#SBATCH (\S+)", (ROOT / "slurm/cifar10.sbatch").read_text(), re.MULTILINE)
    assert {"--nodes=1", "--gpus-per-node=8", "--ntasks-per-node=9", "--signal=B:USR1@60"} <= {*options}
