"""Whole searches on a GPU: their time, trainings and accuracy, and how busy they keep the trainer.

usage: python -m benchmarks.speed.searches [--data-dir DIR] [SEARCH]...    (what `make gpu-figures` runs)

Run it from the checkout's root. Each search starts on cold kernel caches, and its checkpoint stays in runs/.
`first-step` ends with one epoch of one network, so its time is an upper bound on that to the first step.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gecnn
from benchmarks.speed.table import heading, line
from gecnn.results.summary import summarise

GECNN = [sys.executable, "-m", "gecnn"]
SEARCHES = {
    "first-step": "cifar10 --engine tree --runs 1 --evaluations 1 --epochs 1 --retrain 0",
    "tree": "benchmarks/cifar10-tree.toml",
    "modern": "benchmarks/cifar10-modern.toml",
    "modern-random": "benchmarks/cifar10-modern.toml --engine random",
    "paper": "cifar10 --runs 1 --retrain 0",
}
HEAD = (
    "`gecnn evolve …`",
    "Seconds",
    "Evaluations (trainings)",
    "Device seconds / wall seconds",
    "Best on validation",
    "Test, mean",
    "Platform",
)


def search(arguments: str, options: list[str], checkpoint: Path) -> tuple[str, ...]:
    """Its row of the table. The wall clock runs from the command's start to its end."""
    command = [*GECNN, "evolve", *arguments.split(), *options, "--checkpoint", str(checkpoint)]
    with tempfile.TemporaryDirectory() as cache:
        cold = {**os.environ, "TRITON_CACHE_DIR": cache, "CUDA_CACHE_PATH": cache}
        started = time.monotonic()
        subprocess.run(command, env=cold, stdout=sys.stderr, check=True)
        seconds = time.monotonic() - started
    record = gecnn.load(checkpoint)
    summary = summarise(record)
    workers = len({c.result.worker for c in record.candidates if c.trained and c.result})
    return (
        f"`{arguments}`",
        f"{seconds:.1f}",
        f"{summary['evaluations']} ({summary['trainings']})",
        f"{summary['device_seconds'] / workers / seconds:.0%}" + f" on each of {workers}" * (workers > 1),
        f"{summary['best'][0]['fitness']:.2%}",
        f"{summary['test']['mean']:.2%}" if summary["test"] else "",
        "; ".join(summary["platforms"]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searches", nargs="*", metavar="SEARCH", help=", ".join(SEARCHES))
    parser.add_argument("--data-dir", default="data")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.searches if name not in SEARCHES]:
        parser.error(f"there is no search {unknown[0]}; choose from {', '.join(SEARCHES)}")
    data, folder = ["--data-dir", arguments.data_dir], Path("runs", time.strftime("figures-%Y%m%d-%H%M%S"))
    rows = [heading(HEAD)]
    try:
        subprocess.run([*GECNN, "data", "cifar10", *data], stdout=sys.stderr, check=True)  # off the clock
        for name in dict.fromkeys(arguments.searches or SEARCHES):
            checkpoint = folder / name / "checkpoint.h5"
            rows.append(line(search(SEARCHES[name], [*data, "--device", "cuda"], checkpoint)))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # gecnn has said why
    finally:
        if rows[1:]:
            print(*rows, sep="\n")


if __name__ == "__main__":
    main()
