"""What an MPI launcher says of this process, read without loading an MPI library."""

import atexit
import os
import signal
import sys

PARENT = os.getppid()  # the launcher, or its agent on this node

# The innermost launcher first: mpirun inside a Slurm job inherits Slurm's. SLURM_NTASKS is not among
# them, since a lone process in a batch script inherits that too.
VARIABLES = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)


def announced() -> tuple[str, int, int]:
    """The variable that gives the number of ranks, that number, and this process's rank."""
    for size, rank in VARIABLES:
        if os.environ.get(size, "").isdigit():
            return size, int(os.environ[size]), int(os.environ.get(rank, 0))
    return "", 1, int(os.environ.get("PMIX_RANK", 0))


def launched() -> bool:
    """Whether there may be other ranks. Some PMIx launchers give no size."""
    variable, size, _ = announced()
    return size > 1 or (not variable and "PMIX_RANK" in os.environ)


@atexit.register
def _die_of_an_early_exception() -> None:
    """MPICH's launcher overlooks a rank that exits before MPI_Init, for which the others then wait.

    It does notice a killed one. What fails so early is mostly an import, on a node with a broken install.
    """
    if hasattr(sys, "last_value") and announced()[0] == "PMI_SIZE" and launched():
        mpi = sys.modules.get("mpi4py.MPI")
        if not (mpi and mpi.Is_initialized()):
            sys.stdout.flush()
            signal.raise_signal(signal.SIGKILL)
