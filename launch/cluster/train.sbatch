#!/usr/bin/env bash
# Trains under Slurm with a rank for each GPU, and queues itself again until the run has finished.
# Usage: sbatch --nodes 8 launch/cluster/train.sbatch RECIPE [OPTION]...
# For CPU nodes, add: --gpus-per-node 0 --ntasks-per-node SOCKETS --cpus-per-task CORES
#SBATCH --job-name minx
#SBATCH --ntasks-per-node 8
#SBATCH --gpus-per-node 8
#SBATCH --cpus-per-task 8
#SBATCH --time 24:00:00
#SBATCH --requeue
#SBATCH --open-mode append
# Ten minutes before the time is up, this shell alone gets SIGUSR1.
#SBATCH --signal B:USR1@600
set -uo pipefail

# Slurm's SIGTERM reaches mpirun and its daemons too, which kill the ranks after twice this many seconds. By default that
# would be 2 s, where Slurm itself allows 30 (KillWait).
export OMPI_MCA_odls_base_sigkill_timeout=${OMPI_MCA_odls_base_sigkill_timeout:-15}

# mpirun reads the nodes and their ranks from Slurm. It runs in the background, or the traps would wait for its end.
mpirun minx-train "$@" &
launcher=$!

# mpirun passes SIGUSR1 on, and the ranks save and exit with 75. SIGTERM means that Slurm is ending the job, and
# whether it comes back is then Slurm's decision: after pre-emption or a node's failure, but not after scancel.
ending=false
trap 'kill -USR1 "$launcher"' USR1
trap 'ending=true; kill -USR1 "$launcher"' TERM

# A signal cuts a wait short. The last one gives the status that the shell has kept.
while kill -0 "$launcher" 2>/dev/null; do
    wait "$launcher"
done
wait "$launcher"
status=$?

if ((status == 75)) && ! $ending; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
