"""The process that trains, started by a supervisor."""

import ctypes
import gc
import io
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from typing import Any

from gecnn.cluster.messages import Fault, Halt, Ready, Start
from gecnn.errors import GecnnError
from gecnn.training.evaluator import Evaluator
from gecnn.training.fallback import Fallbacks, is_out_of_memory, one_line

PR_SET_PDEATHSIG = 1


class LossyOutput(io.FileIO):
    """A fitness function's print must not fail because nobody reads the log any more."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError:
            return len(content)


def open_evaluator(start: Start, pipe: Connection) -> Evaluator:
    if start.setup.fitness:
        from gecnn.training.fitness import FitnessEvaluator

        return FitnessEvaluator(start.setup)
    if start.setup.data:
        from gecnn.training.trainer import Trainer

        return Trainer(start.setup, start.gpu is not None, fallbacks=Fallbacks(start.crashed, pipe.send))
    from gecnn.training.device_check import DeviceCheck

    return DeviceCheck(start.gpu is not None)


def work(pipe: Connection, evaluator: Evaluator) -> None:
    while True:
        while not evaluator.busy or pipe.poll():
            if isinstance(command := pipe.recv(), Halt):
                for report in evaluator.save():
                    pipe.send(report)
                return
            evaluator.submit(command)
        for report in evaluator.advance():
            pipe.send(report)


def diagnose(error: Exception, ready: bool) -> Fault:
    kind, text = type(error).__name__, one_line(error)
    if is_out_of_memory(error):
        return Fault(f"out of memory: {text or kind}", worker_at_fault=not ready)
    if isinstance(error, GecnnError):
        return Fault(text, worker_at_fault=True)
    traceback.print_exception(error)
    # A full or broken disk under Triton's cache would spare the known-good network, whose kernels are there.
    return Fault(f"crashed: {kind}: {text}", worker_at_fault=not ready or isinstance(error, OSError))


def main(descriptor: int, parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    os.set_inheritable(descriptor, False)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            LossyOutput(number, "w", closefd=False), errors="backslashreplace", write_through=True
        )
        for number in (1, 2)
    )
    pipe, ready = Connection(descriptor), False
    try:
        gc.disable()  # collections would take a quarter of the time of importing torch
        evaluator = open_evaluator(pipe.recv(), pipe)
        gc.freeze()
        gc.enable()
        pipe.send(Ready())
        ready = True
        work(pipe, evaluator)
    except Exception as error:
        if os.getppid() == parent:
            pipe.send(diagnose(error, ready))
    os._exit(0)  # tearing torch down takes long, and after a CUDA fault it may never end
