#!/bin/bash
# Runs a command once on each node, under a flight recording:
#
#     sbatch --nodes=8 --gpus-per-node=8 record.sbatch torchrun ... train.py
#
# Two minutes before the time limit, the job's log gets hsatop's diagnosis. At the end it gets the
# verdict of the recordings. hsatop must be on the PATH of every node. None of this needs root,
# but the diagnosis needs kernel.yama.ptrace_scope to be 0.
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120

export RECORDINGS=$PWD/hsatop-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
mkdir --mode=700 "$RECORDINGS" || exec srun "$@"

trap 'hsatop diagnose --slurm-job "$SLURM_JOB_ID"' USR1
# At the time limit or on scancel, Slurm signals the tasks too. Outlive them, for the verdict.
trap : TERM
srun sh -c 'exec hsatop record --max-size 1GiB -o "$RECORDINGS/$SLURMD_NODENAME.hsatop" -- "$@"' sh "$@" &
job=$!
# A trap ends `wait` early.
while kill -0 "$job" 2>/dev/null; do wait "$job"; done
wait "$job"
status=$?

hsatop report "$RECORDINGS" | sed '/^====/,$d'
exit "$status"
