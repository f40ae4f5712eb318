"""Decides which of its fast features a device can be trusted with, before a search and for `doctor`."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from gecnn.cluster.messages import Job, Notice
from gecnn.records import Outcome, Result
from gecnn.training.comparison import Comparison
from gecnn.training.device import Device, open_device
from gecnn.training.evaluator import SerialEvaluator
from gecnn.training.fallback import GRAPHS, KERNELS, Fallbacks, is_out_of_memory, one_line
from gecnn.training.training_check import compare_graphs, compare_learner


class DeviceCheck(SerialEvaluator):
    """For `doctor`: checks the device for a job's recipe."""

    def __init__(self, gpu: bool) -> None:
        super().__init__()
        self.device = open_device(gpu)

    def evaluate(self, job: Job) -> Result:
        device, recipe = self.device, job.config.recipe
        fault = _step_fault(device, recipe) or _graph_fault(device, recipe)
        features = [
            f"its {name}" for name, used in ((KERNELS, device.kernels), (GRAPHS, device.graphs)) if used
        ]
        reason = fault or f"{' and '.join(features) or 'its steps'} agree with the reference"
        return Result(Outcome.FAILED if fault else Outcome.OK, reason=reason, platform=device.platform)


def check_device(device: Device, recipe: str, fallbacks: Fallbacks) -> tuple[Device, list[Notice]]:
    """The device without the features that fail for this recipe, and a notice for each of those."""
    faults = {}
    if device.kernels and (fault := _try(KERNELS, lambda: _step_fault(device, recipe), fallbacks)):
        device, faults[KERNELS] = replace(device, kernels=False), fault
    if device.graphs and (fault := _try(GRAPHS, lambda: _graph_fault(device, recipe), fallbacks)):
        device, faults[GRAPHS] = replace(device, graphs=False), fault
    platform = device.platform + "".join(f", without {feature}" for feature in faults)
    notices = [Notice(f"training without {name}, which is slower: {fault}") for name, fault in faults.items()]
    return replace(device, platform=platform), notices


def _try(feature: str, find_fault: Callable[[], str], fallbacks: Fallbacks) -> str:
    if feature in fallbacks.crashed:
        return f"their check {fallbacks.crashed[feature]}"
    with fallbacks.attempt(feature):
        return find_fault()


def _step_fault(device: Device, recipe: str) -> str:
    """Of the kernels, if the device has them, and of a training without graphs."""
    try:
        if device.kernels:
            from gecnn.training.kernel_check import USED, compare_kernel  # CPU builds of torch lack Triton

            if fault := _first_fault(compare_kernel(name, device) for name in USED[recipe]):
                return fault
        return _first_fault(compare_learner(device, recipe))
    except Exception as error:  # each of Triton's stages, and the C compiler, fails in its own way
        if not device.kernels or is_out_of_memory(error):
            raise
        torch.cuda.synchronize()  # raises if the error has killed the CUDA context
        return f"a kernel cannot be built or run: {type(error).__name__}: {one_line(error)}"


def _graph_fault(device: Device, recipe: str) -> str:
    """An exception ends the process, since a capture may be left open."""
    return _first_fault(compare_graphs(device, recipe)) if device.graphs else ""


def _first_fault(comparisons: Iterable[Comparison]) -> str:
    return next((str(comparison) for comparison in comparisons if not comparison.passed), "")
