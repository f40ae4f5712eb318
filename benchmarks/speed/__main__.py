"""Seconds per network for gecnn and its peers, on the same networks, as Markdown.

usage: python -m benchmarks.speed [--quick] [OPTION]...    (what `make bench` runs)

The Keras peers need `pip install -e '.[bench]'`, and on a GPU also `pip install 'jax[cuda13]'`, or
'jax[cuda12]' if torch is built for CUDA 12. Progress goes to standard error.
"""

import argparse
import math
import os
import sys
from dataclasses import asdict, replace
from importlib.util import find_spec

import torch

from benchmarks.speed.contenders import GECNN, PEERS, run
from benchmarks.speed.families import FAMILIES, SHAPES, Size, make_case, subset
from benchmarks.speed.method import hardware, method
from benchmarks.speed.table import table
from gecnn.training.device import open_device

GPU = Size(networks=16, compiled=8, images=40_000, max_flops=2 * 10**9, sample_epochs=3, sample_steps=None)
CPU = Size(networks=3, compiled=1, images=5120, max_flops=40 * 10**6, sample_epochs=2, sample_steps=4)
LEAST_FLOPS = 20_000_000  # below it, the modern grammar runs out of networks for 96x96 images
SIZES = {
    "networks": "drawn for each family and shape",
    "compiled": "of a row's networks, for the peers that compile",
    "images": "in an epoch",
    "max_flops": "of a drawn network for 32x32 images; it grows with their side",
    "sample_epochs": "passes in a sample, at least 2",
    "sample_steps": "steps in each pass, for 32x32 images",
}


def positive(text: str) -> int:
    if not 1 <= float(text) < math.inf:
        raise ValueError(text)
    return int(float(text))


def parse(gpu: bool) -> tuple[argparse.Namespace, Size]:
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS, description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="two small rows, unless others are named")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, help="probes is networks.txt, for cifar")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seed", type=int, default=0, help="of the drawn networks")
    for name, meaning in SIZES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=positive, metavar="N", help=meaning)
    options, size = parser.parse_args(), GPU if gpu else CPU
    if options.sample_epochs == 1:
        parser.error("--sample-epochs must be at least 2, since the first takes the compiling")
    if options.max_flops and options.max_flops < LEAST_FLOPS:
        parser.error(f"--max-flops must be at least {LEAST_FLOPS:,}")
    if missing := {name for peer in options.peers for name in PEERS[peer].needs if not find_spec(name)}:
        parser.error(f"pip install -e '.[bench]' for {', '.join(sorted(missing))}, or choose other --peers")
    options.families = options.families or (["shallow", "modern"] if options.quick else FAMILIES)
    options.shapes = options.shapes or (["cifar"] if options.quick else SHAPES)
    if options.quick:
        size = replace(size, networks=2, compiled=1)
    return options, Size(**{name: getattr(options, name) or value for name, value in asdict(size).items()})


def main() -> None:
    gpu = torch.cuda.is_available()
    (options, size), device = parse(gpu), open_device(gpu)
    peers = [peer for name, peer in PEERS.items() if name in options.peers]
    if (core := None if gpu else max(os.sched_getaffinity(0))) is not None:
        os.sched_setaffinity(0, {core})  # every contender inherits it
    cases = [
        make_case(family, SHAPES[shape], size, options.seed, gpu, device.precision is torch.bfloat16)
        for family in options.families
        for shape in (["cifar"] if family == "probes" else options.shapes)
    ]
    few = [subset(case, size.compiled, options.seed) for case in cases]
    eager = [peer for peer in peers if not peer.compiles]
    if few == cases or eager == peers:
        tables = {"All networks": (cases, peers)}
    else:
        tables = {"All networks, without the peers that compile": (cases, eager), "A subset": (few, peers)}
    if gpu:  # fills Triton's cache on disk, whose kernels serve all later networks
        run(GECNN, [replace(case, epochs=1) for case in cases])
    timings = {}
    for contender in GECNN, *peers:
        wanted = (case for rows, group in tables.values() if contender in (GECNN, *group) for case in rows)
        timings[contender] = run(contender, list(dict.fromkeys(wanted)))
    print(
        f"`{' '.join(['python -m benchmarks.speed', *sys.argv[1:]])}`.",
        hardware(device.platform, core, peers),
    )
    for title, (rows, group) in tables.items():
        print(f"\n**{title}**\n\n{table(rows, group, timings)}")
    print(f"\n{method(cases)}")
    sys.exit(not all(all(measured.values()) for measured in timings.values()))


if __name__ == "__main__":
    main()
