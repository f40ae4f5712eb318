#!/bin/bash
# Runs a command, as root, beside a real Slurm whose nodes have 8 pretended GPUs each:
#
#     tests/loopback.sh tests/with-slurm.sh COMMAND...
#
# NODES is the number of nodes. A job in the partition `urgent` pre-empts those in `gpu`, the default, at
# once, and those in `grace` after a minute's notice.
set -euo pipefail

nodes=${NODES:-1}
folder=$(mktemp -d)
chmod 755 "$folder" # munged insists
export SLURM_CONF=$folder/slurm.conf
daemons=()

await() {
    local deadline=$((SECONDS + 30))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}
no_jobs() { [[ -z $(timeout 2 squeue --noheader) ]]; }
all_idle() { [[ $(timeout 2 sinfo --noheader --partition gpu --format '%t %D' 2>/dev/null) == "idle $nodes" ]]; }

launch() {
    "${@:2}" </dev/null >"$folder/$1.log" 2>&1 &
    daemons=($! "${daemons[@]}")
}

stop() {
    set +e
    timeout 5 scancel --me
    await no_jobs
    for daemon in "${daemons[@]}"; do
        kill "$daemon"
        wait "$daemon"
    done
    rm -rf "$folder"
}
trap stop EXIT
trap 'exit 143' TERM INT

mkdir "$folder/state"
for gpu in {0..7}; do ln -s /dev/null "$folder/gpu$gpu"; done # Slurm numbers only devices
echo "Name=gpu File=$folder/gpu[0-7]" >"$folder/gres.conf"
echo "CgroupPlugin=cgroup/v1" >"$folder/cgroup.conf" # v2 would call systemd; v1 does nothing unless asked
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
# A requeued job waits until its credential expires.
AuthInfo=socket=$folder/munge.sock,cred_expire=5
# MPICH names shared memory after the job, so no two clusters on one machine may share job ids.
FirstJobId=$((RANDOM * 2000 + 1))
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# The nodes are larger than the machine.
SlurmdParameters=config_overrides
MailProg=/bin/true
KillWait=20
GresTypes=gpu
NodeName=DEFAULT CPUs=72 RealMemory=256000 Gres=gpu:8
$(for node in $(seq "$nodes"); do echo "NodeName=node$node NodeAddr=127.0.0.1 Port=$((17000 + node))"; done)
PartitionName=gpu Nodes=ALL Default=YES
PartitionName=grace Nodes=ALL GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF

mungekey --create --keyfile "$folder/munge.key"
launch munged munged --foreground --key-file "$folder/munge.key" --socket "$folder/munge.sock" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed"
await test -S "$folder/munge.sock"
launch slurmctld slurmctld -D
echo "127.0.0.1 localhost $(seq -f node%g -s ' ' "$nodes")" >"$folder/hosts"
for node in $(seq "$nodes"); do
    # Each under a host name of its own, by which gecnn tells the nodes apart and MPI finds them.
    # shellcheck disable=SC2016 # expanded by the inner shell
    launch "node$node" unshare --uts --mount \
        sh -c 'hostname "$0" && mount --bind "$1" /etc/hosts && exec slurmd -D -N "$0"' "node$node" "$folder/hosts"
done
await all_idle || {
    tail "$folder"/*.log >&2
    exit 1
}
"$@"
