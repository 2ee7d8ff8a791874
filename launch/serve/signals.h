/* Turns the signals that stop a server into bytes on a pipe, which the event loop can wait for. */
#pragma once

#include "core/base.h"

typedef enum {
    SHUTDOWN_REQUESTED,   /* the first starts a graceful shutdown, and a second ends the open requests */
    SHUTDOWN_BY_LAUNCHER, /* mpirun's own SIGTERM, which SIGKILL follows within a second */
    SHUTDOWN_JOB_FAILED,  /* not a signal: this rank is about to abort the job */
} ShutdownReason;

/* Only rank 0 handles the signals. The other ranks ignore them, and stop when it tells them to. */
void signals_install(bool is_rank_zero);

/* Writes a reason to the pipe. Any thread or signal handler may call it. */
void signals_raise(ShutdownReason reason);

/* Returns the pipe's end, which is readable while a reason waits. */
int signals_descriptor(void);

/* Reads one reason from the pipe, which must be readable. */
ShutdownReason signals_next(void);

/* Restores the default actions, so that a further signal kills the process. */
void signals_restore(void);
