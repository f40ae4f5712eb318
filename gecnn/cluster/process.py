"""One trainer process, seen from its supervisor."""

import contextlib
import os
import signal
import subprocess
import sys
from multiprocessing import Pipe

from gecnn.cluster.messages import Fault, Halt, Ready, Start
from gecnn.cluster.signals import STOPS
from gecnn.cluster.watchdog import Watchdog
from gecnn.training.job import Job, Report

START_SECONDS = 600  # importing torch from a busy shared file system
KILL_SECONDS = 5  # a process stuck in a driver outlasts SIGKILL
KILLED = "killed by SIGKILL, as happens when memory runs out"
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # glibc would hand every large tensor back to the kernel, and fault its pages in again at each step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    # oneDNN would keep kernels for a thousand shapes, long after their networks are gone.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    "LRU_CACHE_CAPACITY": "128",
}


class TrainerProcess:
    def __init__(self, start: Start) -> None:
        self.pipe, theirs = Pipe()
        command = [sys.executable, "-P", "-m", "gecnn.cluster.child", str(theirs.fileno()), str(os.getpid())]
        # Launchers forward signals to children too. The mask is inherited, so there is no moment without it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **ENVIRONMENT, "CUDA_VISIBLE_DEVICES": start.gpu or ""},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()  # so that the child's death reads as the end of the pipe
        self.hang_seconds, self.watchdog = start.setup.experiment.cluster.hang_seconds, Watchdog()
        self.ready, self.jobs = False, 0
        self.fault: Fault | None = None
        self._send((sys.path, start))

    def submit(self, job: Job, first: bool) -> None:
        """`first` if the trainer was idle, and so silent with reason."""
        if first:
            self.watchdog.feed()
        self.jobs += 1
        self._send(job)

    def halt(self) -> None:
        self._send(Halt())

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `poll` will find it dead
            self.pipe.send(message)

    def poll(self, busy: bool) -> list[Report]:
        """The reports so far. If the process has ended or hangs, `fault` is set."""
        reports = []
        try:
            while not self.fault and self.pipe.poll():
                message = self.pipe.recv()
                self.watchdog.feed()
                if isinstance(message, Ready):
                    self.ready = True
                elif isinstance(message, Fault):
                    self.fault = message
                else:
                    reports.append(message)
        except (EOFError, OSError):
            self.fault = Fault(self._cause_of_death(), blameless=False)
        limit = self.hang_seconds if self.ready else max(self.hang_seconds, START_SECONDS)
        if busy and not self.fault and self.watchdog.silence() > limit:
            self.fault = Fault(
                f"hung: no step finished in {limit:g} s (cluster.hang_seconds)", not self.ready
            )
        return reports

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_SECONDS)
        status = self.process.returncode or 0
        if status == -signal.SIGKILL:
            return KILLED
        return f"crashed: {signal.strsignal(-status)}" if status < 0 else f"crashed: exit status {status}"

    def kill(self) -> None:
        self.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_SECONDS)
        self.pipe.close()
