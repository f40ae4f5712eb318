"""The hardware, the versions and what each contender did, to be printed with the figures."""

import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed.case import Case
from benchmarks.speed.contenders import Contender


def hardware(device: str, core: int | None, peers: Sequence[Contender]) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = ("Host:" if core is None else "One core of") + f" {model[1] if model else platform.machine()}"
    packages = sorted({name for peer in peers for name in peer.needs})
    versions = (f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in packages))
    return f"{host}; {device}, {', '.join(versions)}."


def method(cases: Sequence[Case]) -> str:
    gpu, epochs = cases[0].gpu, cases[0].sample_epochs
    precision = "bfloat16" if cases[0].half else "float32"
    fewest, most = (extreme(case.sample_steps for case in cases) for extreme in (min, max))
    keras = (
        f"{precision}, with an epoch as one scan"
        if gpu
        else "float32, with its scan cut into single compiled steps"
    )
    notes = [
        "Figures are mean seconds per network for a whole training on random pixels, without validation, "
        "with set-up and compiling; in brackets, without the peer's. MFLOP is the mean for one image.",
        f"~ is scaled from {epochs} passes of {fewest}{f' to {most}' * (most > fewest)} steps. What the "
        "first takes beyond the later ones counts once, as set-up and compiling.",
        "Each contender has its own process, and first trains one small network off the clock.",
        f"gecnn computes in {precision}. All but the DataLoader's loop have its settings for malloc.",
        f"The DataLoader's loop has torch's defaults: float32{' with TF32 convolutions' * gpu} and NCHW. "
        f"The other PyTorch peers have {precision}, channels-last tensors and fused Adam.",
        f"Keras runs on JAX in {keras}{', which are its faster settings on a CPU' * (not gpu)}.",
    ]
    if gpu:
        notes.append("gecnn trains a row's networks to the end, several at once, with Triton's cache warm.")
    if any(case.family == "modern" for case in cases):
        notes.append(
            "On modern networks gecnn runs its whole recipe, with standardising, shifts, flips, label "
            "smoothing and Muon. The peers run only Adam on the images as they are."
        )
    return "\n".join(f"- {note}" for note in notes)
