/* What a rank can learn from the launcher that started it (mpirun, srun, torchrun), before any MPI call. */
#pragma once

#include <sys/types.h>

#include "parallel/cpu_topology.h"

/* Returns whether mpirun, or another launcher with MPI support, started this process. */
bool launcher_present(void);

/* Returns "srun" or "torchrun" if that has started several copies of this process, and otherwise NULL. Without MPI such
 * copies know nothing of each other. */
const char *launcher_without_mpi(void);

/* Returns the nearest ancestor that is not part of this rank. A wrapper script counts as part of the rank. */
pid_t launcher_pid(void);

/* Returns whether standard output or error ends up on a terminal, directly or through mpirun. */
bool launcher_reaches_terminal(int descriptor);

/* Returns whether standard error ends up on a terminal that can redraw a line. */
bool launcher_shows_terminal(void);

/* A rank among those on its host. */
typedef struct {
    int64_t rank, size;
} LocalRank;

/* Returns what mpirun says. Under any other launcher the size is 0. */
LocalRank launcher_local_rank(void);

/* By default mpirun binds each of one or two ranks to a single core. Unless the user chose a binding, this gives the
 * calling thread, and those that it starts later, this rank's share of the cores that mpirun itself may use. */
void launcher_widen_binding(const CpuTopology *topology, LocalRank local);
