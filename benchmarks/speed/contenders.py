"""Who is measured, each in a process of its own."""

import os
import pkgutil
import sys
import tempfile
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from time import monotonic
from unittest.mock import patch

from benchmarks.speed.case import CLASSES, Case, Timing
from gecnn.cluster.process import ENVIRONMENT
from gecnn.network.assembly import assemble

# What a search pays once, such as loading libraries and compiling headers, is spent on this network.
WARM_UP = "Conv2D 8 3x3 relu, MaxPooling2D 2x2 valid, Dropout 0.5, Dense 8, Dense 10"


@dataclass(frozen=True)
class Contender:
    title: str
    function: str  # by name, so that no process imports another's libraries
    compiles: bool = False
    needs: tuple[str, ...] = ()


KERAS = "keras", "jax", "optax"
GECNN = Contender("gecnn", "gecnn_trainer:measure")
PEERS = {
    "loader": Contender("PyTorch, DataLoader", "torch_peers:loader"),
    "resident": Contender("PyTorch, data on device", "torch_peers:resident"),
    "compile": Contender("`torch.compile`", "torch_peers:compiled", True),
    "fit": Contender("Keras `fit`", "keras_peers:fit", True, KERAS),
    "scan": Contender("Keras, XLA scan", "keras_peers:scan", True, KERAS),
}


def _environment(contender: Contender, gpu: bool, scratch: str) -> dict[str, str]:
    if contender is GECNN:
        return ENVIRONMENT
    # The allocator's settings are worth up to a third on a CPU, and any peer that is tuned could have them.
    allocator = {name: value for name, value in ENVIRONMENT.items() if name.startswith("MALLOC")}
    return {
        **({} if contender is PEERS["loader"] else allocator),
        "KERAS_BACKEND": "jax",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # A search's networks are all new, so no earlier run of this program may have compiled them.
        "TORCHINDUCTOR_CACHE_DIR": scratch,
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        **({} if gpu else {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}),
    }


def _call(function: str, case: Case) -> Timing:
    return pkgutil.resolve_name(f"benchmarks.speed.{function}")(case)


def _warm_up(case: Case) -> Case:
    network = assemble([WARM_UP], case.image, CLASSES)
    return replace(case, family="shallow", networks=(network,), batch=32, epochs=1, steps=4, sample_steps=4)


def run(contender: Contender, cases: Sequence[Case]) -> dict[Case, Timing | None]:
    """None for a case that failed, which should not cost the rest of a long run."""
    timings: dict[Case, Timing | None] = {}
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.dict(os.environ, _environment(contender, cases[0].gpu, scratch)),
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        for case in _warm_up(cases[0]), *cases:
            started = monotonic()
            try:
                timings[case] = process.submit(_call, contender.function, case).result()
            except Exception:
                traceback.print_exc()
                timings[case] = None
            what = (
                f"{len(case.networks)} {case.family}, {'x'.join(map(str, case.image))}"
                if case in cases
                else "warm-up"
            )
            print(f"{contender.title}: {what} took {monotonic() - started:.0f} s", file=sys.stderr)
    return {case: timings[case] for case in cases}
