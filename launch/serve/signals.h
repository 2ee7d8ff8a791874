/* The signals that stop a server, as something that an event loop can wait for. */
#pragma once

#include "core/base.h"

typedef enum {
    SHUTDOWN_REQUESTED,
    SHUTDOWN_BY_LAUNCHER, /* mpirun's own SIGTERM, which SIGKILL follows within a second */
    SHUTDOWN_JOB_FAILED,  /* no signal, but this rank's own word that it is about to end the job */
} ShutdownReason;

/* Only the leading rank hears them. The others stop when it tells them to. */
void signals_install(bool leads);

/* From any thread or handler. */
void signals_raise(ShutdownReason meaning);

/* Readable while a signal waits. */
int signals_descriptor(void);
ShutdownReason signals_next(void);

/* A further signal kills the process. */
void signals_restore(void);
