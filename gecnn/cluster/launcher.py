"""What an MPI launcher says of this process, read without loading an MPI library."""

import atexit
import contextlib
import os
import re
import signal
import sys
from collections.abc import Mapping

import psutil

PARENT = os.getppid()  # the launcher, or its agent on this node

# The innermost launcher first: mpirun inside a Slurm job inherits Slurm's. SLURM_NTASKS is not among
# them, since a lone process in a batch script inherits that too.
VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
# Only an mpirun sets these: Open MPI's, and MPICH's Hydra, whose other variables srun sets too.
MPIRUN_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
# The variables that make a process a rank of a job, without the user's settings of the MPI library.
RANK_VARIABLE = re.compile(
    r"PMI_|PMIX_(?!MCA_|INSTALL_PREFIX)|MPI_LOCAL|HYDI_"
    r"|OMPI_(COMM_WORLD_|APP_CTX_|NUM_APP_CTX|FIRST_RANKS|UNIVERSE_SIZE|MCA_(ess|orte_|pmix))"
    r"|SLURM_(STEP_?ID|STEP_NUM_TASKS|PROCID)"
)


def environment_without_launcher() -> dict[str, str]:
    """For a child process, which would otherwise join the job under this process's rank if it loaded MPI."""
    return {name: value for name, value in os.environ.items() if not RANK_VARIABLE.match(name)}


def _started_from_srun_shell() -> bool:
    """Whether the rank variables were only inherited from the shell of `srun --pty`.

    That holds for a command typed there, and for a command in a batch script submitted from there.
    """
    if "SLURM_PTY_PORT" not in os.environ or any(name in os.environ for name in MPIRUN_VARIABLES):
        return False
    task = int(os.environ["SLURM_TASK_PID"])
    with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):  # a container may hide the task
        if os.getsid(task) == task:  # the task with the terminal
            # An interactive shell gives each command its own process group, and a wrapper script does not.
            return os.getpgrp() != task or hasattr(sys, "ps1")  # ps1 marks Python's own prompt
        return any(word.endswith("/slurm_script") for word in psutil.Process(task).cmdline())
    return False


def _own_environment() -> Mapping[str, str]:
    return environment_without_launcher() if _started_from_srun_shell() else os.environ


def rank_from_environment() -> tuple[str, int, int]:
    """The variable that gives the number of ranks, that number, and this process's rank."""
    environment = _own_environment()
    for size, rank in VARIABLES:
        if environment.get(size, "").isdigit():
            return size, int(environment[size]), int(environment.get(rank, 0))
    return "", 1, int(environment.get("PMIX_RANK", 0))


def launched() -> bool:
    """Whether there may be other ranks. Some PMIx launchers give no size."""
    variable, size, _ = rank_from_environment()
    return size > 1 or (not variable and "PMIX_RANK" in _own_environment())


@atexit.register
def _die_of_an_early_exception() -> None:
    """MPICH's launcher overlooks a rank that exits before MPI_Init, for which the others then wait.

    It does notice a killed one. What fails so early is mostly an import, on a node with a broken install.
    """
    if hasattr(sys, "last_value") and rank_from_environment()[0] == "PMI_SIZE" and launched():
        mpi = sys.modules.get("mpi4py.MPI")
        if not (mpi and mpi.Is_initialized()):
            sys.stdout.flush()
            signal.raise_signal(signal.SIGKILL)
