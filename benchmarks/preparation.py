"""Time and peak memory of `gecnn data` on a folder, for some images and for ten times as many.

python benchmarks/preparation.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

# Name, suffix, height and width, channels, and the smaller number of images.
LAYER_SPECS = ("28x28 PNG", "png", (28, 28), (), 7_000), ("1200x1600 JPEG", "jpg", (1200, 1600), (3,), 100)


def write_images(folder, suffix, size, channels, numbers):
    for number in numbers:
        coarse = np.random.default_rng(number).integers(256, size=(28, 28, *channels), dtype="u1")
        (path := folder / str(number % 10) / f"{number}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(coarse).resize(size[::-1], Image.Resampling.BILINEAR).save(path)


def measure(folder, store, cores):
    """Seconds, seconds of CPU, and peak MiB."""
    command = [sys.executable, "-m", "gecnn", "data", folder, "--data-dir", store]
    begun = time.monotonic()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - begun, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    cores = sorted(os.sched_getaffinity(0))
    print("| Images | Cores | Seconds | CPU seconds | Peak MiB | Seconds when cached |\n" + "|---" * 6 + "|")
    for name, suffix, size, channels, few in LAYER_SPECS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "images")
            for written, count in (0, few), (few, 10 * few):
                write_images(folder, suffix, size, channels, range(written, count))
                for used in sorted({1, len(cores)}):
                    arguments = folder, Path(scratch, f"store-{used}"), cores[:used]
                    (seconds, cpu, peak), (cached, _, _) = measure(*arguments), measure(*arguments)
                    cells = f"{count:,} of {name}", used, f"{seconds:.1f}", f"{cpu:.1f}", round(peak)
                    print("|", " | ".join(map(str, cells)), f"| {cached:.1f} |", flush=True)


if __name__ == "__main__":
    main()
