"""`gecnn report`: one HTML page about one search or several."""

from pathlib import Path

from gecnn.report import write_report


def run(checkpoints: list[Path], output: Path) -> None:
    write_report(checkpoints, output)
    print(f"wrote {output}")
