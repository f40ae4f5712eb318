"""gecnn works when it is installed away from the checkout, with only what its package carries."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import TINY, finish, gecnn, start

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def from_a_wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def from_git(folder):
    for name in "gecnn", "grammars":
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, folder)
    for command in "init -q", "add .", "-c user.name=a -c user.email=a@localhost commit -qm a":
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_an_installed_copy_searches_and_reports(source, tmp_path):
    site, work, made = (tmp_path / name for name in ("site", "work", "made"))
    work.mkdir()
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, source(made)], check=True)
    shutil.rmtree(made)
    there = {"cwd": work, "env": {"PYTHONPATH": str(site)}}
    place = finish(
        start("import gecnn; print(gecnn.__file__)", program=[sys.executable, "-c"], **there)
    ).stdout
    assert place.startswith(str(site))
    options = *TINY, "--grammar", "mobile", "--evaluations", 2, "--retrain", 1, "--epochs", 1
    gecnn("evolve", *options, "--set", "final.finalists=1", program=[site / "bin/gecnn"], **there)
    gecnn("report", program=[site / "bin/gecnn"], **there)
    assert "SeparableConv2D" in (work / "report.html").read_text()
