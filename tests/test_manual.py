"""Every command and program in the manual runs, page by page, on small data and with small budgets."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gecnn.config.experiment import Experiment
from gecnn.data.sources import SAMPLE
from tests import test_slurm
from tests.support import finish, offline, start
from tests.test_data import write_mnist

slurm = test_slurm.slurm  # a fixture
ROOT, BIN = Path(__file__).parents[1], Path(sys.executable).parent
PAGES = {path.stem: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
SMALL = {
    **{"search.evaluations": 2, "search.runs": 1, "search.max_flops": 20_000_000, "training.epochs": 1},
    **{"final.finalists": 1, "final.retrain": 1, "final.epochs": 1, "data.train_images": 64},
}
SETTINGS = " ".join(f"--set {name}={value}" for name, value in SMALL.items())
# Each of these calls the real program.
WRAPPERS = {
    "gecnn": f'case $1 in evolve | train) set -- "$@" {SETTINGS};; esac; exec {BIN}/gecnn "$@"',
    "mpirun": f'exec {BIN}/mpirun "$@"',
    # Its own --wait looks only every half minute.
    "sbatch": f"""job=$({shutil.which("sbatch")} --parsable "$@") || exit
        while [ -n "$(squeue --noheader --jobs "$job")" ]; do sleep 0.2; done
        ! scontrol show job "$job" | grep JobState= | grep -v COMPLETED ||
            {{ cat slurm-*.out >&2; exit 1; }}""",
    "make": f'exec {shutil.which("make")} --dry-run -C {shlex.quote(str(ROOT))} "$@" > /dev/null',
}
PROGRAM = f"""
import sys, gecnn
evolve = gecnn.evolve
gecnn.evolve = lambda name, settings, fitness=None, **more: evolve(
    name, settings if fitness else settings | {SMALL}, fitness=fitness, **more
)
sys.path.append("model")
exec(sys.argv[1], {{"__name__": "__main__"}})
"""
SEARCHED = "gecnn evolve --data photos"
SAVE_SETTINGS = """import gecnn, gecnn.report.repeating as r
print(r.experiment_file(gecnn.load()), file=open(r.EXPERIMENT, "w"))
print(gecnn.load().grammar, file=open(r.GRAMMAR, "w"))"""
# What a page takes for granted.
BEFORE = {
    "export": SEARCHED,
    "checkpoint": SEARCHED,
    "report": f"""{SEARCHED}; mkdir -p runs/a runs/b; cp checkpoint.h5 runs/a; cp checkpoint.h5 runs/b
        {BIN}/python -c '{SAVE_SETTINGS}'""",
}


def blocks(page):
    """`make containers` runs the images, which take too long to build here."""
    found = re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page], re.M | re.S)
    return [(language, code) for language, code in found if not code.startswith("apptainer build")]


@pytest.fixture
def folder(tmp_path):
    """With the images, the data sets and the parts of a clone that the manual names."""
    with np.load(SAMPLE) as sample:
        images, labels = sample["x_train"][:200, ..., 0], sample["y_train"][:200]
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (place := tmp_path / "photos" / "abc"[label % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"{number}.png")
    Image.fromarray(images[0]).save(tmp_path / "new.jpg")
    write_mnist(tmp_path / "data", digits=images[:28])
    (cifar := tmp_path / "data/cifar-10-batches-bin").mkdir()
    pixels = np.pad(images, ((0, 0), (2, 2), (2, 2))).reshape(len(images), -1)
    rows = np.column_stack([labels.astype("u1"), np.tile(pixels, 3)])
    for name, part in zip(
        [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], np.split(rows[:120], 6), strict=True
    ):
        (cifar / f"{name}.bin").write_bytes(part.tobytes())
    shutil.copytree(ROOT / "slurm", tmp_path / "slurm")
    (wrappers := tmp_path / ".venv/bin").mkdir(parents=True)
    for name, script in WRAPPERS.items():
        (wrappers / name).write_text(f"#!/bin/sh\n{script}\n")
        (wrappers / name).chmod(0o755)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_a_pages_commands_and_programs_run(page, folder, request):
    env = {"PATH": f"{folder}/.venv/bin:{os.environ['PATH']}", "GECNN_VENV": f"{folder}/.venv"}
    env["HYDRA_IFACE"] = "lo"  # this host's name does not resolve in the test's network
    for language, code in [("sh", BEFORE.get(page, "true")), *blocks(page)]:
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", PROGRAM, code]
        if re.search(r"^(sbatch|salloc)", code, re.M):
            request.getfixturevalue("slurm")(*command, cwd=folder, env=env)
        else:
            finish(start(program=command, launcher=offline(), cwd=folder, env=env))


def test_every_link_leads_to_a_file_and_a_heading():
    for page, text in [*PAGES.items(), ("CHANGELOG", (ROOT / "CHANGELOG.md").read_text())]:
        folder = ROOT if page.isupper() else ROOT / "docs"
        for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            target = folder / (name or f"{page}.md")
            assert target.exists(), (page, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, name, anchor)


def test_every_setting_is_in_the_manual():
    manual = "".join(PAGES.values())
    assert [
        name
        for name in Experiment().settings()
        if name not in manual and f"`.{name.split('.')[1]}`" not in manual
    ] == []
