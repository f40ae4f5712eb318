"""One trainer process, seen from its supervisor."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from multiprocessing import Pipe

import psutil

from gecnn.cluster.launcher import environment_without_launcher
from gecnn.cluster.messages import Attempt, Fault, Halt, Job, Ready, Report, Start
from gecnn.cluster.signals import STOPS
from gecnn.cluster.watchdog import Watchdog

START_SECONDS = 600  # importing torch from a busy shared file system, or compiling kernels
KILL_SECONDS = 5  # a process stuck in a driver outlasts SIGKILL
KILLED = "killed by SIGKILL, as happens when memory runs out"
# With our sys.path from the first import on: gecnn itself may be found only through it.
PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "import gecnn.training.process as process; process.main(*map(int, sys.argv[1:3]))"
)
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
        # Unbuffered, since it ends by SIGKILL, which would lose what a fitness function has printed.
        command = [sys.executable, "-u", "-c", PROGRAM, *map(str, (theirs.fileno(), os.getpid(), *sys.path))]
        # Launchers forward signals to children too. The mask is inherited, so there is no moment without it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment_without_launcher() | ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": start.gpu or ""},
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()  # so that the child's death reads as the end of the pipe
        self.hang_seconds, self.watchdog = start.setup.cluster.hang_seconds, Watchdog()
        self.ready, self.jobs = False, 0
        self.fault: Fault | None = None
        self.attempt: str | None = None  # the feature that it is trying
        self.readable = select.poll()  # the pipe's own `poll` builds a selector at each call
        self.readable.register(self.pipe, select.POLLIN)
        self._send(start)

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
        reports, ended = [], self.process.poll() is not None  # a fork of it may still hold the pipe open
        try:
            while not self.fault and self.readable.poll(0):
                message = self.pipe.recv()
                self.watchdog.feed()
                if isinstance(message, Ready):
                    self.ready = True
                elif isinstance(message, Attempt):
                    self.attempt = message.feature
                elif isinstance(message, Fault):
                    self.fault = message
                else:
                    reports.append(message)
        except (EOFError, OSError):
            ended = True
        if ended and not self.fault:
            self.fault = Fault(self._cause_of_death(), worker_at_fault=False)
        limit = (
            self.hang_seconds if self.ready and not self.attempt else max(self.hang_seconds, START_SECONDS)
        )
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
        """With what it has started: a hang may well be that of a program that a fitness function runs."""
        if self.process.poll() is None:
            # One by one, since a process group of their own would hide them from the launcher.
            trainer = psutil.Process(self.process.pid)
            for process in trainer, *trainer.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(KILL_SECONDS)
        self.pipe.close()
