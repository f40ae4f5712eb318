"""Times each short command, from its start to its exit, on a small and a large input.

usage: python -m benchmarks.commands [--seed 0]

The large inputs are drawn anew from the seed. `status` of a far larger search is in benchmarks.master.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.preparation import write_files
from gecnn.checkpoint import file
from tests.test_report import made_up

GENOMES, RULES, CANDIDATES, IMAGES, REPEATS = 20_000, 500, 10_000, 10_000, 3


def seconds(folder: Path, command: str, stdin: str = "", repeats: int = REPEATS) -> str:
    def once() -> tuple[float, float]:
        began, before = time.perf_counter(), sum(os.times()[2:4])
        words = [sys.executable, "-m", "gecnn", *command.split()]
        subprocess.run(words, cwd=folder, input=stdin, text=True, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began, sum(os.times()[2:4]) - before

    wall, cpu = map(median, zip(*(once() for _ in range(repeats)), strict=True))
    return f"{wall:.2f} ({cpu:.2f})"


def long_grammar(rng: Random) -> str:
    rules = (
        f"<r{n}> ::= Conv2D {rng.choice((8, 16, 32))} 3 relu same <r{rng.randint(n + 1, RULES)}> | <r{n + 1}>"
        for n in range(RULES)
    )
    return "\n".join((*rules, f"<r{RULES}> ::= GlobalMaxPooling2D Dense 10"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = Random(parser.parse_args().seed)
    genomes = "\n".join(
        " ".join(map(str, rng.choices(range(256), k=rng.randint(5, 60)))) for _ in range(GENOMES)
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "long.bnf").write_text(long_grammar(rng))
        file.save(folder / "large.h5", made_up(CANDIDATES // 5, runs=5, epochs=50, classes=100, stages=6))
        write_files(folder / "images", range(IMAGES), "png")
        seconds(
            folder,
            "evolve --grammar modern --evaluations 2 --epochs 1 --retrain 1 --set final.epochs=1",
            "",
            1,
        )
        rows = [
            ("--help", "--help", "", ""),
            ("decode paper", "decode paper 1,2,3", "decode paper", f"{GENOMES:,} genomes"),
            ("decode modern", "decode modern 1,2,3", "decode modern", f"{GENOMES:,} genomes"),
            ("check", "check modern", "check long.bnf", f"{RULES} rules"),
            *((c, c, f"{c} large.h5", f"{CANDIDATES:,} candidates") for c in ("status", "history", "report")),
            ("evolve, with nothing left to do", "evolve", "", ""),
            ("export", "export", "", ""),
            (
                "predict",
                "predict model images/0/0.png",
                "predict model images",
                f"{IMAGES:,} images of 28x28",
            ),
            ("evaluate", "evaluate model fashion-sample", "", ""),
        ]
        print(
            "Seconds, with those of CPU in brackets\n| Command | Small | Large | The large input |\n"
            + "|---" * 4
            + "|"
        )
        for name, small, large, what in rows:
            stdin = genomes if name.startswith("decode") else ""
            figures = seconds(folder, small), large and seconds(folder, large, stdin)
            print(f"| `{name}` | {' | '.join(figures)} | {what} |", flush=True)


if __name__ == "__main__":
    main()
