/* What a rank can learn from the launcher that started it, before any MPI call. */
#pragma once

#include <sched.h>

#include "core/base.h"

/* Whether mpirun, srun or the like started this process. */
bool launcher_present(void);

/* "srun" or "torchrun" if that has started several processes like this one, or NULL. Without MPI each is on its own. */
const char *launcher_without_mpi(void);

/* The nearest ancestor that is not part of this rank, as a wrapper script would be. */
pid_t launcher_pid(void);

/* Whether standard output or error ends up on a terminal, directly or through mpirun. */
bool launcher_reaches_terminal(int descriptor);

/* Whether messages end up on one that can redraw a line. */
bool launcher_shows_terminal(void);

/* A rank among those on its host. */
typedef struct {
    int64_t rank, size;
} LocalRank;

/* As mpirun tells it; of size 0 under any other launcher. */
LocalRank launcher_local_rank(void);

/* By default mpirun binds each of one or two ranks to a single core. Unless the user chose a binding, this gives the
 * calling thread, and those that it starts later, this rank's share of the cores that mpirun itself may use. */
void launcher_widen_binding(LocalRank seat);

/* Hardware threads of one core count once. */
int physical_cores_count(const cpu_set_t *allowed);
