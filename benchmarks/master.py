"""How many results a second the master takes, and how long a large checkpoint takes to resume and to show.

python -m benchmarks.master [--candidates 100000] [--ranks 3] [--mpirun PATH]

A hash of the tokens stands in for training. Each figure is the wall time of a whole process, from its start.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path

import gecnn
from gecnn.checkpoint import file
from gecnn.config.experiment import override

EPOCHS = 50


def stand_in(tokens):
    return zlib.crc32(" ".join(tokens).encode()) / 2**32


def search(checkpoint, engine, evaluations):
    settings = {"search.engine": engine, "search.evaluations": evaluations, "search.parallel": 64}
    gecnn.evolve(settings=settings, fitness=stand_in, checkpoint=checkpoint, quiet=True)


def timed(*command):
    """When it started, its seconds, and a text that adds the CPU time of all its processes."""
    started, before = time.time(), os.times()
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.time() - started, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return started, seconds, f"{seconds:.1f} s ({cpu:.1f} s of CPU)"


def searching(*arguments):
    return sys.executable, "-m", "benchmarks.master", "--search", *arguments


def throughput(name, launcher, checkpoint, engine, evaluations):
    _, seconds, took = timed(*launcher, *searching(checkpoint, engine, evaluations))
    ends = sorted(c.result.ended for c in file.load(checkpoint).candidates if c.trained)
    last = ends[-len(ends) // 4 :]
    print(
        f"{name}, {engine} engine: {len(ends):,} results in {took}, {len(ends) / seconds:,.0f} a "
        f"second ({len(last) / (last[-1] - last[0]):,.0f} over the last quarter)",
        flush=True,
    )


def resume_and_status(checkpoint):
    """With learning curves, which make up most of a real checkpoint, and the default engine."""
    record = file.load(checkpoint)
    for candidate in record.candidates:
        candidate.result = replace(candidate.result, curve=(candidate.result.fitness or 0.0,) * EPOCHS)
    file.save(checkpoint, replace(record, experiment=override(record.experiment, {"search.engine": "tree"})))
    count = len(record.candidates)
    print(f"checkpoint: {count:,} candidates, {checkpoint.stat().st_size / 1e6:.0f} MB")
    print(f"status: {timed(sys.executable, '-m', 'gecnn', 'status', checkpoint)[2]}", flush=True)
    started, _, took = timed(*searching(checkpoint, "tree", count + 1))
    first = file.load(checkpoint).candidates[-1].result.ended - started
    print(f"resume: {first:.1f} s to its first new result; with the last save and the exit, {took}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--candidates", type=int, default=100_000)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--mpirun", default=Path(sys.executable).with_name("mpirun"))
    parser.add_argument("--search", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.search:
        return search(*options.search)
    print(f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} before")
    with tempfile.TemporaryDirectory() as scratch:
        folder, mpi = Path(scratch), (options.mpirun, "-n", options.ranks)
        throughput("local", (), folder / "local.h5", "random", options.candidates)
        throughput(f"MPI with {options.ranks} ranks", mpi, folder / "mpi.h5", "random", options.candidates)
        throughput("local", (), folder / "tree.h5", "tree", 300)  # bound by its surrogate, not by the master
        resume_and_status(folder / "local.h5")
    print(f"load {os.getloadavg()[0]:.1f} after")


if __name__ == "__main__":
    main()
