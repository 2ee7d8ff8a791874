/* The signals that stop a server, as something that an event loop can wait for. */
#pragma once

#include "core/base.h"

typedef enum {
    SIGNAL_STOPS,
    SIGNAL_TEARS_DOWN, /* mpirun's own SIGTERM, which SIGKILL follows within a second */
    SIGNAL_JOB_FAILS,  /* no signal, but this rank's own word that it is about to end the job */
} SignalMeaning;

/* Only the leading rank hears them. The others stop when it tells them to. */
void signals_begin(bool leads);

/* From any thread or handler. */
void signals_raise(SignalMeaning meaning);

/* Readable while a signal waits. */
int signals_descriptor(void);
SignalMeaning signals_next(void);

/* A further signal kills the process. */
void signals_end(void);
