# shellcheck shell=sh
# The environment of both images, sourced as a container starts.

export PATH="/opt/venv/bin:$PATH"
export PYTHONNOUSERSITE=1
# Inside a Slurm job mpirun would call srun, which the image lacks.
export HYDRA_LAUNCHER=fork
# With a container for each rank, one may not read another's memory.
export MPIR_CVAR_CH4_CMA_ENABLE=0 UCX_POSIX_USE_PROC_LINK=n

# Triton's cache belongs in the home, where later jobs find it. Failing that it goes under /tmp, but never
# into a folder of another user's, since it holds code. The `test` built into Apptainer's shell
# takes every folder for read-only.
# The user's TRITON_CACHE_DIR, which Apptainer hides from this script, overrides TRITON_HOME.
if [ -z "${TRITON_HOME:-}" ] && ! env test -w "${HOME:-}"; then
    TRITON_HOME=/tmp/gecnn-triton-$(id -u)
    mkdir -m 700 "$TRITON_HOME" 2>/dev/null || true
    [ "$(stat -c %u "$TRITON_HOME" 2>/dev/null)" = "$(id -u)" ] || TRITON_HOME=$(mktemp -d -p /tmp)
    export TRITON_HOME
fi
