"""Times the report of a large made-up search: its writing, and the page in Chromium.

python -m benchmarks.report [CANDIDATES]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from gecnn.checkpoint.file import save
from tests.test_report import launch, made_up


def main(count: int = 10_000) -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        save(folder / "checkpoint.h5", made_up(count // 5, runs=5, epochs=50, classes=100, stages=6))
        began = time.monotonic()
        subprocess.run([sys.executable, "-m", "gecnn", "report"], cwd=folder, check=True)
        print(
            f"written in {time.monotonic() - began:.1f} s, {(folder / 'report.html').stat().st_size:,} bytes"
        )
        page = launch(playwright).new_page()
        steps = {
            "opening, until the last plot is drawn": lambda: (
                page.goto((folder / "report.html").as_uri()),
                page.wait_for_selector("[data-drawn]"),
            ),
            "sorting by text": lambda: page.click("th.network"),
            "filtering": lambda: page.fill(".candidates input", "silu"),
        }
        for step, act in steps.items():
            began = time.monotonic()
            act()
            print(f"{step}: {time.monotonic() - began:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
