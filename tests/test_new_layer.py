"""A new layer takes an entry in the table of layers and a builder, as docs/architecture.md says."""

import shutil
from pathlib import Path

from safetensors.numpy import load_file

from tests.support import TINY, gecnn

PACKAGE = Path(__file__).parents[1] / "gecnn"
ENTRIES = {
    "network/layers.py": (
        'LayerSpec("Residual"),',
        'LayerSpec("PReLU", (), lambda _, s: LayerStats(s, s[-1])),',
    ),
    "training/builders.py": ('"Dense": _dense,', '"PReLU": lambda node: _call(nn.PReLU, node.input[-1]),'),
}


def test_a_layer_with_two_entries_is_searched_trained_drawn_and_exported(tmp_path):
    package = shutil.copytree(PACKAGE, tmp_path / "site/gecnn")
    for name, (neighbour, entry) in ENTRIES.items():
        (package / name).write_text((package / name).read_text().replace(neighbour, f"{neighbour} {entry}"))
    (tmp_path / "g.bnf").write_text("<n> ::= Conv2D [2, 3] 3 PReLU MaxPooling2D 4 Dense 10")
    there = {"cwd": tmp_path, "env": {"PYTHONPATH": str(package.parent)}}
    gecnn("evolve", *TINY, "--grammar", "g.bnf", "--retrain", 1, "--set", "final.finalists=1", **there)
    gecnn("report", **there)
    gecnn("export", **there)
    assert "nn.PReLU" in (tmp_path / "model/model.py").read_text()
    slopes = load_file(tmp_path / "model/model.safetensors")["2.weight"]
    assert slopes.ndim == 1 and (slopes != 0.25).all()  # their first value
