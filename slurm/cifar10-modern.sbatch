#!/bin/bash
# The modern search on CIFAR-10, with a master and 8 GPUs. Site settings are in site.sh.
#
#     sbatch [OPTIONS OF SBATCH] slurm/cifar10-modern.sbatch [OPTIONS OF gecnn evolve]
#
#SBATCH --job-name=gecnn-cifar10-modern
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=9
#SBATCH --cpus-per-task=2
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

trap 'warned=1' USR1 # before anything slow, since Slurm's warning would kill this shell

# Slurm runs a spooled copy, so $0 does not lead to job.sh. It prints the path as typed, then any arguments.
submitted=$(scontrol show job "${SLURM_JOB_ID:?submit this with sbatch}" | sed -n 's/^ *Command=//p')
[[ $submitted == /* ]] || submitted=$SLURM_SUBMIT_DIR/$submitted
# shellcheck source=slurm/job.sh
source "$(dirname "${submitted%%.sbatch*}")/job.sh" cifar10-modern "$@"
