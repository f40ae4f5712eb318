"""Time and peak memory of `gecnn data`, for some images and for ten times as many.

python benchmarks/preparation.py [--images 70000] [--baseline CHECKOUT]

One image in twenty is a near copy of the one before it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image


def picture(number, size=(28, 28), channels=()):
    is_copy = number % 20 == 19
    coarse = np.random.default_rng(number - is_copy).integers(256, size=(14, 14, *channels), dtype="u1")
    return Image.fromarray(coarse ^ is_copy).resize(size[::-1], Image.Resampling.BILINEAR)


def label(number):
    return number // 2 % 10


def write_files(source, numbers, suffix, *form):
    for kind in range(10):
        (source / str(kind)).mkdir(parents=True, exist_ok=True)
    for number in numbers:
        picture(number, *form).save(source / str(label(number)) / f"{number}.{suffix}")


def write_array(source, numbers):
    numbers = np.arange(numbers.stop)
    np.savez(
        source, x=np.array([np.asarray(picture(number)) for number in numbers.tolist()]), y=label(numbers)
    )


def measure(source, store, checkout):
    """Seconds, seconds of CPU, and peak MiB."""
    command = [sys.executable, "-m", "gecnn", "data", source, "--data-dir", store]
    begun = time.monotonic()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, cwd=checkout, env=os.environ | {"PYTHONPATH": checkout}
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.monotonic() - begun, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=70_000, help="the smaller number of small images")
    parser.add_argument("--baseline", help="the checkout of another version, to be timed in the same run")
    arguments = parser.parse_args()
    versions = {"this": str(Path(__file__).parents[1].absolute()), "baseline": arguments.baseline}
    kinds = (
        ("28x28 PNG", "images", arguments.images, write_files, ("png",)),
        ("28x28 in an .npz", "images.npz", arguments.images, write_array, ()),
        ("1200x1600 JPEG", "photos", 100, write_files, ("jpg", (1200, 1600), (3,))),
    )
    print("| Images | Version | Seconds | CPU seconds | Peak MiB | Seconds when cached | Load |")
    print("|---" * 7 + "|")
    for name, file, few, write, form in kinds:
        with tempfile.TemporaryDirectory() as scratch:
            source, store = Path(scratch, file), Path(scratch, "store")
            for numbers in range(few), range(few, 10 * few):
                with ProcessPoolExecutor(1) as writer:  # a child's peak memory starts at its parent's
                    writer.submit(write, source, numbers, *form).result()
                for version, checkout in versions.items():
                    if checkout:
                        (seconds, cpu, peak), (cached, _, _) = (
                            measure(source, store, checkout) for _ in range(2)
                        )
                        figures = (f"{each:.1f}" for each in (seconds, cpu, peak, cached, os.getloadavg()[0]))
                        print(
                            f"| {numbers.stop:,} of {name} | {version} | {' | '.join(figures)} |", flush=True
                        )
                        shutil.rmtree(store)


if __name__ == "__main__":
    main()
