"""`gecnn status`: the state of a search."""

import json
from pathlib import Path

from gecnn.checkpoint.file import load
from gecnn.results.status import render
from gecnn.results.summary import summarise


def run(checkpoint: Path, as_json: bool) -> None:
    summary = summarise(load(checkpoint))
    print(json.dumps(summary, indent=2) if as_json else render(summary))
