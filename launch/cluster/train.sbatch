#!/usr/bin/env bash
# Trains under Slurm with a rank for each GPU. Submit the same command again to resume, on any number of nodes.
# Usage: sbatch --nodes 8 launch/cluster/train.sbatch RECIPE [OPTION]...
# For CPU nodes, add: --gpus-per-node 0 --ntasks-per-node SOCKETS --cpus-per-task CORES
#SBATCH --job-name minx
#SBATCH --ntasks-per-node 8
#SBATCH --gpus-per-node 8
#SBATCH --cpus-per-task 8
#SBATCH --time 24:00:00
# Ten minutes before the time is up, the ranks are asked to save and exit.
#SBATCH --signal B:USR1@600
set -euo pipefail

# mpirun reads the nodes and their ranks from Slurm, and passes the signal on.
exec mpirun minx-train "$@"
