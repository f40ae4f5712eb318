"""The process that trains: `python -m gecnn.cluster.child PIPE PARENT`, started by a supervisor."""

import ctypes
import os
import signal
import sys
import traceback
from multiprocessing.connection import Connection

from gecnn.cluster.messages import Fault, Halt, Ready, Start
from gecnn.errors import GecnnError
from gecnn.training.job import Evaluator

PR_SET_PDEATHSIG = 1


def open_evaluator(start: Start) -> Evaluator:
    if start.setup.fitness:
        from gecnn.training.scorer import Scorer

        return Scorer(start.setup)
    if start.setup.data:
        from gecnn.training.trainer import Trainer

        return Trainer(start.setup, start.gpu is not None)
    from gecnn.training.examiner import Examiner

    return Examiner(start.gpu is not None)


def work(pipe: Connection, evaluator: Evaluator) -> None:
    while True:
        while not evaluator.busy or pipe.poll():
            if isinstance(order := pipe.recv(), Halt):
                for report in evaluator.save():
                    pipe.send(report)
                return
            evaluator.submit(order)
        for report in evaluator.advance():
            pipe.send(report)


def describe(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    if isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__ or "allocate memory" in text:
        return f"out of memory: {text}"
    return text if isinstance(error, GecnnError) else f"crashed: {type(error).__name__}: {text}"


def main(pipe: Connection, parent: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    ready = False
    try:
        sys.path[:], start = pipe.recv()
        evaluator = open_evaluator(start)
        pipe.send(Ready())
        ready = True
        work(pipe, evaluator)
    except (EOFError, ConnectionError):
        return  # the supervisor is gone
    except Exception as error:
        reason = describe(error)
        if reason.startswith("crashed"):
            traceback.print_exc()
        pipe.send(Fault(reason, blameless=not ready or isinstance(error, GecnnError)))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])), int(sys.argv[2]))
    sys.stdout.flush()
    os._exit(0)  # tearing torch down takes long, and after a CUDA fault it may never end
