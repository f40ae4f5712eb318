# shellcheck shell=bash
# The body of every sbatch script: `source job.sh EXPERIMENT [OPTIONS OF gecnn evolve]`.
# Runs the search, stops it on Slurm's warning, and requeues the job. The caller sets `warned` on SIGUSR1.

PATIENCE=40 # seconds for the ranks to stop; the warning comes at least 60 before the limit

say() { echo "$(date +%T) job $SLURM_JOB_ID: $*"; }

refuse() {
    say "$*" >&2
    exit 2
}

read_site() {
    local modules
    # shellcheck source=slurm/site.sh
    source "$here/site.sh"
    requeues=${GECNN_REQUEUES:-20}
    [[ $requeues =~ ^(0|[1-9][0-9]*)$ ]] || refuse "GECNN_REQUEUES must be a whole number, not '$requeues'"
    read -ra launcher <<<"${GECNN_LAUNCHER:-}"
    read -ra modules <<<"${GECNN_MODULES:-}"
    if ((${#modules[@]})); then
        # A job submitted with --export may lack the `module` function that a login shell defines.
        # shellcheck source=/dev/null
        command -v module >/dev/null || source /etc/profile
        module load "${modules[@]}" || refuse "cannot load ${modules[*]}; check GECNN_MODULES in $here/site.sh"
    fi
}

need() { command -v "$1" >/dev/null || refuse "$1 is not on the PATH; $2 in $here/site.sh"; }

use_venv() {
    local venv=${GECNN_VENV:-$(dirname "$here")/.venv}
    if [[ -x $venv/bin/gecnn ]]; then
        PATH=$venv/bin:$PATH
    elif [[ -n ${GECNN_VENV:-} ]]; then
        refuse "there is no $venv/bin/gecnn; check GECNN_VENV in $here/site.sh"
    fi
    need gecnn "run 'make demo' in the checkout, or set GECNN_VENV or GECNN_IMAGE"
    ((${#launcher[@]})) || launcher=(mpirun)
    need "${launcher[0]}" "set GECNN_MODULES or GECNN_LAUNCHER"
    start=("${launcher[@]}" -n "$ranks")
}

use_image() {
    local container=(apptainer exec --nv --no-eval --bind "$PWD" --pwd "$PWD")
    need apptainer "add its module to GECNN_MODULES"
    [[ -e $GECNN_IMAGE ]] || refuse "there is no $GECNN_IMAGE; check GECNN_IMAGE in $here/site.sh"
    [[ -d ${GECNN_DATA:-} ]] && container+=(--bind "$(realpath --no-symlinks "$GECNN_DATA")")
    container+=("$GECNN_IMAGE")
    if ((${#launcher[@]} == 0 && nodes == 1)); then
        start=("${container[@]}" mpirun -n "$ranks")
    else # the image's own mpirun cannot reach other nodes
        ((${#launcher[@]})) || launcher=(srun --mpi=pmi2)
        # Hydra would copy this node's GPU list to every node, and a container cannot see its own node's.
        export HYDRA_ENV=none
        start=("${launcher[@]}" -n "$ranks" "${container[@]}")
    fi
}

tune_launcher() {
    # srun, also when mpirun calls it, would obey `sbatch --export` and drop the PATH and the site settings.
    export SLURM_EXPORT_ENV=ALL PATH
    # A rank shares its cores with its trainer, so Open MPI (4, then 5) must not pin it to one.
    export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none
    if [[ ${launcher[0]:-} == ?(*/)srun ]]; then
        export SLURM_KILL_BAD_EXIT=1 # or the other ranks outlive a dead one
        export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # which some versions of srun do not inherit
        # MPICH names its shared memory after the job, and after a requeue hangs on what killed ranks left.
        export MPIR_CVAR_NOLOCAL=1
    else
        # mpirun has srun start one task a node, whose children are the ranks: it needs all of the job's cores.
        unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
        export SLURM_CPU_BIND=none
        ((nodes > 1)) || export HYDRA_LAUNCHER=fork
    fi
}

# Sets `job_id` and `array_task`. One task of an array has the id of the whole array, so a task is addressed
# as ARRAY_TASK. The SLURM_ARRAY variables would not do: a job that a task submits inherits them.
identify_job() {
    local pattern="JobId=$SLURM_JOB_ID ArrayJobId=([0-9]+) ArrayTaskId=([0-9]+) "
    job_id=$SLURM_JOB_ID array_task=
    if [[ $(scontrol show job "$SLURM_JOB_ID") =~ $pattern ]]; then
        job_id=${BASH_REMATCH[1]}_${BASH_REMATCH[2]} array_task=${BASH_REMATCH[2]}
    fi
}

# Sets `arguments`, those of `gecnn evolve`. Of two equal options the later one counts, so the user's wins.
build_arguments() {
    arguments=("$1" --checkpoint "runs/$1${array_task:+/%a}/checkpoint.h5" "${@:2}")
    [[ -n $array_task ]] || return 0
    local index checkpoint
    for index in "${!arguments[@]}"; do
        [[ ${arguments[index]} == --checkpoint ]] && checkpoint=${arguments[index + 1]}
        [[ ${arguments[index]} == --checkpoint=* ]] && checkpoint=${arguments[index]}
    done
    # Tasks that share a checkpoint continue one search, whose seed cannot change.
    [[ $checkpoint == *%a* ]] && arguments=("$1" --seed %a "${arguments[@]:1}")
    arguments=("${arguments[@]//%a/$array_task}")
}

# Whether a process has a handler for SIGUSR1. Until then the signal would kill it.
listens() {
    local caught
    caught=$(sed -n 's/^SigCgt:\s*//p' "/proc/$1/status" 2>/dev/null)
    ((16#${caught:-0} >> ($(kill -l USR1) - 1) & 1))
}

# Signals this node's ranks, each once and as soon as it listens; they tell the others. Through the launcher,
# the signal would also reach ranks that are still starting, and the process that keeps an image mounted.
stop_ranks() {
    local deadline=$((SECONDS + PATIENCE)) entry
    while kill -0 "$search" 2>/dev/null; do
        ((SECONDS < deadline)) || return 1
        for entry in "$roll/$(uname -n)".*; do
            [[ -e $entry ]] && listens "${entry##*.}" && kill -USR1 "${entry##*.}" && rm "$entry"
        done
        sleep 0.1
    done
}

# Sets `status`.
run_search() {
    # Each rank of this node leaves its process id in the roll, under /tmp since a container sees that too.
    roll=$(mktemp -d /tmp/gecnn-ranks.XXXXXX) || exit 1
    trap 'rm -rf "$roll"' EXIT
    # shellcheck disable=SC2016 # expanded by the rank's shell
    local enrol=(sh -c '[ ! -d "$0" ] || : >"$0/$(uname -n).$$"; exec "$@"' "$roll")
    "${start[@]}" "${enrol[@]}" gecnn evolve "${arguments[@]}" &
    search=$!
    # Not `wait`, which would sleep through a signal that came just before it.
    while [[ -z ${warned:-}${terminated:-} ]] && kill -0 "$search" 2>/dev/null; do sleep 0.5; done
    if stop_ranks; then
        wait "$search"
        status=$?
    else
        say "the ranks have not stopped in $PATIENCE s, so the last saved checkpoint stands"
        kill "$search"
        status=75
    fi
}

should_requeue() {
    local job
    ((status != 0 && status != 2)) || return 1
    job=$(scontrol show job "$job_id")
    # Slurm has already cancelled or requeued it, and `scontrol requeue` would revive a cancelled job.
    [[ $job =~ JobState=([A-Z_]+) && ${BASH_REMATCH[1]} != RUNNING ]] && return 1
    # Pre-emption's grace time begins with SIGTERM to the launcher's tasks, which then end with any status.
    # Slurm would take a job that ends within it for finished.
    [[ $job =~ \ PreemptTime=([^[:space:]]+) && ${BASH_REMATCH[1]} != None ]] && return 0
    [[ -z ${terminated:-} ]] && ((status == 75))
}

trap 'terminated=1' TERM
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
nodes=$SLURM_JOB_NUM_NODES
ranks=${SLURM_NTASKS:-$((nodes * ${SLURM_NTASKS_PER_NODE:-1}))}
restarts=${SLURM_RESTART_COUNT:-0}

identify_job
build_arguments "$@"
read_site
if [[ -n ${GECNN_IMAGE:-} ]]; then use_image; else use_venv; fi
tune_launcher
say "start $((restarts + 1)) on $SLURM_JOB_NODELIST: ${start[*]} gecnn evolve ${arguments[*]}"
if ((ranks / nodes <= ${SLURM_GPUS_ON_NODE:-0})); then
    say "some GPUs will have no worker; submit with --ntasks-per-node=$((SLURM_GPUS_ON_NODE + 1))"
fi
run_search
# A launcher may report a rank that it tidied away in place of the master's 75.
[[ -n ${warned:-} ]] && ((status > 2)) && status=75

if ! should_requeue; then
    say "ended with status $status"
elif ((restarts < requeues)); then
    say "stopped with status $status; requeueing"
    scontrol requeue "$job_id" || say "Slurm will not requeue this job; submit it again to go on"
else
    say "stopped after $restarts restarts, the limit of GECNN_REQUEUES; submit it again to go on"
fi
exit "$status"
