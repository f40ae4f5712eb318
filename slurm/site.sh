# shellcheck shell=bash
# Your cluster's settings: uncomment and edit what you need. Every job reads this file as it starts.
# A variable that you leave alone here may come from the shell that runs sbatch.

# sbatch needs these two before there is a job, so run `source slurm/site.sh` before you submit.
# export SBATCH_ACCOUNT=my-project
# export SBATCH_PARTITION=gpu

# Modules to load, separated by spaces.
# export GECNN_MODULES="gcc openmpi"

# Where `gecnn data` put the data sets. Otherwise: data/ in the folder that you submit from.
# export GECNN_DATA=/scratch/my-project/data

# The venv that holds gecnn. Otherwise: this checkout's .venv, or failing that the PATH.
# export GECNN_VENV=/scratch/my-project/venv

# An Apptainer image to run in place of a venv, and the folders that it must see besides
# your home, the data folder and the one that you submit from.
# export GECNN_IMAGE=/scratch/my-project/gecnn.sif
# export APPTAINER_BIND=/scratch

# What starts the ranks, separated by spaces; `-n RANKS` is added. It must match the MPI library.
# Otherwise: mpirun, or `srun --mpi=pmi2` for an image on several nodes.
# export GECNN_LAUNCHER="srun --mpi=pmix"

# A job that has been restarted this often stops requeueing itself. Otherwise: 20.
# export GECNN_REQUEUES=20
